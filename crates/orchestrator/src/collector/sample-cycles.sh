#!/bin/sh
# Samples call chains on CPUS for two seconds, and prints each with its weight, and the NIC's counts around them.
perf=$1 cpus=$2 nic=$3
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
trap 'trap "" TERM; exit' TERM
cd "$folder" || exit
event=cpu-clock
! "$perf" stat -x, -e cycles true 2>&1 | grep -q '^[1-9]' || event=cycles
section event && echo "$event"
section megahertz && sed -n '/^cpu MHz/{s/.*: //p;q}' /proc/cpuinfo
section nic
# shellcheck disable=SC2016 # The inner shell expands these.
"$perf" record -q -N -B -C "$cpus" -e "$event" -F 997 -g -o samples -- \
    sh -c 'grep -E "^ *$0:" /proc/net/dev; sleep 2; grep -E "^ *$0:" /proc/net/dev' "$nic" || exit
section stacks
"$perf" script -i samples --no-inline -F period,ip,sym 2>/dev/null | awk '
    function close_sample() { if (weight) sum[chain] += weight; chain = ""; weight = 0 }
    /^\t/ { chain = chain " " $2; next }
    { close_sample(); weight = $1 + 0 }
    END { close_sample(); for (chain in sum) printf "%.0f%s\n", sum[chain], chain }'
