#!/bin/sh
# Adds our entry, and selects it for one boot.
entry=$1 file=$2 id=${2##*/} root=${2%/loader/entries/*}
refuse() { echo "$1" >&2 && exit 1; }
set -e
# An entry that cannot be loaded leaves the host in its firmware.
printf '%s\n' "$entry" | sed -nE 's/^(linux|initrd|devicetree)[[:space:]]+//p' | while read -r path; do
    [ -f "$root/$path" ] || refuse "$root/$path is missing"
done
printf '%s\n' "$entry" >"$file"
sync
listing=$(bootctl --no-pager list)
echo "$listing" | grep -q "id: $id" || refuse "bootctl does not list $file"
if echo "$listing" | grep -q 'title: iommu-lab.*(default)'; then
    rm "$file"
    refuse "our entry would become the default; choose one with \`bootctl set-default @current\`"
fi
bootctl set-oneshot "$id"
