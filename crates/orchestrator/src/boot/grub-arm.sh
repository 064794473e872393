#!/bin/sh
# Appends our entry to custom.cfg, which grub.cfg reads last, and selects it for one boot.
set -e
cd /boot/grub
if [ -e custom.cfg ]; then cp -p custom.cfg custom.cfg.iommu-lab; fi
if [ -s custom.cfg ] && [ -n "$(tail -c 1 custom.cfg)" ]; then echo >>custom.cfg.iommu-lab; fi
printf '# BEGIN iommu-lab\n%s\n# END iommu-lab\n' "$1" >>custom.cfg.iommu-lab
grub-script-check custom.cfg.iommu-lab
sync custom.cfg.iommu-lab
mv custom.cfg.iommu-lab custom.cfg
grub-reboot iommu-lab
grub-editenv grubenv list | grep -qx next_entry=iommu-lab
# GRUB does not replay a file system's journal, so the files must be in their places.
sync
