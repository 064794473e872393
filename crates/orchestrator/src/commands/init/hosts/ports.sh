#!/bin/sh
# Lists the host's network ports, with what tells which one is under test. Changes nothing.
exec 2>/dev/null
for path in /sys/class/net/*; do
    nic=${path##*/}
    [ -e "$path/device" ] || ip -d -o link show dev "$nic" | grep -qw veth || continue
    [ ! -e "$path/wireless" ] || continue
    names="$names $nic"
    section "$nic.link" && ip -o link show dev "$nic"
    section "$nic.addresses" && ip -4 -o address show dev "$nic" scope global | tr -s ' ' | cut -d' ' -f4
    section "$nic.driver" && basename "$(readlink "$path/device/driver" || echo veth)"
    section "$nic.speed" && { ethtool "$nic" || echo "Speed: $(cat "$path/speed")Mb/s"; }
done
section names && echo "$names"
section default && ip -4 -o route show default | sed -n 's/.* dev \([^ ]*\).*/\1/p'
section routes && ip -4 -o route show | cut -d' ' -f1
section kernels && ls /lib/modules
exit 0
