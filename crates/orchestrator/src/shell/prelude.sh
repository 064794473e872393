#!/bin/sh
# Begins a named part of the output. Each connection has its own word for that, which no tool prints.
section() { printf '\n%s %s\n' "${IOMMU_LAB_SECTION:-@@}" "$1"; }
# Sets `identity` to a process's start time and the boot id, which no later process shares. Fails once it has ended.
identify() {
    identity=
    read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
    read -r boot </proc/sys/kernel/random/boot_id
    # shellcheck disable=SC2086 # Split into fields on purpose.
    set -- ${stat##*) }
    # shellcheck disable=SC2034 # For the caller.
    [ "$1" != Z ] && identity="${20} $boot"
}
is_still() { identify "$1" && [ "$identity" = "$2" ]; }
# Prints a NIC's counts in the form of /proc/net/dev. For a disk, given its folder in sysfs, it prints such a line with
# the reads as what came in and the writes as what went out. It starts no program, which could take long on a busy host.
device_counts() {
    case $1 in
    /*) read -r reads _ sectors_read _ writes _ sectors_written _ <"$1/stat" &&
        echo "$1: $((sectors_read * 512)) $reads 0 0 0 0 0 0 $((sectors_written * 512)) $writes" ;;
    *) set -- "$1" "/sys/class/net/$1/statistics" && [ -d "$2" ] &&
        read -r rx_bytes <"$2/rx_bytes" && read -r rx_packets <"$2/rx_packets" &&
        read -r tx_bytes <"$2/tx_bytes" && read -r tx_packets <"$2/tx_packets" &&
        echo "$1: $rx_bytes $rx_packets 0 0 0 0 0 0 $tx_bytes $tx_packets" ;;
    esac || :
}
