#!/bin/sh
# Appends our entry to custom.cfg, which grub.cfg reads last, and selects it for one boot.
entry=$1 folder=$2 tools=$3
set -e
cd "$folder"
if [ -e custom.cfg ]; then cp -p custom.cfg custom.cfg.iommu-lab; fi
if [ -s custom.cfg ] && [ -n "$(tail -c 1 custom.cfg)" ]; then echo >>custom.cfg.iommu-lab; fi
printf '# BEGIN iommu-lab\n%s\n# END iommu-lab\n' "$entry" >>custom.cfg.iommu-lab
"$tools-script-check" custom.cfg.iommu-lab
sync custom.cfg.iommu-lab
mv custom.cfg.iommu-lab custom.cfg
"$tools-editenv" "$folder/grubenv" set next_entry=iommu-lab
"$tools-editenv" "$folder/grubenv" list | grep -qx next_entry=iommu-lab
# GRUB does not replay a file system's journal, so the files must be in their places.
sync
