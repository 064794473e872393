#!/bin/sh
# Runs inside the image while it is built.
set -eu

# busybox init reaches sshd in a fraction of systemd's time under software emulation.
for applet in init reboot poweroff; do
    ln -sf /bin/busybox "/sbin/$applet"
done
install -m 755 /tmp/boot.sh /etc/boot.sh
# The kernel patches its receive path when the first socket asks for timestamps and when the last
# closes, as at each ping. Without KVM, QEMU can then spin for good in the half-patched code.
echo 'exec ping -q -i 1000 127.0.0.1 >/dev/null' >/etc/hold-timestamps.sh
cat >/etc/inittab <<'END'
::sysinit:/etc/boot.sh
::once:/bin/sh /etc/hold-timestamps.sh
::respawn:/usr/sbin/sshd -D -e
::shutdown:/bin/sync
::shutdown:/bin/mount -o remount,ro /
END
echo '/dev/vda / ext4 defaults 0 1' >/etc/fstab
echo '127.0.0.1 localhost dut generator' >/etc/hosts
: >/etc/resolv.conf

useradd --create-home --shell /bin/bash --password '*' lab
echo 'lab ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/lab
for user in root lab; do
    home=$(getent passwd "$user" | cut -d: -f6)
    install -d -m 700 -o "$user" "$home/.ssh"
    install -m 600 -o "$user" /tmp/client_key.pub "$home/.ssh/authorized_keys"
done
rm -f /etc/ssh/ssh_host_*
install -m 600 /tmp/host_key /etc/ssh/ssh_host_ed25519_key
printf '%s\n' 'PasswordAuthentication no' 'UsePAM no' >/etc/ssh/sshd_config.d/guest.conf

dpkg-deb --fsys-tarfile /tmp/dpdk-dev_*.deb | tar -xC / ./usr/bin/dpdk-testpmd
if ldd /usr/bin/dpdk-testpmd | grep 'not found'; then exit 1; fi

mkdir -p /srv/apt
mv /var/cache/apt/archives/*.deb /srv/apt
for file in /srv/apt/*.deb; do
    dpkg-deb --field "$file"
    printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "${file##*/}" "$(stat -c %s "$file")" "$(sha256sum <"$file")"
done >/srv/apt/Packages
echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list

stock=$(basename /lib/modules/*[0-9]-amd64)
rt=$(basename /lib/modules/*-rt-amd64)
printf 'stock = "%s"\nrt = "%s"\n' "$stock" "$rt" >/boot/releases
for release in "$stock" "$rt"; do
    mktirfs -o "/boot/initrd.img-$release" -m no -M no \
        --include-modules=virtio_pci,virtio_blk,crc32c_generic,ext4 "$release"
done

# update-grub needs the real disk, so the first menu is written here, in the same shape.
options='console=ttyS0 net.ifnames=0'
mkdir -p /boot/grub
cp -r /usr/lib/grub/i386-pc /boot/grub/
grub-editenv /boot/grub/grubenv create
cat >/etc/default/grub <<END
GRUB_DEFAULT="1>Debian GNU/Linux, with Linux $stock"
GRUB_DISTRIBUTOR=Debian
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_CMDLINE_LINUX="$options"
GRUB_CMDLINE_LINUX_DEFAULT=quiet
END
{
    cat <<'END'
load_env
set default=0
set timeout=0
if [ "${next_entry}" ]; then
  set default="${next_entry}"
  set next_entry=
  save_env next_entry
fi
END
    for release in "$stock" "$rt"; do
        cat <<END
menuentry 'Linux $release' {
  linux /boot/vmlinuz-$release root=/dev/vda ro $options quiet
  initrd /boot/initrd.img-$release
}
END
    done
    cat <<'END'
if [ -f $prefix/custom.cfg ]; then
  source $prefix/custom.cfg
fi
END
} >/boot/grub/grub.cfg
# QEMU loads this as its -kernel, so the disk needs no partition table.
grub-mkimage -O i386-pc -p '(hd0)/boot/grub' -o /boot/grub/core.img biosdisk ext2 normal linux loadenv test
