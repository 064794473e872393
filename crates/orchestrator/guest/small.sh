# shellcheck shell=sh
# Makes the image start with busybox, which reaches sshd in a fraction of systemd's time under software
# emulation. customize.sh sources this, once it has set `releases`.

for applet in init reboot poweroff; do
    ln -sf /bin/busybox "/sbin/$applet"
done
install -m 755 /tmp/boot.sh /etc/boot.sh
cat >/etc/inittab <<'END'
::sysinit:/etc/boot.sh
::once:/bin/sh /etc/hold-timestamps.sh
::respawn:/usr/sbin/sshd -D -e
::shutdown:/bin/sync
::shutdown:/bin/mount -o remount,ro /
END
echo 'UsePAM no' >>/etc/ssh/sshd_config.d/guest.conf

for release in ${releases:?}; do
    mktirfs -o "/boot/initrd.img-$release" -m no -M no \
        --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$release"
done
