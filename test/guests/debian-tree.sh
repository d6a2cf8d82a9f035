#!/bin/bash
# Usage: debian-tree.sh TREE [MMDEBSTRAP-OPTION...]
# Installs a Debian 12 cloud system in the new directory TREE. debian-image.sh makes a disk of it.
# Options such as --include and --customize-hook layer more on top.
set -euo pipefail

tree=${1:?usage: $0 TREE [MMDEBSTRAP-OPTION...]}
shift
if [ "$(id -u)" != 0 ]; then
	echo "$0: building a Debian tree needs root, to own its files; run it with sudo" >&2
	exit 1
fi

packages=(
	linux-image-cloud-amd64 systemd-sysv udev dbus
	cloud-init cloud-guest-utils fdisk e2fsprogs locales sudo qemu-guest-agent
	iproute2 iputils-ping ifupdown isc-dhcp-client netbase openssh-server ca-certificates curl zstd
)
mmdebstrap --mode=root --variant=minbase --include="${packages[*]}" "$@" bookworm "$tree"

# Nothing may tie the image to the machine that built it, or its clones to each other.
rm -f "$tree"/etc/ssh/ssh_host_* "$tree"/var/lib/dbus/machine-id "$tree"/etc/resolv.conf
: >"$tree/etc/machine-id"
: >"$tree/etc/resolv.conf"
echo debian >"$tree/etc/hostname"
printf '127.0.0.1 localhost\n::1 localhost\n' >"$tree/etc/hosts"
echo 'LABEL=root / ext4 defaults 0 1' >"$tree/etc/fstab"
# With no locale set, cloud-init tries to generate one and fails.
echo LANG=C.UTF-8 >"$tree/etc/default/locale"
