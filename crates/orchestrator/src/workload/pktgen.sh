#!/bin/sh
# Sends UDP with the kernel's pktgen until it is stopped: from each CPU, on a queue of its own.
nic=$1 mac=$2 peer=$3 own=$4 bytes=$5 per_second=$6
shift 6
cd /proc/net/pktgen || exit
# A device of this NIC is left from a sender of ours that was killed.
if sed -nE 's/^(Running|Stopped): *//p' kpktgend_* | tr ' ' '\n' | grep -qv -e '^$' -e "^$nic@"; then
    echo 'pktgen is in use by someone else' >&2
    exit 1
fi
pgset() {
    env printf '%s\n' "$2" >"$1" && { [ "$1" = pgctrl ] || grep -q '^Result: OK' "$1"; } && return
    echo "pktgen refused '$2'" >&2
    exit 1
}
trap 'cat "$nic"@*; echo reset >pgctrl' EXIT
trap 'trap "" TERM; exit' TERM
pgset pgctrl reset
# The link may still be training, or held by a switch. An answer shows that packets go round.
until ping -nq -c 1 -W 1 -I "$nic" "$peer" >/dev/null 2>&1; do sleep 0.1; done
queue=0
for cpu; do
    pgset "kpktgend_$cpu" "add_device $nic@$cpu"
    # What comes back is for a MAC address that nobody has, so that the NIC discards it at no cost.
    for setting in 'count 0' "pkt_size $bytes" "queue_map_min $queue" "queue_map_max $queue" "dst_mac $mac" \
        'src_mac 02:69:6f:6d:6d:75' "dst $peer" "src_min $own" "src_max $own" 'udp_src_min 10000' 'udp_src_max 14095' \
        'flag NO_TIMESTAMP'; do
        pgset "$nic@$cpu" "$setting"
    done
    # Sending each packet several times is faster, where the driver allows it.
    echo 'clone_skb 16' 2>/dev/null >"$nic@$cpu"
    [ "$per_second" = 0 ] || pgset "$nic@$cpu" "ratep $per_second"
    queue=$((queue + 1))
done
echo sending
pgset pgctrl start
