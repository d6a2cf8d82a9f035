#!/bin/bash
# Usage: tiny.sh IMAGE
# Builds the tiny guest: Debian's cloud kernel, busybox, qemu-guest-agent and the files under tiny/. Needs no root.
set -euo pipefail
umask 022
here=$(dirname "$0")
source "$here/disk.sh"

# Under fakeroot the files belong to root in the image, whoever builds it.
[ -n "${FAKEROOTKEY:-}" ] || exec fakeroot "$0" "$@"

image=${1:?usage: $0 IMAGE}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
debs=$work/debs initramfs=$work/initramfs boot=$work/boot root=$work/root raw=$work/disk.raw

# Each of these saves time under emulation. None belongs on a machine that matters.
kernel_options=(
	console=ttyS0 quiet panic=-1
	mitigations=off nokaslr init_on_alloc=0 audit=0 lsm=capability
	cryptomgr.notests no_timer_check tsc=reliable
)

unpack_packages() {
	local kernel deb
	kernel=$(apt-cache depends linux-image-cloud-amd64 | awk '$2 ~ /^linux-image-[0-9]/ {print $2; exit}') || true
	if [ -z "$kernel" ]; then
		echo "$0: apt does not know linux-image-cloud-amd64; this needs Debian on amd64, after apt-get update" >&2
		exit 1
	fi
	release=${kernel#linux-image-}
	(cd "$work" && apt-get download -qq -o APT::Sandbox::User=root \
		"$kernel" busybox-static qemu-guest-agent syslinux syslinux-common)
	for deb in "$work"/*.deb; do
		dpkg-deb -x "$deb" "$debs"
	done
	depmod -b "$debs" "$release"
}

# add_modules DIR MODULE...
# Copies modules and what they need, numbered in loading order. Their signatures and type information are dropped,
# because checking those takes longer than the rest of loading.
add_modules() {
	local n=10 path
	mkdir -p "$1"
	modprobe -d "$debs" -S "$release" -C /dev/null --show-depends -a "${@:2}" | awk '$1 == "insmod" && !seen[$2]++ {print $2}' |
		while read -r path; do
			objcopy --remove-section=.BTF "$path" "$1/$((n++))-${path##*/}"
		done
}

make_initramfs() {
	mkdir -p "$boot" "$initramfs"/{dev,proc,root}
	install -D "$debs/bin/busybox" "$initramfs/bin/busybox"
	install "$here/tiny-initramfs.sh" "$initramfs/init"
	add_modules "$initramfs/modules" virtio_pci virtio_blk virtio_scsi sd_mod virtio_console virtio_net button evdev
	(cd "$initramfs" && find . | cpio --quiet -o -H newc) >"$boot/initrd"
}

make_root() {
	local applet library
	mkdir -p "$root"/{bin,dev,mnt,proc,root,run,sys,tmp,usr/bin,usr/local/bin,var/lib,var/log}
	install -d -m 1777 "$root/var/tmp"
	ln -s ../run "$root/var/run"
	cp -r "$here/tiny/." "$root"

	cp "$debs/bin/busybox" "$root/bin"
	for applet in $("$debs/bin/busybox" --list); do
		[ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"
	done
	ln -s /bin/busybox "$root/sbin/hwclock" # where qemu-ga looks
	ln -s /bin/busybox "$root/usr/bin/env"
	ln -s /run/resolv.conf "$root/etc/resolv.conf"

	# QEMU needs the same libraries, so this machine has them.
	cp "$debs/usr/sbin/qemu-ga" "$root/sbin"
	if ldd "$root/sbin/qemu-ga" | grep 'not found' >&2; then
		echo "$0: qemu-ga needs these libraries; installing qemu-system-x86 brings them" >&2
		exit 1
	fi
	for library in $(ldd "$root/sbin/qemu-ga" | grep -o '/[^ ]*'); do
		install -D "$library" "$root$library"
	done
}

# Under emulation, SYSLINUX loads the kernel seconds sooner than GRUB.
make_disk() {
	truncate -s 256M "$raw"
	sfdisk -q "$raw" <<END
start=1MiB, size=31MiB, type=6, bootable
start=32MiB, type=83
END
	write_ext4 "$raw" 32 tiny-root "$root"

	cp "$debs/boot/vmlinuz-$release" "$boot/vmlinuz"
	echo "default vmlinuz initrd=initrd ${kernel_options[*]}" >"$boot/syslinux.cfg"
	mkfs.vfat -C "$work/fat" $((31 << 10)) >/dev/null
	mcopy -i "$work/fat" "$boot"/* ::
	"$debs/usr/bin/syslinux" "$work/fat"
	dd if="$work/fat" of="$raw" bs=1M seek=1 conv=notrunc,sparse status=none
	dd if="$debs/usr/lib/syslinux/mbr/mbr.bin" of="$raw" conv=notrunc status=none
}

unpack_packages
make_root
make_initramfs
make_disk
publish "$raw" "$image"
