# Makes one attempt to empty the node, then lists its pods.
# Arguments: "drain", or "evict" and pods as namespace/name.

need_kubectl --drain-command
find_node
step=$1
shift

if [ "$step" = drain ]; then
	# Its exit code says little: with the kubelet's credential it evicts, may not look at the result, and exits 1.
	kube drain "$node" --ignore-daemonsets --delete-emptydir-data --force \
		--grace-period="$DROVER_GRACE_SECONDS" --timeout=5s >/dev/null
fi

# A node of the wrong name would seem to have no pods, and one that is not cordoned could get new ones.
read_node || exit 1
set_cordon true

# kubectl drain evicts nothing if it may not read a pod's DaemonSet, and the kubelet may not.
for pod in "$@"; do
	namespace=${pod%/*} name=${pod#*/}
	printf '{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"namespace":"%s","name":"%s"},"deleteOptions":{"gracePeriodSeconds":%s}}' \
		"$namespace" "$name" "$DROVER_GRACE_SECONDS" |
		kube create --raw "/api/v1/namespaces/$namespace/pods/$name/eviction" -f - >/dev/null
done

kube get pods --all-namespaces --field-selector "spec.nodeName=$node" -o go-template='{{range .items}}{{.metadata.namespace}}/{{.metadata.name}} {{.status.phase}}{{if .metadata.deletionTimestamp}} terminating{{end}}{{range .metadata.ownerReferences}}{{if .controller}} owner={{.kind}}{{end}}{{end}}{{with .metadata.annotations}}{{if index . "kubernetes.io/config.mirror"}} mirror{{end}}{{end}}{{"\n"}}{{end}}end-of-list' || exit 1
