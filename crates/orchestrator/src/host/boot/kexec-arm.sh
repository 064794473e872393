#!/bin/sh
# Loads a kernel for kexec. No boot file changes.
release=$1 parameters=$2
set -- "/boot/vmlinuz-$release" "--command-line=$parameters"
for initrd in "/boot/initrd.img-$release" "/boot/initramfs-$release.img" "/boot/initrd-$release"; do
    if [ -f "$initrd" ]; then set -- "$@" "--initrd=$initrd" && break; fi
done
# Lockdown allows only the newer system call, and some kernels have only the older.
kexec -s -l "$@" || kexec -l "$@" || exit
[ "$(cat /sys/kernel/kexec_loaded)" = 1 ]
