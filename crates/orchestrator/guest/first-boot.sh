#!/bin/sh
# Runs customize.sh for the Arm image, in a guest. Running Arm programs on this machine itself would need
# a change to its binfmt_misc. The image's files are in the folder `root`, and on disk.raw.
set -eu

mkdir -p initramfs/dev initramfs/root
cp root/bin/busybox initramfs/
for module in 'virtio' 'virtio_ring' 'virtio_pci*' virtio_blk crc16 crc32c_generic mbcache jbd2 ext4; do
    find root/lib/modules -name "$module.ko" -exec cp {} initramfs/ \;
done
cat >initramfs/init <<'END'
#!/busybox sh
/busybox mount -t devtmpfs devtmpfs /dev
# Each pass loads the modules whose dependencies the passes before it have loaded.
for pass in 1 2 3 4; do
    for module in /*.ko; do /busybox insmod "$module" 2>/dev/null; done
done
/busybox mount -t ext4 /dev/vda /root
/busybox mount --bind /dev /root/dev
/busybox mount -t proc proc /root/proc
PATH=/usr/sbin:/usr/bin:/sbin:/bin /busybox chroot /root /bin/sh /tmp/customize.sh arm && echo 'The image is ready.'
/busybox umount /root/dev /root/proc /root
/busybox poweroff -f
END
chmod +x initramfs/init
(cd initramfs && find . | cpio --quiet -o -H newc) >initramfs.cpio

qemu-system-aarch64 -nodefaults -display none -no-reboot -M virt -cpu cortex-a57 -m 1024 -serial stdio \
    -kernel root/boot/vmlinuz-* -initrd initramfs.cpio -append 'quiet panic=-1' \
    -drive file=disk.raw,format=raw,if=virtio | tee first-boot.log
grep -q 'The image is ready' first-boot.log
rm -r initramfs initramfs.cpio first-boot.log
