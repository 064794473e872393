#!/bin/sh
# Removes our entry, given as each place where it could be, and its selection.
set -e
choice=/sys/firmware/efi/efivars/LoaderEntryOneShot-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f
if [ -e "$choice" ] && tr -d '\0' <"$choice" | grep -q iommu-lab; then bootctl set-oneshot ''; fi
rm -f "$@"
sync
