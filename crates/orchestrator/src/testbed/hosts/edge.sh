#!/bin/sh
# Reads the counters at one edge of the measured window. Given STEPS of 10 ms, it first waits that
# long at most for the collector's next sample, so that the window holds whole samples.
jobs=$1 nic=$2 filter=$3 family=$4 steps=$5
samples=$jobs/collector/samples
# On a saturated host the readings would otherwise lie far apart.
renice -n -19 -p $$ >/dev/null 2>&1
size() { stat -c %s "$samples" 2>/dev/null || echo 0; }
clock() { section "$1" && date +%s.%N && cat /proc/uptime; }

if [ "$steps" -gt 0 ]; then
    before=$(size)
    while [ "$(size)" = "$before" ] && [ ! -e "$jobs/collector/status" ] && [ $((steps -= 1)) -gt 0 ]; do
        sleep 0.01
    done
fi
section collector_lines && [ -f "$samples" ] && wc -l <"$samples"
clock before
if [ -n "$filter" ]; then section sockets && ss -Hin "$family" state established "$filter"; fi
[ "$family" != --udp ] || { section udp && grep ^Udp: /proc/net/snmp; }
clock after
section cpu && grep '^cpu' /proc/stat
if [ -n "$filter" ]; then
    section nic && grep -E "^ *$nic:" /proc/net/dev
    section statistics && ethtool -S "$nic" 2>/dev/null
fi
section ended && for status in "$jobs"/*/status; do
    [ ! -s "$status" ] || { job=${status%/*} && echo "${job##*/} $(cat "$status")"; }
done
exit 0
