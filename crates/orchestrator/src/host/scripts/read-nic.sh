#!/bin/sh
# Prints the NIC's settings, and the IOMMU group's type for the device under test.
# A query that the driver lacks leaves its section empty.
nic=$1 device=$2/class/net/$1/device disk_controller=${3:-}
section link && ip -d -o link show dev "$nic" || exit 1
exec 2>/dev/null
section addresses && ip -o address show dev "$nic" scope global
section routes && ip -o route show dev "$nic"
section speed && ethtool "$nic"
section features && ethtool -k "$nic"
section rings && ethtool -g "$nic"
section channels && ethtool -l "$nic"
section pause && ethtool -a "$nic"
section moderation && ethtool -c "$nic"
section private_flags && ethtool --show-priv-flags "$nic"
section queues && for queue in "/sys/class/net/$nic/queues"/*-*; do echo "${queue##*/}"; done
# A virtio NIC is a child of its PCI function.
[ ! -L "$device" ] || case $(readlink "$device") in */virtio*) device=$device/.. ;; esac
group=${disk_controller:-$device}/iommu_group
section iommu_group && [ -e "$group" ] && { cat "$group/type" || echo unknown; }
section irqs && for irq in "$device"/msi_irqs/*; do
    read -r cpus <"/proc/irq/${irq##*/}/smp_affinity_list" && echo "${irq##*/} $cpus"
done
section irqbalance && [ -d /run/systemd/system ] && systemctl is-active irqbalance
exit 0
