#!/bin/sh
# Removes our entry and its selection, and custom.cfg itself unless the host had one.
had_custom=$1 folder=$2 tools=$3
set -e
cd "$folder"
rm -f custom.cfg.iommu-lab
if "$tools-editenv" "$folder/grubenv" list | grep -qxE 'next_entry=(iommu-lab)?'; then
    "$tools-editenv" "$folder/grubenv" unset next_entry
fi
if grep -qsx '# BEGIN iommu-lab' custom.cfg; then
    sed -i '/^# BEGIN iommu-lab$/,/^# END iommu-lab$/d' custom.cfg
    [ -s custom.cfg ] || [ "$had_custom" = true ] || rm custom.cfg
fi
sync
