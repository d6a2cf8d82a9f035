#!/bin/sh
# Runs in a guest that has just been restored. Starting a program is slow under emulation, so it starts few.
# Arguments: seconds since 1970, host name, cloud-init's instance-id, "grow" or "keep", resolv.conf,
# and for each NIC its MAC, its address and the commands that apply its lease.
# Standard input: a line each of entropy, machine-id and public host key, then the private key.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
umask 022
now=$1 name=$2 instance=$3 disk=$4 resolver=$5
shift 5

have() { command -v "$1" >/dev/null; }

# await COMPLAINT COMMAND...
await() {
	complaint=$1 tries=0
	shift
	until "$@"; do
		[ $((tries += 1)) -lt 300 ] || { echo "$complaint" >&2; exit 1; }
		sleep 0.1
	done
}

# find_nic MAC sets nic.
find_nic() {
	for path in /sys/class/net/*; do
		nic=${path##*/}
		if read -r mac 2>/dev/null <"$path/address" && [ "$mac" = "$1" ]; then return 0; fi
	done
	return 1
}

set_entropy() {
	read -r seed
	echo "$seed" >/dev/urandom
	/.drover-reseed </dev/urandom
}

# The hardware clock has followed the host's, even while this script waited to start.
set_time() {
	if read -r rtc 2>/dev/null </sys/class/rtc/rtc0/since_epoch && [ "$rtc" -gt "$now" ]; then now=$rtc; fi
	date -u -s "@$now" >/dev/null
}

set_names() {
	read -r machine_id
	echo "$machine_id" >/etc/machine-id
	[ ! -f /var/lib/dbus/machine-id ] || echo "$machine_id" >/var/lib/dbus/machine-id
	echo "$name" >/etc/hostname
	echo "$name" >/proc/sys/kernel/hostname
}

set_host_key() {
	read -r public
	echo "$public" >/etc/ssh/ssh_host_ed25519_key.pub
	umask 077
	while read -r line; do echo "$line"; done >/etc/ssh/ssh_host_ed25519_key
	umask 022
	# cloud-init first runs at the next boot, and would replace the key.
	[ -d /etc/cloud ] || return 0
	mkdir -p "/var/lib/cloud/instances/$instance/sem"
	: >"/var/lib/cloud/instances/$instance/sem/config_ssh"
}

# Where cloud-init has not run, nothing may take up a new NIC. dhclient takes seconds, so the lease is applied ahead of it.
apply_lease() {
	! have udevadm || udevadm settle -t 30 || true # it may rename the NIC
	find_nic "$1"
	while read -r line; do echo "$line $nic"; done >/run/drover-ip <<-END
		$2
	END
	ip -batch /run/drover-ip
	[ -L /etc/resolv.conf ] || printf %s "$resolver" >/etc/resolv.conf
	to_renew="$to_renew $nic"
}

set_network() {
	to_renew=
	while [ $# -gt 0 ]; do
		await "no NIC has $1; the guest must support PCI hot-plug" find_nic "$1"
		if have dhclient && [ ! -d /run/NetworkManager ]; then
			apply_lease "$1" "$3"
		else
			await "the guest did not take $2; it needs dhclient, or to ask for DHCP on a new NIC" grep -qwF "$2" /proc/net/fib_trie
		fi
		shift 3
	done
}

disk_has_grown() { read -r now_sectors </sys/block/vda/size && [ "$now_sectors" -gt "$sectors" ]; }

# This does what cloud-init would have done. Its growpart takes seconds.
grow_root() {
	[ "$disk" = grow ] && [ -d /etc/cloud ] && [ ! -e /etc/growroot-disabled ] || return 0
	await "the disk did not grow" disk_has_grown
	root=$(findmnt -nvro SOURCE,FSTYPE /)
	device=${root% *}
	case $device in
	/dev/vda) ;;
	/dev/vda*)
		echo ,+ | sfdisk -q --force --no-reread --no-tell-kernel -N "${device#/dev/vda}" /dev/vda
		partx -u -n "${device#/dev/vda}" /dev/vda
		;;
	*) return 0 ;;
	esac
	case ${root#* } in
	ext[34]) resize2fs "$device" ;;
	xfs) xfs_growfs / ;;
	btrfs) btrfs filesystem resize max / ;;
	esac
}

# What is left running must not end with the guest agent's service.
[ ! -w /sys/fs/cgroup/cgroup.procs ] || echo $$ >/sys/fs/cgroup/cgroup.procs || true
set_entropy
set_time
set_names
set_host_key
set_network "$@"
read -r sectors </sys/block/vda/size
sync

# The clone has its identity, and need not wait for the rest.
(
	set +e
	read -r pid _ </proc/self/stat
	renice -n 10 -p "$pid"
	(grow_root)
	# shellcheck disable=SC2086
	! read -r units </run/drover-units || systemctl --no-block restart $units
	for nic in $to_renew; do
		dhclient -4 -nw -pf "/run/dhclient.$nic.pid" -lf "/run/dhclient.$nic.leases" "$nic"
	done
	rm /.drover-reseed
) </dev/null >/run/drover-clone.log 2>&1 &
