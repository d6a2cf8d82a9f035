# Every real node has a DaemonSet's pod, and it changes what kubectl drain does.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: daemon}
spec:
  selector: {matchLabels: {app: daemon}}
  template:
    metadata: {labels: {app: daemon}}
    spec:
      hostNetwork: true
      containers: [{name: daemon, image: localhost/busybox:test, imagePullPolicy: Never}]
