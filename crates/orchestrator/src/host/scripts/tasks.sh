#!/bin/sh
# Prints the CPU time of every process but the kernel's, and of each thread of our traffic tools.
jobs=$1
exec 2>/dev/null
renice -n -19 -p $$ >/dev/null

# Each job leads a session of its own.
section sessions
read -r _ _ _ _ _ session _ </proc/$$/stat && echo "$session"
traffic=' '
for job in "$jobs"/*/pid; do
    read -r pid _ <"$job" || continue
    echo "$pid"
    case $job in "$jobs"/traffic-*) traffic="$traffic$pid " ;; esac
done
# Each list begins with the uptime. One program reads both, since a busy host can take long to start one.
processes=$(grep -hav ') . 2 0 0 ' /proc/uptime /proc/[0-9]*/stat)
section processes && printf '%s\n' "$processes"

set -f
newline='
'
IFS=$newline ours=
for line in $processes; do
    # The state, the parent and the group come between the name and the session.
    session=${line##*) } && session=${session#* * * } && session=${session%% *}
    case $traffic in *" $session "*) ours="$ours/proc/${line%% *}/task/*/stat$newline" ;; esac
done
set +f
# shellcheck disable=SC2086 # Patterns, to be expanded.
section threads && cat /proc/uptime $ours
exit 0
