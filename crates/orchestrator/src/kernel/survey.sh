#!/bin/sh
# Prints what decides whether a kernel of RELEASE can go into FOLDER. Changes nothing.
release=$1 folder=$2
exec 2>/dev/null
last_byte() { od -An -tu1 "/sys/firmware/efi/$1" | awk '{ print $NF }'; }
free_bytes() { df -PB1 "$1" | awk 'NR == 2 { print $4 }'; }

section machine && uname -m
section secure_boot && last_byte efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c
section shim_is_off && last_byte efivars/MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23
section free_for_boot && free_bytes "${folder%/*}/"
section free_for_modules && free_bytes /lib/modules/
section initrds && find "${folder%/*}/" /boot/ -type f -name 'initr*' -printf '%s\n'
# Modules with our mark and no record are what an interrupted installation has left.
section taken && if [ ! -e "/lib/modules/$release/.iommu-lab" ]; then ls -d "/lib/modules/$release"; fi
ls -d "/boot/vmlinuz-$release"
section initrd_tools && for tool in mkinitramfs dracut mktirfs; do command -v "$tool" >/dev/null && echo "$tool"; done
exit 0
