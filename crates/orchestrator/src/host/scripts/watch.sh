#!/bin/sh
# Runs as a job, and stops the others once the controller's shell has ended, or has had no command
# for SILENCE seconds while they ran. The shell sleeps between commands, so its wakings count them.
state=$1 silence=$2 stop=$3 shell=$IOMMU_LAB_SHELL
is_there() {
    { while read -r key count && [ "$key" != voluntary_ctxt_switches: ]; do :; done <"/proc/$shell/status"; } 2>/dev/null &&
        read -r stat <"/proc/$shell/stat" && [ "${stat#*) Z }" = "$stat" ]
}
others() {
    names=
    for job in "$state"/jobs/*; do
        [ "${job##*/}" = watcher ] || names="$names ${job##*/}"
    done
}

quiet=0 seen=
while is_there; do
    others
    if [ "$count" != "$seen" ] || [ -z "$names" ]; then quiet=0 seen=$count; fi
    if [ $((quiet += 2)) -gt "$silence" ]; then kill -KILL "$shell" && break; fi
    sleep 2
done
others
# shellcheck disable=SC2086 # Split into names on purpose.
[ -z "$names" ] || sh -c "$stop" iommu-lab "$state" 0 $names >/dev/null
