#!/bin/sh
# Waits a moment for COUNT sockets of a SELECTION. Prints `ready`, `ended STATUS` of a job, or their number.
jobs=$1 selection=$2 count=$3 filter=$4 deadline=$(($(date +%s) + 2))
renice -n -19 -p $$ >/dev/null 2>&1
# shellcheck disable=SC2086 # The selection is several words.
until found=$(ss -Hn $selection "$filter" | wc -l) && [ "$found" -ge "$count" ]; do
    for status in "$jobs"/traffic-*/status; do
        [ ! -s "$status" ] || exec echo "ended $(cat "$status")"
    done
    [ "$(date +%s)" -lt "$deadline" ] || exec echo "$found"
    sleep 0.01
done
echo ready
