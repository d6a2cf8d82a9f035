# Proxmox VE, with the state on a volume and mutual TLS.
image: {repository: drover, tag: test}
backend: proxmox
provider: dc1
proxmox:
  apiURLs: ["https://pve1:8006", "https://pve2:8006"]
  nodes: [pve1, pve2]
  pool: drover
  tokenID: drover@pve!provider
  tokenSecret: proxmox-token
  caSecret: proxmox-ca
instanceTypes:
  worker: {vcpu: 4, memory_mib: 8192}
offerings:
  - {instance_type: worker, zone: pve1, count: 10}
tls: {certSecret: drover-tls, clientCASecret: bigfleet-ca}
extraArgs: [--reimage-on-drain]
nodeSelector: {node-role.kubernetes.io/control-plane: ""}
tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
