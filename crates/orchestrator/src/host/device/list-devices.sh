# shellcheck shell=sh
# Follows disks.sh. Lists the NICs and the disks, each as `NAME HAS_HARDWARE COUNTED_AS [SERIAL]`. Changes nothing.
exec 2>/dev/null
section nics && sed -n 's/^ *\([^:]*\):.*/\1/p' /proc/net/dev | while read -r nic; do
    if [ -e "/sys/class/net/$nic/device" ]; then echo "$nic true $nic"; else echo "$nic false $nic"; fi
done
section disks && for disk in /sys/block/*; do
    if ! read -r sectors <"$disk/size" || [ "$sectors" = 0 ]; then continue; fi
    ! read -r is_hidden <"$disk/hidden" || [ "$is_hidden" = 0 ] || continue
    identify_disk "$disk"
    has_hardware=false
    [ ! -e "$disk/device" ] || has_hardware=true
    for path in $(paths_of_disk "$disk"); do
        echo "${disk##*/} $has_hardware $path ${serial:-}"
    done
done
section cpus && grep -c '^cpu[0-9]' /proc/stat
section user && id -u
exit 0
