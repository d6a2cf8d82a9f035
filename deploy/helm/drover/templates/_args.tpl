{{/* The provider's flags, one a line. */}}
{{- define "drover.flags" -}}
{{- with .Values -}}
--addr=:9000
--metrics-addr=:9090
--provider={{ .provider }}
--proxmox-backend={{ required "set backend to proxmox, hosts or fake" .backend }}
{{- if .offerings }}
--offerings=/etc/drover/config/offerings.json
{{- end }}
{{- if .instanceTypes }}
--instance-types=/etc/drover/config/instance-types.json
{{- end }}

{{- if eq .backend "proxmox" }}
{{- with .proxmox }}
--proxmox-api-url={{ join "," .apiURLs | required "set proxmox.apiURLs" }}
--nodes={{ join "," .nodes | required "set proxmox.nodes" }}
--proxmox-pool={{ .pool }}
--proxmox-token-id={{ required "set proxmox.tokenID" .tokenID }}
{{- $_ := required "set proxmox.tokenSecret to a Secret with the key token" .tokenSecret }}
--proxmox-token-file=/etc/drover/proxmox-token/token
{{- if .caSecret }}
--proxmox-ca-file=/etc/drover/proxmox-ca/ca.crt
{{- end }}
{{- if or .fingerprints (not .caSecret) }}
--proxmox-tls-fingerprint={{ join "," .fingerprints | required "set proxmox.caSecret or proxmox.fingerprints" }}
{{- end }}
{{- end }}
{{- else if eq .backend "hosts" }}
{{- $_ := required "set hosts.file, with its agents and images" .hosts.file.agents }}
--hosts=/etc/drover/config/hosts.json
{{- end }}

{{- if .tls.certSecret }}
--tls-cert=/etc/drover/tls/tls.crt
--tls-key=/etc/drover/tls/tls.key
{{- end }}
{{- if .tls.clientCASecret }}
{{- $_ := required "tls.clientCASecret needs tls.certSecret" .tls.certSecret }}
--tls-ca=/etc/drover/client-ca/ca.crt
{{- end }}

{{- if .state.keySecret }}
--state-key-file=/etc/drover/state-key/key
{{- else if and .state.etcd.endpoints (ne .backend "fake") }}
{{- fail "state in etcd needs state.keySecret; make the key with: openssl rand -hex 32" }}
{{- end }}
{{- with .state.etcd }}
{{- if .endpoints }}
--state=etcd://{{ join "," .endpoints }}/{{ .prefix | default (print "drover/" $.Values.provider) }}
{{- if .caSecret }}
--etcd-ca-file=/etc/drover/etcd-ca/ca.crt
{{- end }}
{{- if .certSecret }}
--etcd-cert-file=/etc/drover/etcd-cert/tls.crt
--etcd-key-file=/etc/drover/etcd-cert/tls.key
{{- end }}
{{- if or .user .passwordSecret }}
--etcd-user={{ required "state.etcd.passwordSecret needs state.etcd.user" .user }}
{{- $_ := required "state.etcd.user needs state.etcd.passwordSecret" .passwordSecret }}
--etcd-password-file=/etc/drover/etcd-password/password
{{- end }}
{{- else if gt (int $.Values.replicas) 1 }}
{{- fail "more than one replica needs state.etcd.endpoints: a state file serves one provider" }}
{{- else }}
--state=/var/lib/drover/state.db
{{- end }}
{{- end }}
{{- end }}
{{- end }}
