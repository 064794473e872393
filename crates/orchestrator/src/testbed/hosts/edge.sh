#!/bin/sh
# Reads the counters at one edge of the measured window. Given STEPS of 10 ms, it first waits that
# long at most for the collector's next sample, so that the window holds whole samples.
# Within the window DETAIL is `brief`, which sums the sockets and leaves out most of the NIC's statistics.
jobs=$1 nic=$2 filter=$3 family=$4 steps=$5 detail=$6 has_drops=$7 cpu_folder=$8
samples=$jobs/collector/samples
# On a saturated host the readings would otherwise lie far apart.
renice -n -19 -p $$ >/dev/null 2>&1
size() { stat -c %s "$samples" 2>/dev/null || echo 0; }
clock() { section "$1" && date +%s.%N && read -r uptime </proc/uptime && echo "$uptime"; }

if [ "$steps" -gt 0 ]; then
    before=$(size)
    while [ "$(size)" = "$before" ] && [ ! -e "$jobs/collector/status" ] && [ $((steps -= 1)) -gt 0 ]; do
        sleep 0.01
    done
fi
sockets() {
    [ "$detail" = brief ] || { ss -Hin "$family" state established "$filter"; return; }
    ss -Hin "$family" state established "$filter" | awk '
        { for (i = 1; i <= NF; i++) if (split($i, pair, ":") == 2 && pair[1] ~ /^bytes_/) sum[pair[1]] += pair[2] }
        END { printf "0 0 all all\n all bytes_acked:%.0f bytes_received:%.0f\n", sum["bytes_acked"], sum["bytes_received"] }'
}
section collector_lines && [ -f "$samples" ] && wc -l <"$samples"
clock before
if [ -n "$filter" ] && [ -n "$family" ]; then section sockets && sockets; fi
section counts && grep -hE "^(Udp:|Tcp:|cpu| *$nic:)" /proc/net/snmp /proc/stat /proc/net/dev
clock after
if [ -n "$filter" ]; then
    kept=.
    [ "$detail" != brief ] || kept='(drop|dropped|drops|discards?|discards_phy|errors|buffer|resources|nic):'
    section statistics && ethtool -S "$nic" 2>/dev/null | grep -E "$kept"
    [ -n "$family" ] || { section server_lines && cat "$jobs"/traffic-server-*/out | wc -l; }
fi
[ "$has_drops" = false ] || { section drops && nft list table inet iommu_lab 2>/dev/null; }
[ -z "$cpu_folder" ] || { section frequencies && cd "$cpu_folder" && grep -H . cpu[0-9]*/cpufreq/scaling_cur_freq 2>/dev/null; }
section ended && for status in "$jobs"/*/status; do
    [ ! -s "$status" ] || { job=${status%/*} && echo "${job##*/} $(cat "$status")"; }
done
exit 0
