#!/bin/sh
# Loads a kernel for kexec, from FOLDER if `kernel install` has put it there. No boot file changes.
release=$1 parameters=$2 folder=${3:-}
if [ -n "$folder" ]; then
    image=$folder/linux
    set -- "$folder/initrd"
else
    image=/boot/vmlinuz-$release
    set -- "/boot/initrd.img-$release" "/boot/initramfs-$release.img" "/boot/initrd-$release"
fi
until [ $# = 0 ] || [ -f "$1" ]; do shift; done
set -- "$image" "--command-line=$parameters" ${1:+"--initrd=$1"}
# Lockdown allows only the newer system call, and some kernels have only the older.
kexec -s -l "$@" || kexec -l "$@" || exit
[ "$(cat /sys/kernel/kexec_loaded)" = 1 ]
