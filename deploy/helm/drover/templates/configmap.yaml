apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
data: {{- include "drover.config" . | nindent 2 }}
