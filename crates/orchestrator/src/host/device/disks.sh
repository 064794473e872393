# shellcheck shell=sh
# Finds disks, and says who uses them. Each function takes a disk as its folder, such as /sys/block/nvme0n1.
# Nothing here changes the host.

# Sets `serial` and `namespace`, which together name a disk whatever number it has. Either can be empty.
identify_disk() {
    serial='' namespace=''
    for file in "$1/device/serial" "$1/serial" "$1/device/wwid"; do
        [ -n "$serial" ] || read -r serial <"$file"
    done 2>/dev/null
    [ ! -e "$1/nsid" ] || read -r namespace <"$1/nsid"
}
# Prints the disks that have a serial number and, unless that is empty, a namespace.
disks_known_as() {
    for disk in /sys/block/*; do
        [ -b "/dev/${disk##*/}" ] && identify_disk "$disk"
        if [ -b "/dev/${disk##*/}" ] && [ "$serial" = "$1" ] && [ "${2:-$namespace}" = "$namespace" ]; then echo "$disk"; fi
    done
}
# Prints where a disk's requests are counted. An NVMe disk that could have several paths has a hidden disk for each.
paths_of_disk() (
    name=${1##*/}
    for path in "/sys/block/${name%n*}"c[0-9]*"n${name##*n}"; do
        if [ -e "$path" ]; then echo "$path"; else echo "$1"; fi
    done
)
# Prints the folder of the PCI function that a disk or a NIC hangs on.
pci_folder_of() { readlink -f "$1" | sed -nE 's|^(.*/[0-9a-f]{4,}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])(/.*)?$|\1|p'; }
# Prints the disks of an NVMe controller, given its PCI function.
disks_of_controller() {
    for path in "$1"/nvme/nvme*/nvme*n*; do
        [ ! -e "$path" ] || echo "/sys/block/${path##*/}" | sed -E 's/c[0-9]+(n[0-9]+)$/\1/'
    done
}

# Prints who has a file open whose path fits a pattern.
say_who_opened() {
    find /proc/[0-9]*/fd -maxdepth 1 -lname "$1" -printf '%h %l\n' 2>/dev/null | head -n 2 | while read -r folder file; do
        process=${folder%/fd}
        read -r program <"$process/comm" && echo "${file##*/} is open in $program (process ${process##*/})"
    done
}
# A pool or a target in the kernel shows only in that it refuses an exclusive open, which no shell can ask for.
is_claimed() {
    if command -v perl >/dev/null; then
        perl -e 'use Fcntl; exit(sysopen(DISK, $ARGV[0], O_RDONLY | O_EXCL) || $! != 16)' "$1"
    else
        python3 -c 'import os, sys; os.open(sys.argv[1], os.O_RDONLY | os.O_EXCL)' "$1" 2>&1 | grep -q 'Errno 16'
    fi
}
# Prints a line for each use of a disk or of its partitions.
disk_users() {
    name=${1##*/}
    {
        for part in "$1" "$1/$name"*; do
            [ -e "$part/dev" ] && read -r number <"$part/dev" || continue
            # The mounts of every process count, since a container has its own.
            mount=$(grep -hsE -m 1 "^[0-9]+ [0-9]+ $number | /dev/${part##*/} " /proc/self/mountinfo /proc/[0-9]*/mountinfo |
                head -n 1 | cut -d' ' -f5)
            [ -z "$mount" ] || echo "${part##*/} is mounted on $mount"
            ! grep -qs "^/dev/${part##*/} " /proc/swaps || echo "${part##*/} is swap"
            for holder in "$part"/holders/*; do
                [ ! -e "$holder" ] || echo "${part##*/} is held by ${holder##*/}"
            done
            grep -sx "/dev/${part##*/}" /sys/block/loop*/loop/backing_file /sys/kernel/config/nvmet/subsystems/*/namespaces/*/device_path >/dev/null &&
                echo "${part##*/} is behind a loop device or an NVMe target"
        done
        say_who_opened "/dev/$name*" | grep -E "^$name(p[0-9]+)? " || case $name in *[a-z]) say_who_opened "/dev/${name}[0-9]*" ;; esac
    } | grep . || { ! is_claimed "/dev/$name" || echo "$name is held by the kernel, as by a pool or a file system"; }
}
