#!/bin/sh
# Removes a kernel of ours, or as much of it as is there, and what its installation has left at UPLOAD.
upload=$1 release=$2 folder=$3
set -eu
rm -f "$folder/record.json"
# If the same release has since been installed as a package, the modules are that package's.
if [ -e "/lib/modules/$release/.iommu-lab" ] && [ ! -e "/boot/vmlinuz-$release" ] && [ ! -e "/lib/modules/$release/vmlinuz" ]; then
    rm -rf "/lib/modules/${release:?}"
fi
rm -rf "$upload" "$upload.d" "$folder"
[ ! -d "${folder%/*}" ] || rmdir --ignore-fail-on-non-empty "${folder%/*}"
sync
