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

cat >"$work/grub.cfg" <<END
search --label root --set root
linux /vmlinuz root=LABEL=root ro console=ttyS0 net.ifnames=0
initrd /initrd.img
boot
END
grub=(grub-mkimage -p / -c "$work/grub.cfg" part_msdos ext2 search search_label linux boot)

# BIOS: GRUB goes in the boot sector and the gap before the first partition.
"${grub[@]}" biosdisk -O i386-pc -o "$work/core.img"
dd if=/usr/lib/grub/i386-pc/boot.img of="$raw" bs=440 count=1 conv=notrunc status=none
dd if="$work/core.img" of="$raw" bs=512 seek=1 conv=notrunc status=none

# UEFI: GRUB goes where firmware looks when it has no boot entry.
"${grub[@]}" -O x86_64-efi -o "$work/BOOTX64.EFI"
mkfs.vfat -C "$work/esp" $((16 << 10)) >/dev/null
mmd -i "$work/esp" ::EFI ::EFI/BOOT
mcopy -i "$work/esp" "$work/BOOTX64.EFI" ::EFI/BOOT
dd if="$work/esp" of="$raw" bs=1M seek=1 conv=notrunc,sparse status=none

publish "$raw" "$image"
