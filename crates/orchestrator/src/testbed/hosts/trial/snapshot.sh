#!/bin/sh
# Reads the counters at one moment of a trial. Given STEPS of 10 ms, it first waits at most that
# long for the next sample of the IOMMU's counters, so that the window holds whole samples.
# Within the window DETAIL is `brief`, which sums the sockets and leaves out most of the NIC's statistics.
jobs=$1 nic=$2 role=$3 filter=$4 family=$5 steps=$6 detail=$7 has_drops=$8 cpu_folder=$9 socket_words=${10}
device_folder=${11}
samples=$jobs/collector/samples closed=$jobs/closed-sockets/closed
# On a saturated host the readings would otherwise lie far apart.
renice -n -19 -p $$ >/dev/null 2>&1
size() { stat -c %s "$1" 2>/dev/null || echo 0; }
clock() { section "$1" && date +%s.%N && read -r uptime </proc/uptime && echo "$uptime"; }

# The reading has begun at the last moment at which that sample was known not to have come.
read -r began _ </proc/uptime
if [ "$steps" -gt 0 ]; then
    before=$(size "$samples")
    while read -r now _ </proc/uptime && [ "$(size "$samples")" = "$before" ]; do
        began=$now
        if [ -e "$jobs/collector/status" ] || [ $((steps -= 1)) = 0 ]; then break; fi
        sleep 0.01
    done
fi
print_sockets() {
    [ "$detail" = brief ] || { printf '%s\n' "$sockets"; return; }
    printf '%s\n' "$sockets" | awk '
        { for (i = 1; i <= NF; i++) if (split($i, pair, ":") == 2 && pair[1] ~ /^bytes_/) sum[pair[1]] += pair[2] }
        END { printf "0 0 all all\n all bytes_acked:%.0f bytes_received:%.0f\n", sum["bytes_acked"], sum["bytes_received"] }'
}
# Prints the bytes acked and received by every socket that the port has had. The file `closed` is summed
# only once, up to where it stood before the open sockets were listed. A socket that it gains later
# counts unless that list has it.
port_total() {
    read -r summed acked received 2>/dev/null <"$closed.sum" || summed=0 acked=0 received=0
    # The kernel announces a closed socket a moment after it has left the list.
    sleep 0.02
    {
        tail -c "+$((summed + 1))" "$closed" | head -c $((closed_bytes - summed))
        printf '\nopen\n%s\nlate\n' "$open_sockets"
        tail -c "+$((closed_bytes + 1))" "$closed"
    } | awk -F: -v acked="$acked" -v received="$received" -v summed="$closed_bytes" -v memo="$closed.sum" '
        $0 == "open" { printf "%s %.0f %.0f\n", summed, acked, received >memo }
        $0 == "open" || $0 == "late" { part = $0; socket = own = peer = ""; next }
        $1 !~ /^bytes_/ { own = peer; peer = $0; socket = own " " peer; next }
        part == "open" { listed[socket] = 1 }
        part == "late" && socket in listed { next }
        $1 == "bytes_acked" { acked += $2 }
        $1 == "bytes_received" { received += $2 }
        END { printf "%.0f %.0f\n", acked, received }'
}

section collector_lines && [ -f "$samples" ] && wc -l <"$samples"
section job_lines && for file in "$jobs"/collector-*/samples; do
    [ ! -f "$file" ] || { job=${file%/*} && echo "${job##*/} $(wc -l <"$file")"; }
done
section began && echo "$began"
# Between the clocks every snapshot does the same work, so that one which was held up stands out.
clock before
if [ -e "$closed" ]; then
    closed_bytes=$(size "$closed")
    open_sockets=$(ss -Hin --tcp state connected "$filter" | grep -oE "$socket_words")
fi
case $family:$role in
--tcp:dut) sockets=$(ss -Hin --tcp state established "$filter") ;;
--udp:*)
    section udp_sockets && ss -Huamn "$filter" | grep -o 'd[0-9]*)' | grep -vx 'd0)'
    section interfaces && cat /proc/net/dev
    ;;
esac
section counts && grep -hE "^(Udp:|Tcp:|cpu| *$nic:)" /proc/net/snmp /proc/stat /proc/net/dev
case $nic in /*) device_counts "$nic" ;; esac
clock after
[ "$family:$role" != --tcp:dut ] || { section sockets && print_sockets; }
[ "$has_drops" = false ] || { section drops && nft list table inet iommu_lab 2>/dev/null; }
section carrier_changes && read -r changes 2>/dev/null <"/sys/class/net/$nic/carrier_changes" && echo "$changes"
[ -z "${closed_bytes:-}" ] || { section port_total && port_total; }
# For a disk, NIC is its folder in sysfs.
if [ "$role" = dut ] && [ "$nic" = "${nic#/}" ]; then
    kept=.
    [ "$detail" != brief ] || kept='(drop|dropped|drops|discards?|discards_phy|errors|buffer|resources|nic):'
    section statistics && ethtool -S "$nic" 2>/dev/null | grep -E "$kept"
    [ -n "$family" ] || { section server_lines && cat "$jobs"/traffic-server-*/out | wc -l; }
elif [ "$family:$detail" = --tcp:full ]; then
    section sockets && ss -Hn --tcp state established "$filter"
fi
[ -z "$cpu_folder" ] || { section frequencies && cd "$cpu_folder" && grep -H . cpu[0-9]*/cpufreq/scaling_cur_freq 2>/dev/null; }
if [ "$detail" = full ] && [ -e /proc/iommu_lab ]; then
    section lab_counters && cat /proc/iommu_lab
    section iommu_group && group=$(readlink "$device_folder/iommu_group") && echo "${group##*/}"
fi
section ended && for status in "$jobs"/*/status; do
    [ ! -s "$status" ] || { job=${status%/*} && echo "${job##*/} $(cat "$status")"; }
done
exit 0
