apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      # Longer than any test, so that a drain must impose its own.
      terminationGracePeriodSeconds: 7200
      containers:
        - name: web
          image: localhost/busybox:test
          imagePullPolicy: Never
          # It notes a request to stop, and obeys unless told otherwise.
          command:
            - /busybox
            - sh
            - -c
            - |
              trap 'echo asked >/notes/stop; [ -e /notes/stubborn ] || exit 0' TERM
              echo serving
              while :; do /busybox sleep 86400 & wait; done
          volumeMounts: [{name: notes, mountPath: /notes}]
      volumes: [{name: notes, hostPath: {path: /run/web, type: DirectoryOrCreate}}]
