# shellcheck shell=bash
# Steps that the image scripts share. They work on plain files: no mounts, no loop devices.

PATH=$PATH:/usr/sbin:/sbin

# grub_image FORMAT OUTPUT [MODULE...] <COMMANDS
# Builds a GRUB that runs COMMANDS and shows no menu.
grub_image() {
	cat >"$2.cfg"
	grub-mkimage -O "$1" -o "$2" -p / -c "$2.cfg" part_msdos ext2 linux boot "${@:3}"
}

# install_bios_grub RAW [MODULE...] <COMMANDS
# Puts GRUB in the boot sector and in the gap before the first partition.
install_bios_grub() {
	grub_image i386-pc "$1.core" biosdisk "${@:2}"
	dd if=/usr/lib/grub/i386-pc/boot.img of="$1" bs=440 count=1 conv=notrunc status=none
	dd if="$1.core" of="$1" bs=512 seek=1 conv=notrunc status=none
}

# write_ext4 RAW START-MIB LABEL TREE
# Fills RAW from START-MIB to its end with a file system that holds TREE.
write_ext4() {
	local offset=$(($2 << 20))
	mke2fs -q -F -t ext4 -b 4096 -L "$3" -d "$4" -E "offset=$offset,nodiscard,assume_storage_prezeroed=1" \
		"$1" "$((($(stat -c %s "$1") - offset) >> 10))k"
}

# publish RAW IMAGE
# IMAGE appears whole or not at all, and guests that run on an older one keep it.
publish() {
	qemu-img convert -f raw -O qcow2 "$1" "$2.$$"
	mv "$2.$$" "$2"
}
