#!/bin/sh
# Waits for the peer to answer over the NIC, then sends it packets of the full MTU. Prints a verdict.
nic=$1 peer=$2 mtu=$3 deadline=$(($(date +%s) + $4))
answers() { ping -n -q -c 1 -W 1 -M 'do' -I "$nic" -s "$1" "$peer" >/dev/null 2>&1; }
# Asked first, so that nothing is sent to an address that lies elsewhere.
is_routed() { ip -o route get "$peer" 2>/dev/null | grep -qF " dev $nic "; }

misses=0
until is_routed && answers $((mtu - 28)); do
    if is_routed && answers 16; then
        [ $((misses += 1)) -lt 3 ] || exec echo small-only
    elif [ "$(date +%s)" -ge "$deadline" ]; then
        is_routed || exec echo unrouted
        exec echo silent
    else
        sleep 0.1
    fi
done
echo ok
