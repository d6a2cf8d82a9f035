{{- if .Values.metrics.podMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "drover.name" . }}
  labels:
    {{- include "drover.labels" . | nindent 4 }}
    {{- with .Values.metrics.podMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      path: /metrics
      interval: {{ quote .Values.metrics.podMonitor.interval }}
      # The labels that the alerts expect.
      relabelings:
        - {action: replace, targetLabel: job, replacement: bigfleet-proxmox-provider}
        - {action: replace, targetLabel: provider, replacement: {{ quote .Values.provider }}}
{{- end }}
