# Finds the node's name and credential.
# Arguments: --guest-kubeconfig, --node-name-command, the machine's id, its cluster, and the grace period in seconds.

kubeconfig=${1:+$root$1} name_command=$2
export DROVER_MACHINE_ID="$3" DROVER_CLUSTER="$4" DROVER_GRACE_SECONDS="$5"
shift 5

kubelet_config=$root/etc/kubernetes/kubelet.conf
for candidate in "$HOME/.kube/config" "$kubelet_config" "$root/var/lib/kubelet/kubeconfig"; do
	if [ -z "$kubeconfig" ] && [ -s "$candidate" ]; then
		kubeconfig=$candidate
	fi
done
if [ -n "$kubeconfig" ]; then
	export KUBECONFIG="$kubeconfig"
fi

find_node() {
	if [ -n "$name_command" ]; then
		node=$(sh -c "$name_command" </dev/null) || fail "--node-name-command exited $?"
	else
		node=$(uname -n | tr A-Z a-z)
	fi
	case $node in
	'' | -* | *[!A-Za-z0-9._-]*) fail "\"$node\" is not a node name: check --node-name-command" ;;
	esac
	export DROVER_NODE_NAME="$node"
}

# need_kubectl FLAG ends the script if there is no kubectl, naming the flag that does without.
need_kubectl() {
	if ! have kubectl; then
		echo "kubectl is not in the guest: add it to the template, or set $1" >&2
		exit 127
	fi
}

kube() {
	kubectl "$@" --request-timeout=20s
}

# read_node sets ready, cordoned, heartbeat, node_boot and why from the Node object. A dash stands for no value.
read_node() {
	facts=$(kube get node "$node" -o go-template='{{or .spec.unschedulable false}} {{with .status.nodeInfo}}{{or .bootID "-"}}{{else}}-{{end}} {{range .status.conditions}}{{if eq .type "Ready"}}{{.status}} {{or .lastHeartbeatTime "-"}} {{or .message ""}}{{end}}{{end}}') || {
		[ -s "$kubeconfig" ] || echo "no kubeconfig at ${kubeconfig:-$HOME/.kube/config or $kubelet_config}: see --guest-kubeconfig" >&2
		return 1
	}
	read -r cordoned node_boot ready heartbeat why <<END
$facts
END
}

# set_cordon true|false follows read_node. It looks at the result, because kubectl exits 0 even if it was refused.
set_cordon() {
	[ "$cordoned" != "$1" ] || return 0
	verb=uncordon
	[ "$1" = false ] || verb=cordon
	kube "$verb" "$node" >/dev/null && read_node && [ "$cordoned" = "$1" ] || fail "cannot $verb node $node"
}
