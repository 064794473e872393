#!/bin/sh
# Waits a moment for COUNT sockets in STATE. Prints `ready`, `ended` if a job has, or how many there are.
jobs=$1 state=$2 count=$3 filter=$4 deadline=$(($(date +%s) + 2))
renice -n -19 -p $$ >/dev/null 2>&1
until found=$(ss -Htn state "$state" "$filter" | wc -l) && [ "$found" -ge "$count" ]; do
    for status in "$jobs"/traffic-*/status; do
        [ ! -e "$status" ] || exec echo ended
    done
    [ "$(date +%s)" -lt "$deadline" ] || exec echo "$found"
    sleep 0.01
done
echo ready
