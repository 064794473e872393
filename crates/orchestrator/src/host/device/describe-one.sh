# shellcheck shell=sh
# Follows describe.sh and disks.sh. Describes the NIC or the disk that is counted by this name. Changes nothing.
exec 2>/dev/null
case $1 in
/*)
    describe_disk "$1"
    folder=$(pci_folder_of "$1")
    ;;
*)
    section nic && echo "$1"
    section driver && { ethtool -i "$1" || readlink "/sys/class/net/$1/device/driver" | sed 's,.*/,driver: ,'; }
    describe_pci_device /sys "/sys/class/net/$1/device"
    folder=$(pci_folder_of "/sys/class/net/$1/device")
    ;;
esac
section iommu_group && [ -n "$folder" ] && [ -e "$folder/iommu_group" ] && { cat "$folder/iommu_group/type" || echo unknown; }
exit 0
