#!/bin/busybox sh
# The tiny guest's first process: loads the drivers and switches to the disk.
/bin/busybox mount -t proc proc /proc # the shell finds the other applets through it
mount -t devtmpfs dev /dev
for module in /modules/*; do
	insmod "$module"
done

tries=0
until mount -t ext4 -o noatime LABEL=tiny-root /root 2>/dev/null; do
	[ $((tries += 1)) = 100 ] && echo "waiting for a virtio-blk or virtio-scsi disk labelled tiny-root"
	sleep 0.05
done
mount -o move /dev /root/dev
mount -o move /proc /root/proc
exec /bin/busybox switch_root /root /bin/init
