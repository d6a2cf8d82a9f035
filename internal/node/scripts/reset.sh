# Takes a drained kubeadm node out of its cluster. It does nothing in a guest without Kubernetes.

# retire_node keeps the Node from looking Ready, for kubeadm refuses to join under the name of a Ready Node.
retire_node() {
	kube delete node "$node" --ignore-not-found --wait=false && return
	# The kubelet's credential may not delete its Node, but may report on it.
	[ ! -s "$kubelet_config" ] || KUBECONFIG=$kubelet_config
	# Patching the status in place would begin by reading it, which that credential may not do either.
	kube get node "$node" -o json |
		kubectl patch --local -f - -o json -p '{"status":{"conditions":[{"type":"Ready","status":"False","reason":"Drained","message":"the machine has left the cluster"}]}}' |
		kube replace --raw "/api/v1/nodes/$node/status" -f - && return
	# Failing that, the control plane notices the kubelet's silence within a minute.
	tries=0
	while [ "$tries" -lt 30 ] && read_node && [ "$ready" = True ]; do
		tries=$((tries + 1))
		sleep 3
	done
}

# pod_processes prints the ids of the processes in the kubelet's control groups.
pod_processes() {
	for file in "$root"/proc/[0-9]*/cgroup; do
		while read -r group; do
			case $group in *:/kubepods*)
				pid=${file%/cgroup}
				echo "${pid##*/}"
				break
				;;
			esac
		done <"$file"
	done 2>/dev/null
	return 0
}

# kubeadm reset only warns when it cannot stop a container, as happens when the runtime is slow to answer.
leave_cluster() {
	for attempt in first second last; do
		kubeadm reset --force || return
		pids=$(pod_processes)
		[ -n "$pids" ] || return 0
		[ "$attempt" = last ] || kill -9 $pids 2>/dev/null
	done
	echo "pods still run after kubeadm reset, as processes" $pids >&2
	return 1
}

reset() {
	if ! have kubeadm; then
		[ ! -d "$root/var/lib/kubelet" ] || fail "the guest has a kubelet but no kubeadm: set --reset-command"
		return 0
	fi
	find_node
	if have systemctl; then
		systemctl stop kubelet
		if systemctl is-active --quiet kubelet; then
			fail "the kubelet does not stop"
		fi
	fi
	if [ -s "$kubeconfig" ] && have kubectl; then
		retire_node >/dev/null 2>&1
	fi
	leave_cluster || return
	# kubeadm leaves the pod network's addresses, which another cluster would trip over.
	rm -rf "$root/var/lib/cni/networks" "$root/var/lib/cni/results"
	for link in cni0 flannel.1; do
		if [ -e "$root/sys/class/net/$link" ] && have ip; then
			ip link delete "$link" || return
		fi
	done
}

claim reset
perform reset
