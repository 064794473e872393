#!/bin/sh
# Waits a moment for COUNT sockets in STATE. Prints `ready`, `ended STATUS` of a job, or their number.
jobs=$1 state=$2 count=$3 filter=$4 deadline=$(($(date +%s) + 2))
renice -n -19 -p $$ >/dev/null 2>&1
until found=$(ss -Htn state "$state" "$filter" | wc -l) && [ "$found" -ge "$count" ]; do
    for status in "$jobs"/traffic-*/status; do
        [ ! -s "$status" ] || exec echo "ended $(cat "$status")"
    done
    [ "$(date +%s)" -lt "$deadline" ] || exec echo "$found"
    sleep 0.01
done
echo ready
