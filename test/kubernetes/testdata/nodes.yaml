apiVersion: v1
kind: Node
metadata: {name: worker}
spec:
  taints: [{key: dedicated, effect: NoSchedule}]
---
apiVersion: v1
kind: Node
metadata:
  name: control-plane
  labels: {node-role.kubernetes.io/control-plane: ""}
