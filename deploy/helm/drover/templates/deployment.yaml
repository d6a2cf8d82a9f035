{{- $etcd := .Values.state.etcd.endpoints }}
{{- $secrets := include "drover.secrets" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "drover.name" . }}
  labels: {{- include "drover.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if $etcd }}
  # Only the leader is ready, and no new pod leads until every old one is gone. So a rollout must not wait
  # for readiness, and the largest deadline, which means none, keeps standbys from counting as a failure.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 100%, maxUnavailable: 100%}
  progressDeadlineSeconds: 2147483647
  {{- else }}
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels: {{- include "drover.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "drover.labels" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "drover.config" . | sha256sum | quote }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      # A Service named drover-* would become DROVER_* variables, which set flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "affinity" "tolerations" "priorityClassName" }}
      {{- with $value }}
      {{ $key }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- if $etcd }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "drover.selector" . | nindent 14 }}
      {{- end }}
      containers:
        - name: provider
          image: {{ print (required "set image.repository" .Values.image.repository) ":" (required "set image.tag" .Values.image.tag) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - provider
            {{- range concat (include "drover.flags" . | splitList "\n") .Values.extraArgs }}
            - {{ replace "$" "$$" . | quote }}{{/* The kubelet expands $(NAME) and $$. */}}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 9000}
            - {name: metrics, containerPort: 9090}
          livenessProbe:
            httpGet: {path: /healthz, port: 9090}
            initialDelaySeconds: 5
            periodSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: 9090}
            {{- if $etcd }}
            # The Service follows a change of leader only as fast as this does.
            periodSeconds: 2
            {{- else }}
            periodSeconds: 10
            {{- end }}
          {{- if $etcd }}
          # The old leader serves on while the new pods start.
          lifecycle:
            preStop:
              sleep: {seconds: 15}
          {{- end }}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/drover/config, readOnly: true}
            {{- if not $etcd }}
            - {name: state, mountPath: /var/lib/drover}
            {{- end }}
            {{- range $name, $secret := $secrets }}
            {{- if $secret }}
            - {name: {{ $name }}, mountPath: /etc/drover/{{ $name }}, readOnly: true}
            {{- end }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ include "drover.name" . }}}
        {{- if not $etcd }}
        - name: state
          persistentVolumeClaim: {claimName: {{ .Values.state.volume.existingClaim | default (include "drover.name" .) | quote }}}
        {{- end }}
        {{- range $name, $secret := $secrets }}
        {{- if $secret }}
        - name: {{ $name }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 0440}
        {{- end }}
        {{- end }}
