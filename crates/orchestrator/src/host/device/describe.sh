# shellcheck shell=sh
# Prints what a device of any kind has as a PCI device, for `PciDevice::parse`. Changes nothing.
# Takes the root of sysfs and the device's folder in it, such as /sys/class/net/eth1/device.
describe_pci_device() {
    section device && [ -e "$2" ] && readlink -f "$2"
    section pci_id && cat "$2/vendor" "$2/device"
    section pcie_now && cat "$2/current_link_speed" "$2/current_link_width"
    section pcie_most && cat "$2/max_link_speed" "$2/max_link_width"
    section numa_node && cat "$2/numa_node"
    section local_cpus && cat "$2/local_cpulist"
    section virtio_features && cat "$2/features" "$2"/virtio*/features
    section iommu_unit && [ -e "$2/iommu" ] && readlink -f "$2/iommu"
    # Each of these shows a kernel that calls lazy groups DMA-FQ. The slowest to read comes last.
    section flush_queue_signs && grep -qx DMA "$2/iommu_group/type" "$2/../iommu_group/type" && {
        grep -lx DMA-FQ "$1"/kernel/iommu_groups/*/type ||
            grep -l IOMMU_DEFAULT_DMA_ "/boot/config-$(uname -r)" ||
            gzip -dc /proc/config.gz | grep IOMMU_DEFAULT_DMA_ ||
            grep -m1 -w iommu_dma_init_fq /proc/kallsyms
    }
}
# The same for a disk, given its folder, and what `Disk::parse` reads besides. It needs disks.sh.
describe_disk() {
    path=$(paths_of_disk "$1" | head -n 1)
    controller=$(pci_folder_of "$path")
    describe_pci_device /sys "${controller:-/nonexistent}"
    section disk && [ -n "$1" ] && echo "${1##*/}" || return
    identify_disk "$1"
    section disk_serial && echo "${serial:-}"
    section disk_namespace && echo "${namespace:-}"
    section disk_paths && paths_of_disk "$1"
    section disk_driver && [ -n "$controller" ] && readlink "$controller/driver"
    section disk_model && cat "$1/device/model"
    section disk_firmware && cat "$1/device/firmware_rev"
    section disk_sectors && cat "$1/size"
    section disk_block_bytes && cat "$path/queue/logical_block_size"
    section disk_is_counted && cat "$path/queue/iostats"
}
