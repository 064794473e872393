# shellcheck shell=sh
# Follows call-chains.sh. Samples call chains on CPUS for two seconds, and prints each with its weight, and the device's counts around them.
perf=$1 cpus=$2 device=$3 prelude=$4
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
trap 'trap "" TERM; exit' TERM
cd "$folder" || exit
event=$(event_to_sample)
section event && echo "$event"
section megahertz && sed -n '/^cpu MHz/{s/.*: //p;q}' /proc/cpuinfo
section nic
# shellcheck disable=SC2016 # The inner shell expands these.
"$perf" record -q -N -B -C "$cpus" -e "$event" -F 997 -g -o samples -- \
    sh -c "$prelude"'device_counts "$0"; sleep 2; device_counts "$0"' "$device" || exit
section stacks
weigh_call_chains samples
