#!/bin/sh
# Runs pcm-iio by way of LAUNCH, and appends its CSV to OUTPUT with a line of clocks before each sample.
# pcm-iio scales each count by the time that it meant to sleep, so waiting for a CPU inflates its figures.
# It therefore runs at real-time priority, and the clocks show whether that was enough.
output=$1 interval=$2 launch=$3
shift 3
# This is the lowest real-time priority. What stops a job runs above it.
{ chrt -f -p 1 $$ || renice -n -20 -p $$; } >/dev/null 2>&1
# The job ends with this shell, which must therefore wait while pcm-iio clears its registers.
trap : TERM
# The first line in the pipe is pcm-iio's process id. What else it prints stays on standard output.
exec 4>&1
sh -c "echo \$\$ >&3; $launch" pcm-iio "$@" "$interval" -csv=/dev/fd/3 3>&1 >&4 | {
    read -r pid
    clocks="read -r cpu _ </proc/$pid/schedstat; date \"+# clock %s.%N \${cpu:-0} $interval\""
    # `watch` has the devices' own counts follow the clocks.
    exec stdbuf -oL sed "/Socket,Name,/e exec 2>/dev/null; $clocks; eval \"\$IOMMU_LAB_READ_COUNTS\"" >>"$output"
}
