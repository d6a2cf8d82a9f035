# shellcheck shell=bash
# Steps that the image scripts share. They work on plain files: no mounts, no loop devices.

PATH=$PATH:/usr/sbin:/sbin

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
