{{- if not (or .Values.state.etcd.endpoints .Values.state.volume.existingClaim) -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
  annotations:
    # The VMs outlive the release, so their records must too.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.state.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.state.volume.size }}}
{{- end }}
