# Prints "vacant" if the guest runs nothing for a cluster and has no means to join one. Argument: --bootstrap-path.

# A blob that no job of ours accounts for was delivered by BigFleet's own provider.
set -- "$root$1" "$state"/*/hook."$boot"
[ ! -e "$1" ] || [ -d "$2" ] || exit 0

for job in "$state"/*/*."$boot"; do
	if [ -e "$job/pid" ] && [ ! -e "$job/result" ] && kill -0 "$(cat "$job/pid")" 2>/dev/null; then
		exit 0
	fi
done

for credential in "$root"/etc/kubernetes/*kubelet.conf "$root"/var/lib/kubelet/kubeconfig "$root"/var/lib/rancher "$root"/var/lib/k0s; do
	[ ! -e "$credential" ] || exit 0
done

# A stock template's kubelet is restarted again and again until it has a credential, so only what it started counts.
for pod in "$root"/var/lib/kubelet/pods/*; do
	[ ! -e "$pod" ] || exit 0
done
for comm in "$root"/proc/[0-9]*/comm; do
	name=
	{ read -r name <"$comm"; } 2>/dev/null
	case $name in containerd-shim* | conmon* | k3s* | rke2* | k0s* | kubelite | kubeadm) exit 0 ;; esac
done

echo vacant
