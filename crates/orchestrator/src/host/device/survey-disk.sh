# shellcheck shell=sh
# Follows describe.sh and disks.sh. Describes the disk with a serial number or a device file. Changes nothing.
wanted=$1 wanted_namespace=$2 is_expected=$3
exec 2>/dev/null
# After a boot, the disk can appear late.
tries=0
until disks=$(disks_known_as "$wanted" "$wanted_namespace") && [ -n "$disks" ]; do
    case $wanted in /*) file=$(readlink -f "$wanted") ;; *) file=/dev/$wanted ;; esac
    [ ! -b "$file" ] || [ ! -d "/sys/block/${file##*/}" ] || disks=/sys/block/${file##*/}
    if [ -n "$disks" ] || [ "$is_expected" = false ] || [ $((tries += 1)) -gt 100 ]; then break; fi
    sleep 0.2
done
section disk_namespaces && for disk in $disks; do identify_disk "$disk" && echo "${namespace:-none}"; done
section other_disks && for disk in /sys/block/*; do
    [ -b "/dev/${disk##*/}" ] && identify_disk "$disk" && [ -n "$serial" ] && echo "$serial (${disk##*/})"
done
disk=$(echo "$disks" | head -n 1)
describe_disk "$disk"
exit 0
