apiVersion: v1
kind: Service
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.service.annotations }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "drover.selector" . | nindent 4 }}
  ports:
    - {name: grpc, port: 9000, targetPort: grpc}
---
# A Service of its own, so that it lists standbys too, and a load balancer for gRPC does not publish it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "drover.name" . }}-metrics
  labels: {{- include "drover.labels" . | nindent 4 }}
  {{- if .Values.metrics.prometheusScrape }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9090"
    prometheus.io/path: /metrics
  {{- end }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "drover.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics}
