# shellcheck shell=sh
# Follows knob-kinds.sh. Prints what hangs on the NIC and on the interfaces above it, and changes nothing.
nic=$1
exec 2>/dev/null

set -- "$nic"
for upper in "/sys/class/net/$nic"/upper_*; do
    [ ! -e "$upper" ] || set -- "$@" "${upper##*/upper_}"
done
section devices && echo "$@"

section knobs
for device; do
    # Two of these are secret or the same as their `_ms` forms, and the kernel logs each use of those.
    grep -rH --exclude=stable_secret --exclude=base_reachable_time --exclude=retrans_time '' \
        /proc/sys/net/ipv?/conf/"$device" /proc/sys/net/ipv?/neigh/"$device"
done
net=/sys/class/net/$nic
grep -H '' "$net/tx_queue_len" "$net/gro_flush_timeout" "$net/napi_defer_hard_irqs" "$net/threaded" \
    "$net"/queues/rx-*/rps_cpus "$net"/queues/rx-*/rps_flow_cnt "$net"/queues/tx-*/xps_cpus "$net"/queues/tx-*/xps_rxqs

for device; do
    section "link:$device" && ip -d -o link show dev "$device"
    section "addresses:$device" && ip -o address show dev "$device"
    section "neighbours:$device" && ip neighbour show dev "$device" nud permanent && ip neighbour show proxy dev "$device"
    # `ip route show dev` would leave out a route with several next hops.
    section "routes4:$device" && ip -4 -o route show table all | grep -F " dev $device "
    section "routes6:$device" && ip -6 -o route show table all | grep -F " dev $device "
done

qdiscs=$(tc qdisc show dev "$nic")
section qdiscs && echo "$qdiscs"
section filters && case $qdiscs in *ingress* | *clsact* | *htb* | *hfsc* | *'qdisc prio'*)
    for place in root ingress egress; do tc filter show dev "$nic" "$place"; done | grep -c '^filter'
    ;;
esac

section link_modes && get_link "$nic"
section fec && ethtool --show-fec "$nic"
section moderation && ethtool -c "$nic"
section flow_rules && ethtool -n "$nic"
section rss && ethtool -x "$nic" && for flow in tcp4 udp4 tcp6 udp6; do
    section "hash:$flow" && ethtool -n "$nic" rx-flow-hash "$flow"
done
section virtual_functions && [ -e "$net/device/sriov_numvfs" ] && cat "$net/device/sriov_numvfs"
exit 0
