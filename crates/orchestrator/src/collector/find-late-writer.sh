#!/bin/sh
# Prints the folder of the device that writes late, and the types of its IOMMU group and of that of the device in FOLDER.
for writer in /sys/bus/pci/drivers/iommu_lab_probe/*:*; do
    [ ! -d "$writer" ] || { section writer && echo "$writer"; }
done
section writer_type && cat "$writer/iommu_group/type" 2>/dev/null
section device_type && cat "$1/iommu_group/type" 2>/dev/null
exit 0
