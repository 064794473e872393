#!/bin/sh
# Runs inside the image while it is built. Usage: customize.sh small|server|arm
set -eu
system=$1
for_qemu=/boot/for-qemu
mkdir "$for_qemu"
# shellcheck source=crates/orchestrator/guest/arm.sh
[ "$system" != arm ] || . /tmp/arm.sh

# The kernel patches its receive path when the first socket asks for timestamps and when the last
# closes, as at each ping. Without KVM, QEMU can then spin for good in the half-patched code.
echo 'exec ping -q -i 1000 127.0.0.1 >/dev/null' >/etc/hold-timestamps.sh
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
echo 'PasswordAuthentication no' >/etc/ssh/sshd_config.d/guest.conf

if [ "$system" != arm ]; then
    mkdir -p /srv/apt
    mv /var/cache/apt/archives/*.deb /srv/apt
    for file in /srv/apt/*.deb; do
        dpkg-deb --field "$file"
        printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' "${file##*/}" "$(stat -c %s "$file")" "$(sha256sum <"$file")"
    done >/srv/apt/Packages
    echo 'deb [trusted=yes] file:/srv/apt ./' >/etc/apt/sources.list
fi

stock=$(basename /lib/modules/*[0-9]-a??64)
releases=$stock
echo "stock = \"$stock\"" >"$for_qemu/releases"
case $system in
small)
    dpkg-deb --fsys-tarfile /tmp/dpdk-dev_*.deb | tar -xC / ./usr/bin/dpdk-testpmd
    if ldd /usr/bin/dpdk-testpmd | grep 'not found'; then exit 1; fi

    # This kernel is of another release of Debian, so it is unpacked and not installed.
    sed -n 's,^path-exclude=\(\*/lib/.*\),\1,p' /etc/dpkg/dpkg.cfg.d/* >/tmp/unused
    dpkg-deb --fsys-tarfile /tmp/linux-image-*.deb | tar -xC / --keep-directory-symlink -X /tmp/unused ./boot ./usr/lib/modules
    rt=$(basename /lib/modules/*-rt-amd64)
    recent=$(basename /lib/modules/*deb13*)
    # tiny-initramfs cannot load a compressed module.
    find "/lib/modules/$recent" -regextype egrep -regex '.*/(virtio.*|crc16|crc32c.*|mbcache|jbd2|ext4)\.ko\.xz' -exec unxz {} +
    depmod "$recent"
    releases="$stock $rt $recent"
    printf 'rt = "%s"\nrecent = "%s"\n' "$rt" "$recent" >>"$for_qemu/releases"
    ;;
arm) depmod "$stock" ;;
esac

# Early in a boot on x86, Linux counts timer ticks for some 60 ms, and panics if too few come. QEMU misses them
# when the machine is busy. Under KVM, Linux leaves that check out by itself.
options='console=ttyS0 no_timer_check net.ifnames=0' platform=i386-pc
case $system in
server) options='console=ttyS0 no_timer_check' ;;
arm) options='console=ttyAMA0 net.ifnames=0' platform=arm64-efi ;;
esac
if [ "$system" = server ]; then
    # shellcheck source=crates/orchestrator/guest/server.sh
    . /tmp/server.sh
else
    # shellcheck source=crates/orchestrator/guest/small.sh
    . /tmp/small.sh
fi

# update-grub needs the real disk, so the first menu is written here, in the same shape.
mkdir -p /boot/grub
cp -r "/usr/lib/grub/$platform" /boot/grub/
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
    for release in $releases; do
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
# The disk has no partition table. QEMU loads GRUB as its -kernel, or on Arm shows it to UEFI as a second disk.
if [ "$system" = arm ]; then
    mkdir -p "$for_qemu/esp/EFI/BOOT"
    set -- -o "$for_qemu/esp/EFI/BOOT/BOOTAA64.EFI"
else
    set -- -o "$for_qemu/grub.img" biosdisk
fi
grub-mkimage -O "$platform" -p '(hd0)/boot/grub' "$@" ext2 normal linux loadenv test
[ "$system" != small ] || sh /tmp/systemd.sh "$stock" "$for_qemu/efi.raw"
