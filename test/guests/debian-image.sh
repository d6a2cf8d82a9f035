#!/bin/bash
# Usage: debian-image.sh TREE IMAGE [SIZE]
# Packs a tree from debian-tree.sh into a qcow2 disk that boots by BIOS and by UEFI.
set -euo pipefail
source "$(dirname "$0")/disk.sh"

tree=${1:?usage: $0 TREE IMAGE [SIZE]}
image=${2:?usage: $0 TREE IMAGE [SIZE]}
work=$(mktemp -d "$image.XXXXXX")
trap 'rm -rf "$work"' EXIT
raw=$work/disk.raw

# The root partition comes last, so that cloud-init can grow it.
truncate -s "${3:-4G}" "$raw"
sfdisk -q "$raw" <<END
start=1MiB, size=16MiB, type=ef
start=17MiB, type=83, bootable
END
write_ext4 "$raw" 17 root "$tree"

boot='search --label root --set root
linux /vmlinuz root=LABEL=root ro console=ttyS0 net.ifnames=0
initrd /initrd.img
boot'
install_bios_grub "$raw" search search_label <<<"$boot"

grub_image x86_64-efi "$work/BOOTX64.EFI" search search_label <<<"$boot"
mkfs.vfat -C "$work/esp" $((16 << 10)) >/dev/null
mmd -i "$work/esp" ::EFI ::EFI/BOOT
mcopy -i "$work/esp" "$work/BOOTX64.EFI" ::EFI/BOOT
dd if="$work/esp" of="$raw" bs=1M seek=1 conv=notrunc,sparse status=none

publish "$raw" "$image"
