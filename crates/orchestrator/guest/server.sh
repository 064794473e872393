# shellcheck shell=sh
# Leaves the image as Debian installs a server: systemd starts all that its packages enabled, and
# NetworkManager tries DHCP on every NIC. customize.sh sources this, once it has set `releases`.

# An installer makes the initramfs for the host's own hardware. This one is for QEMU's.
cat >/etc/dracut.conf.d/guest.conf <<'END'
drivers="virtio_pci virtio_blk crc32c_generic ext4"
omit_dracutmodules+=" i18n kernel-modules-extra network-manager "
END
for release in ${releases:?}; do
    dracut --force --no-hostonly "/boot/initrd.img-$release" "$release"
done

# Each guest makes its own id at its first boot, and QEMU gives it its name.
: >/etc/machine-id
rm -f /etc/hostname
# QEMU translates code anew for each address that it is loaded at, which slows every command.
echo 'kernel.randomize_va_space = 0' >/etc/sysctl.d/guest.conf
cat >/etc/systemd/system/hold-timestamps.service <<'END'
[Unit]
DefaultDependencies=no
Conflicts=shutdown.target
[Service]
ExecStart=/bin/sh /etc/hold-timestamps.sh
[Install]
WantedBy=sysinit.target
END
systemctl enable hold-timestamps.service
