#!/bin/sh
# Runs in a guest that is about to be saved. Standard input is the program that reseeds the kernel.
set -eu
export PATH=/usr/sbin:/usr/bin:/sbin:/bin

cat >/.drover-reseed
chmod 700 /.drover-reseed
head -c1 /dev/random >/dev/null # waits until the generator is seeded
/.drover-reseed </dev/urandom || { echo "the kernel cannot be reseeded; that needs Linux 4.17 on x86-64" >&2; exit 1; }

if [ -d /run/systemd/system ]; then
	systemctl is-system-running --wait >/dev/null || true # without a network, "degraded" is usual
	# The journal is filed under the machine-id, and sshd has read its keys.
	units=systemd-journald.service
	for unit in ssh.service sshd.service; do
		if systemctl -q is-enabled $unit 2>/dev/null; then
			systemctl stop $unit
			systemctl reset-failed $unit 2>/dev/null || true
			units="$units $unit"
			break
		fi
	done
	echo "$units" >/run/drover-units
	umount /etc/machine-id 2>/dev/null || true
fi
mkdir -p /etc/ssh
rm -f /etc/ssh/ssh_host_* /var/lib/systemd/random-seed /var/lib/systemd/credential.secret

# What is loaded now, no clone has to load.
modprobe virtio_net 2>/dev/null || true
for program in date grep sleep mkdir ip udevadm ifquery; do
	path=$(command -v $program) || continue
	cat "$path" >/dev/null 2>&1 || true
done
sync
