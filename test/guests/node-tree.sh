#!/bin/bash
# Usage: node-tree.sh TREE [MMDEBSTRAP-OPTION...]
# Installs a Kubernetes node that has joined no cluster in the new directory TREE. debian-image.sh makes a disk of it.
# kubelet, kubeadm and kubectl are taken from PATH.
set -euo pipefail

here=$(dirname "$0")
tree=${1:?usage: $0 TREE [MMDEBSTRAP-OPTION...]}
shift
programs=()
for name in kubelet kubeadm kubectl; do
	programs+=("$(command -v "$name")") || {
		echo "$0: $name is not on PATH; make guest-node finds or installs it" >&2
		exit 1
	}
done

packages=(containerd runc containernetworking-plugins iptables nftables conntrack ethtool kmod procps systemd-timesyncd)
"$here/debian-tree.sh" "$tree" --include="${packages[*]}" "$@"

install -m 755 "${programs[@]}" "$tree/usr/local/bin/"
(umask 022 && cp -R --no-preserve=mode "$here/node/." "$tree/")
# Network add-ons look for the standard plugins here, and put their own beside them.
install -d "$tree/opt/cni/bin" "$tree/etc/kubernetes/manifests"
ln "$tree"/usr/lib/cni/* "$tree/opt/cni/bin/"

# This also catches a version manager's shim, or a build that needs libraries the tree lacks.
chroot "$tree" sh -ec 'kubelet --version; kubeadm version -o short; kubectl version --client'
chroot "$tree" systemctl enable containerd kubelet
# A node is replaced rather than upgraded, and has no LVM to scrub.
chroot "$tree" systemctl mask apt-daily.timer apt-daily-upgrade.timer e2scrub_all.timer e2scrub_reap.service
# The caches are fresh. Without these stamps, every clone would rebuild them as it boots.
touch "$tree/etc/.updated" "$tree/var/.updated"
