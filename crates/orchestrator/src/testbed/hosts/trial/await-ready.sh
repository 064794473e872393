#!/bin/sh
# Waits a moment for COUNT sockets of a SELECTION, and for pairs of a job and words that it is to print.
# Prints `ready`, `ended STATUS` of a job, `silent JOB`, or the number of sockets.
jobs=$1 selection=$2 count=$3 filter=$4
shift 4
[ "$count$#" != 00 ] || exec echo ready
tick() { IFS=. read -r now _ </proc/uptime; }
tick && deadline=$((now + 2))
have_spoken() {
    while [ $# -gt 0 ]; do
        found="silent $1"
        grep -qsF -e "$2" "$jobs/$1/out" "$jobs/$1/err" || return
        shift 2
    done
}
# shellcheck disable=SC2086 # The selection is several words.
have_sockets() { [ "$count" = 0 ] || { found=$(ss -Hn $selection "$filter" | wc -l) && [ "$found" -ge "$count" ]; }; }
# The kernel announces no new socket, so this looks: at once, and then less often.
pause=0
until have_sockets && have_spoken "$@"; do
    for status in "$jobs"/traffic-*/status; do
        [ ! -s "$status" ] || exec echo "ended $(cat "$status")"
    done
    tick && [ "$now" -lt "$deadline" ] || exec echo "$found"
    # The first wait is for a better place among the flows, which may fill the CPUs.
    if [ "$pause" = 0 ]; then renice -n -19 -p $$ >/dev/null 2>&1; else sleep "$pause"; fi
    case $pause:$# in 0:*) pause=0.003 ;; *:0) pause=0.01 ;; *) pause=0.05 ;; esac
done
echo ready
