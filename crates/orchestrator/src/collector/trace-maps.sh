#!/bin/sh
# Counts the IOMMU's maps and unmaps for a second, in tracing instances of our own, and prints the IOVAs
# of the first 50,000 maps. It runs in a mount namespace of its own, with the device as its name.
mount -t tracefs none /sys/kernel/tracing 2>/dev/null
cd /sys/kernel/tracing/instances || exit
remove() { rmdir iommu-lab-map iommu-lab-unmap 2>/dev/null; }
remove
trap remove EXIT
trap 'trap "" TERM; exit' TERM
set -e
for event in map unmap; do
    mkdir "iommu-lab-$event"
    echo 0 >"iommu-lab-$event/tracing_on"
    # A full buffer keeps its first events, and only counts the rest.
    echo 0 >"iommu-lab-$event/options/overwrite"
    echo 1 >"iommu-lab-$event/events/iommu/$event/enable"
done
# No CPU's buffer is full before 50,000 events, and this clock orders them across CPUs.
echo 2560 >iommu-lab-map/buffer_size_kb
echo 4 >iommu-lab-unmap/buffer_size_kb
echo mono >iommu-lab-map/trace_clock
switch() {
    for event in map unmap; do
        read -r now _ </proc/uptime
        echo "$1" >"iommu-lab-$event/tracing_on"
        section "$event.$2" && echo "$now"
    done
}
switch 1 open
section nic && device_counts "$0"
sleep 1
device_counts "$0"
switch 0 close
for event in map unmap; do
    section "$event" && cat "iommu-lab-$event"/per_cpu/*/stats
done
section iovas
sed -n 's/.* iova=0x0*\([0-9a-f][0-9a-f]*\) .*/\1/p' iommu-lab-map/trace | head -n 50000
trap - EXIT
remove
