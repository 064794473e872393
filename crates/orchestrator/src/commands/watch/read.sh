# shellcheck shell=sh
# Prints the CPU time of our shell so far, and then the clock, the CPUs' times and the counts of these devices. This
# runs each second, so it starts a single program.
read -r stat <"/proc/$IOMMU_LAB_SHELL/stat" && section shell && echo "$stat"
section counts
for device; do
    shift
    case $device in /*) set -- "$@" "$device/stat" ;; *) set -- "$@" -e "^ *$device:" ;; esac
done
exec grep -sH -e '^ *[0-9]' -e '^cpu ' /proc/uptime /proc/stat /proc/net/dev "$@"
