#!/bin/sh
# Prints the CPU time of every process but the kernel's, and of each thread of our traffic tools.
jobs=$1
exec 2>/dev/null
renice -n -19 -p $$ >/dev/null
times_of() { cat "$@" | sed -nE '/\) . 2 0 0 /d; s/^([0-9]+ \(.*\)( [^ ]+){15}).*/\1/p'; }

# Each job leads a session of its own.
section sessions
read -r stat </proc/$$/stat && echo "${stat##*) }" | cut -d' ' -f4
traffic=
for job in "$jobs"/*/pid; do
    read -r pid _ <"$job" || continue
    echo "$pid"
    case $job in "$jobs"/traffic-*) traffic="$traffic|$pid" ;; esac
done
section uptime && cat /proc/uptime
section threads
# shellcheck disable=SC2046 # The paths hold no spaces, and the pattern is to be expanded.
[ -z "$traffic" ] || times_of /dev/null $(grep -lE "\) . [0-9]+ [0-9]+ (${traffic#|}) " /proc/[0-9]*/stat | sed 's,/stat$,/task/*/stat,')
section processes && times_of /proc/[0-9]*/stat
exit 0
