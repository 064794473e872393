#!/bin/sh
# Waits a moment for COUNT sockets of a SELECTION, and for pairs of a job and words that it is to print.
# Prints `ready`, `ended STATUS` of a job, `silent JOB`, or the number of sockets.
jobs=$1 selection=$2 count=$3 filter=$4 deadline=$(($(date +%s) + 2))
shift 4
renice -n -19 -p $$ >/dev/null 2>&1
have_spoken() {
    while [ $# -gt 0 ]; do
        found="silent $1"
        grep -qsF -e "$2" "$jobs/$1/out" "$jobs/$1/err" || return
        shift 2
    done
}
# shellcheck disable=SC2086 # The selection is several words.
have_sockets() { [ "$count" = 0 ] || { found=$(ss -Hn $selection "$filter" | wc -l) && [ "$found" -ge "$count" ]; }; }
pause=0.01
until have_sockets && have_spoken "$@"; do
    for status in "$jobs"/traffic-*/status; do
        [ ! -s "$status" ] || exec echo "ended $(cat "$status")"
    done
    [ "$(date +%s)" -lt "$deadline" ] || exec echo "$found"
    sleep "$pause"
    [ $# = 0 ] || pause=0.05
done
echo ready
