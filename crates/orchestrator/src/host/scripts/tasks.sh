#!/bin/sh
# Prints the CPU time of every process but the kernel's, and of each thread of our traffic tools.
jobs=$1
exec 2>/dev/null
renice -n -19 -p $$ >/dev/null
# The times end in field 17, and a name can hold 15 spaces.
times_of() { grep -hav ') . 2 0 0 ' "$@" | cut -d' ' -f1-32; }

# Each job leads a session of its own.
section sessions
read -r _ _ _ _ _ session _ </proc/$$/stat && echo "$session"
traffic=
for job in "$jobs"/*/pid; do
    read -r pid _ <"$job" || continue
    echo "$pid"
    case $job in "$jobs"/traffic-*) traffic="$traffic|$pid" ;; esac
done
section uptime && read -r uptime </proc/uptime && echo "$uptime"
set -- /dev/null
# shellcheck disable=SC2013 # The paths hold no spaces.
[ -z "$traffic" ] || for stat in $(grep -lE "\) . [0-9]+ [0-9]+ (${traffic#|}) " /proc/[0-9]*/stat); do
    set -- "$@" "${stat%stat}"task/*/stat
done
section threads && times_of "$@"
section processes && times_of /proc/[0-9]*/stat
exit 0
