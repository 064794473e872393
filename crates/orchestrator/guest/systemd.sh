#!/bin/sh
# Runs inside the small image. Makes a second disk, from which UEFI firmware starts systemd-boot, and
# that the same system with systemd as its init. Usage: systemd.sh DEFAULT_RELEASE DISK
set -eu
default=$1 disk=$2

cd /etc/systemd/system
cat >guest.service <<'END'
[Unit]
DefaultDependencies=no
Conflicts=shutdown.target
Before=shutdown.target
AllowIsolate=yes
[Service]
ExecStartPre=/etc/boot.sh
ExecStartPre=-/bin/sh -c 'modprobe efivarfs; mountpoint -q /sys/firmware/efi/efivars || mount -t efivarfs efivarfs /sys/firmware/efi/efivars'
# bootctl finds the partition by a link that udev would make.
ExecStartPre=/bin/sh -c 'mkdir -p /dev/block; ln -s ../vdb1 /dev/block/$(cat /sys/class/block/vdb1/dev); mount /dev/vdb1 /efi'
ExecStart=/bin/sh -c 'sh /etc/hold-timestamps.sh & exec /usr/sbin/sshd -D -e'
TimeoutStartSec=infinity
END
# They would all be run at each boot, and none is needed.
rm /lib/systemd/system-generators/*
mkdir -p /efi

cd "$(mktemp -d)"
mkdir -p EFI/BOOT loader/entries
cp /usr/lib/systemd/boot/efi/systemd-bootx64.efi EFI/BOOT/BOOTX64.EFI
# No default is named, so the order of the entries decides it.
echo 'timeout 0' >loader/loader.conf
for modules in /lib/modules/*; do
    release=${modules##*/}
    mkdir "$release"
    cp "/boot/vmlinuz-$release" "$release/linux"
    cp "/boot/initrd.img-$release" "$release/initrd"
    if [ "$release" = "$default" ]; then order=first; else order=second; fi
    cat >"loader/entries/debian-$release.conf" <<END
title Debian
sort-key $order
version $release
linux /$release/linux
initrd /$release/initrd
options root=/dev/vda ro console=ttyS0 no_timer_check net.ifnames=0 quiet init=/lib/systemd/systemd systemd.unit=guest.service
END
done
truncate -s 64M "$disk"
printf 'label: gpt\nstart=1MiB, size=62MiB, type=uefi\n' | sfdisk -q "$disk"
mformat -i "$disk@@1M" -T $((62 * 2048)) ::
mcopy -i "$disk@@1M" -s ./* ::
