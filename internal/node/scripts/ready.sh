# Succeeds if the node is ready, and makes it schedulable. Argument: --ready-command.

find_node
if [ -n "$1" ]; then
	log=$(mktemp "$dir/ready.XXXXXX") || exit
	(
		umask 022
		sh -c "$1"
	) </dev/null >"$log" 2>&1
	code=$?
	# The first word of a long output may be half a secret.
	reason=$(tail -c 8192 "$log")
	[ "${#reason}" -lt 8000 ] || reason=${reason#* }
	rm -f "$log"
	[ "$code" = 0 ] || fail "--ready-command exited $code${reason:+: $reason}"
	# There may be no Kubernetes here at all.
	[ -s "$kubeconfig" ] && have kubectl && read_node || exit 0
else
	need_kubectl --ready-command
	read_node || exit 1
	[ "$ready" = True ] || fail "node $node is not Ready${why:+: $why}"
	# A Node stays Ready for a while after its kubelet has gone. The kubelet stamps heartbeats by this same clock.
	stale="node $node is Ready only by a report from before this bootstrap"
	[ "$node_boot" = - ] || [ "$node_boot" = "$boot" ] || fail "$stale"
	if [ "$heartbeat" != - ] && [ -s "$dir/started" ]; then
		[ "$(echo "$heartbeat" | tr -cd 0-9)" -ge "$(cat "$dir/started")" ] || fail "$stale"
	fi
fi

# A Node that outlived its drain is still cordoned.
if [ "$cordoned" = true ]; then
	set_cordon false
fi
