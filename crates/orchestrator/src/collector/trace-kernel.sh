#!/bin/sh
# Counts the IOMMU's maps for a second, and prints the first invalidations that VT-d is sent. It runs in a
# mount namespace of its own, with the NIC as its name.
mount -t tracefs none /sys/kernel/tracing 2>/dev/null
cd /sys/kernel/tracing/instances || exit
remove() { rmdir iommu-lab-maps iommu-lab-invalidations 2>/dev/null; }
remove
trap remove EXIT
trap 'trap "" TERM; exit' TERM
set -e
# A full buffer keeps its first events, and only counts the rest.
prepare() {
    mkdir "iommu-lab-$1"
    echo 0 >"iommu-lab-$1/tracing_on"
    echo 0 >"iommu-lab-$1/options/overwrite"
    echo 32 >"iommu-lab-$1/buffer_size_kb"
    [ ! -d "iommu-lab-$1/events/$2" ] || echo 1 >"iommu-lab-$1/events/$2/enable"
}
switch() { for instance in maps invalidations; do echo "$1" >"iommu-lab-$instance/tracing_on"; done; }
prepare maps iommu/map
prepare invalidations intel_iommu/qi_submit
[ -d iommu-lab-maps/events/iommu/map ]
switch 1
section nic && device_counts "$0"
sleep 1
device_counts "$0"
switch 0
section map && cat iommu-lab-maps/per_cpu/*/stats
section invalidations
grep -m 200 -o '[a-z_]*iotlb_inv .*' iommu-lab-invalidations/trace || :
trap - EXIT
remove
