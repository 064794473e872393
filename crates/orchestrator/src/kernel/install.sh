#!/bin/sh
# Installs the kernel whose archive lies at UPLOAD. The record comes last, since it makes the kernel count as there.
# TOOL makes the initrd; it is empty if none is needed. No hook of the distribution runs, so no menu learns of it.
upload=$1 release=$2 folder=$3/$2 tool=$4 record=$5
modules=/lib/modules/$release
set -eu
mkdir "$upload.d"
tar -xzf "$upload" --no-same-owner -C "$upload.d"
cd "$upload.d"
: >modules/.iommu-lab
rm -rf "$modules" "$folder"
mv modules "$modules"
# Files that are moved keep the SELinux label of where they were.
! command -v restorecon >/dev/null || restorecon -R "$modules"
depmod "$release"
case $tool in
mkinitramfs)
    # It refuses to work without /boot/config-RELEASE, so it gets a /boot of its own that has one.
    # shellcheck disable=SC2016 # The inner shell expands these.
    unshare --mount sh -ec 'mount -t tmpfs none /boot
        { cat config 2>/dev/null || echo CONFIG_RD_GZIP=y; } >"/boot/config-$0"
        mkinitramfs -o "$PWD/initrd" "$0"' "$release"
    ;;
dracut) dracut --quiet "$PWD/initrd" "$release" ;;
mktirfs)
    # tiny-initramfs cannot load a compressed module, and does not know that ext4 asks for crc32c as it mounts.
    find "$modules" -name '*.ko.xz' -print0 | grep -zE '/(virtio[^/]*|crc[^/]*|mbcache|jbd2|ext4)\.ko\.xz$' | xargs -0r unxz
    depmod "$release"
    mktirfs -o "$PWD/initrd" --include-modules=crc32c_generic "$release"
    ;;
esac
mkdir -p "$folder"
cp -- * "$folder"
printf '%s\n' "$record" >"$folder/record.part"
# A boot loader does not replay a file system's journal, so the files must be in their places.
sync
mv "$folder/record.part" "$folder/record.json"
cd /
rm -rf "$upload" "$upload.d"
sync
