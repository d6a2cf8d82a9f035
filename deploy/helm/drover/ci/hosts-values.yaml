# Linux hosts, with three replicas that share their state in etcd.
image: {repository: drover, tag: test}
backend: hosts
provider: lab
hosts:
  filesSecret: agents
  file:
    agents:
      - {zone: rack1, url: "https://rack1:8080", token_file: ../hosts/rack1.token, ca_file: ../hosts/ca.crt}
    images:
      node: {source: /var/lib/drover/disks/node.qcow2}
instanceTypes:
  worker: {vcpu: 4, memory_mib: 8192}
offerings:
  - {instance_type: worker, zone: rack1, count: 10}
replicas: 3
state:
  keySecret: state-key
  etcd:
    endpoints: ["etcd1:2379", "etcd2:2379", "etcd3:2379"]
    caSecret: etcd-ca
    certSecret: etcd-client
metrics:
  prometheusScrape: false
  podMonitor: {enabled: true}
