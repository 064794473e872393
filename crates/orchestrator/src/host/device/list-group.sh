# shellcheck shell=sh
# Follows group.sh. Prints what is in a device's IOMMU group, and what of that is in use. Changes nothing.
exec 2>/dev/null
section members && group_members "$1"
section disks && for member in $(group_members "$1"); do
    for disk in $(disks_of_controller "$member"); do identify_disk "$disk" && echo "${namespace:-none} ${serial:-}"; done
done
section users && group_users "$1"
exit 0
