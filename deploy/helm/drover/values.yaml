# Each *Secret names an existing Secret in the release's namespace. The chart never holds a secret itself.

image:
  # Required. Build the Dockerfile, and push it where the cluster can pull.
  repository: ""
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: proxmox, hosts, or fake for no real VMs.
backend: ""
# Begins every machine id. Providers that share a cluster need different labels, and a label must never change.
provider: proxmox

# The contents of --offerings and --instance-types.
offerings: []
instanceTypes: {}
# Any other flags, such as --reimage-on-drain.
extraArgs: []

proxmox:
  apiURLs: []
  nodes: []
  pool: ""
  tokenID: ""
  # Key: token.
  tokenSecret: ""
  # Key: ca.crt. Or pin the nodes' certificates with fingerprints.
  caSecret: ""
  fingerprints: []

hosts:
  # The contents of --hosts.
  file: {}
  # Tokens and certificates. The file names the key rack1.token as ../hosts/rack1.token.
  filesSecret: ""

tls:
  # Keys: tls.crt and tls.key. Without it, gRPC is plaintext and open to the whole cluster.
  certSecret: ""
  # Key: ca.crt. Callers then need a certificate that it signed.
  clientCASecret: ""

# More than one needs state.etcd.
replicas: 1

state:
  # Key: key, from `openssl rand -hex 32`. Required with etcd; otherwise a key is made on the volume.
  keySecret: ""
  # Used unless etcd.endpoints is set. The claim that the chart makes outlives the release.
  volume:
    existingClaim: ""
    storageClass: ""
    size: 1Gi
  etcd:
    # Each is HOST:PORT.
    endpoints: []
    # Default: drover/ and the provider's label.
    prefix: ""
    # Key: ca.crt.
    caSecret: ""
    # Keys: tls.crt and tls.key.
    certSecret: ""
    user: ""
    # Key: password.
    passwordSecret: ""

service:
  type: ClusterIP
  annotations: {}

metrics:
  # Put prometheus.io annotations on the metrics Service.
  prometheusScrape: true
  # Needs the Prometheus Operator.
  podMonitor:
    enabled: false
    interval: 15s
    labels: {}

resources:
  requests: {cpu: 100m, memory: 128Mi}
podAnnotations: {}
# The provider must not run on a node that it can drain.
nodeSelector: {}
affinity: {}
tolerations: []
priorityClassName: ""
