#!/bin/sh
# Usage: kubeconfig.sh [SERVER]
# Prints a kubeconfig for the account in drover-node.yaml, from kubectl's current cluster. It holds a secret.
# SERVER is the API server's URL as guests reach it; by default, as kubectl does.
set -eu

server=${1:-$(kubectl config view --minify -o 'jsonpath={.clusters[0].cluster.server}')}
kubectl -n kube-system wait secret/drover-node --for 'jsonpath={.data.token}' --timeout 60s >/dev/null
ca=$(kubectl -n kube-system get secret drover-node -o 'jsonpath={.data.ca\.crt}')
token=$(kubectl -n kube-system get secret drover-node -o 'go-template={{base64decode .data.token}}')

cat <<END
apiVersion: v1
kind: Config
clusters:
  - {name: cluster, cluster: {server: "$server", certificate-authority-data: "$ca"}}
users:
  - {name: drover-node, user: {token: "$token"}}
contexts:
  - {name: drover-node, context: {cluster: cluster, user: drover-node}}
current-context: drover-node
END
