{{/* Short enough to take the suffix -metrics. */}}
{{- define "drover.name" -}}
{{- ternary .Release.Name (print .Release.Name "-drover") (contains "drover" .Release.Name) | trunc 55 | trimSuffix "-" -}}
{{- end }}

{{- define "drover.selector" -}}
app.kubernetes.io/name: drover
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "drover.labels" -}}
{{ include "drover.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ .Chart.Name }}-{{ .Chart.Version }}
{{- end }}

{{/* The Secrets, by their directory under /etc/drover. */}}
{{- define "drover.secrets" -}}
{{- with .Values -}}
proxmox-token: {{ .proxmox.tokenSecret | quote }}
proxmox-ca: {{ .proxmox.caSecret | quote }}
hosts: {{ .hosts.filesSecret | quote }}
tls: {{ .tls.certSecret | quote }}
client-ca: {{ .tls.clientCASecret | quote }}
state-key: {{ .state.keySecret | quote }}
etcd-ca: {{ .state.etcd.caSecret | quote }}
etcd-cert: {{ .state.etcd.certSecret | quote }}
etcd-password: {{ .state.etcd.passwordSecret | quote }}
{{- end }}
{{- end }}

{{- define "drover.config" -}}
offerings.json: {{ toJson .Values.offerings | quote }}
instance-types.json: {{ toJson .Values.instanceTypes | quote }}
hosts.json: {{ toJson .Values.hosts.file | quote }}
{{- end }}
