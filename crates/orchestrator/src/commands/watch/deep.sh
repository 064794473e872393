# shellcheck shell=sh
# Follows call-chains.sh, in a mount namespace of its own. Samples all CPUs for SECONDS, and meanwhile counts the
# IOMMU's maps and unmaps. perf prints those counts as its errors.
perf=$1 seconds=$2
command -v "$perf" >/dev/null || { echo "$perf is not installed" >&2 && exit 127; }
# What perf mounts, and the files that it makes for a moment, then go with this process.
mount -t tracefs none /sys/kernel/tracing 2>/dev/null
mount -t tmpfs none /tmp
event=$(event_to_sample)
section event && echo "$event"
set -- "$perf" record -q -N -B -a -e "$event" -F 997 -g -o -
[ ! -d /sys/kernel/tracing/events/iommu ] || set -- "$perf" stat -a -x';' -e iommu:map,iommu:unmap,duration_time -- "$@"
# shellcheck disable=SC2016 # The inner shell expands these.
read_around='for moment in before after; do
        printf "\n%s %s\n" "$IOMMU_LAB_SECTION" $moment
        grep -sH -e "^ *[0-9]" -e "^cpu " -e "^ *[^ ]*:" /proc/uptime /proc/stat /proc/net/dev /sys/block/*/stat
        [ $moment = after ] || sleep "$0"
    done >&4'
exec 4>&1
stacks=$("$@" -- sh -c "$read_around" "$seconds" | weigh_call_chains -)
section stacks && printf '%s\n' "$stacks"
