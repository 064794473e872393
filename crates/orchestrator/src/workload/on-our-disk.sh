#!/bin/sh
# Runs fio on the disk of the NVMe subsystem with this name, and on no other.
name=$1 tries=400
shift
while [ $((tries -= 1)) -gt 0 ]; do
    for disk in /sys/block/nvme*; do
        if [ -b "/dev/${disk##*/}" ] && grep -qsxF "$name" "$disk/device/subsysnqn"; then
            exec "$@" --filename="/dev/${disk##*/}"
        fi
    done
    sleep 0.05
done
echo "no disk of $name has appeared" >&2
exit 1
