#!/bin/sh
# Runs as a job, and stops the others once the controller's shell has ended, or has had no command
# for SILENCE seconds while they ran. The shell sleeps between commands, so its wakings count them.
# It also stops a job whose output would fill the disk, which the journal needs.
state=$1 silence=$2 stop=$3 shell=$IOMMU_LAB_SHELL
small_kib=$((16 << 10)) most_kib=$((768 << 10))
# A job may have taken real-time priority 1.
chrt --reset-on-fork --fifo --pid 2 $$ 2>/dev/null

is_connected() {
    { while read -r key count && [ "$key" != voluntary_ctxt_switches: ]; do :; done <"/proc/$shell/status"; } 2>/dev/null &&
        read -r stat <"/proc/$shell/stat" && [ "${stat#*) Z }" = "$stat" ]
}
others() {
    names=
    for job in "$state"/jobs/*; do
        if [ "${job##*/}" != watcher ] && is_job "$job"; then names="$names ${job##*/}"; fi
    done
}
# Prints the jobs that have more than so many KiB in one file of output.
with_output_past() {
    find "$state/jobs" -mindepth 2 -maxdepth 2 \( -name out -o -name err -o -name samples \) -size "+$1k" -printf '%h\n' 2>/dev/null
}
stop_floods() {
    [ -n "$(with_output_past "$small_kib")" ] || return 0
    allowed_kib=$(($(stat -f -c '%a * %S' "$state") / 1024))
    [ "$allowed_kib" -le "$most_kib" ] || allowed_kib=$most_kib
    [ "$allowed_kib" -ge "$small_kib" ] || allowed_kib=$small_kib
    with_output_past "$allowed_kib" | while read -r job; do
        if is_job "$job" && read -r pid started <"$job/pid" && is_still "$pid" "$started"; then
            # The job's shell outlasts SIGTERM, and records the status.
            signal=TERM
            [ ! -e "$job/flooded" ] || signal=KILL
            true >"$job/flooded"
            kill "-$signal" "-$pid"
        fi
    done
}

quiet=0 seen=
while is_connected; do
    others
    if [ "$count" != "$seen" ] || [ -z "$names" ]; then quiet=0 seen=$count; fi
    if [ $((quiet += 2)) -gt "$silence" ]; then kill -KILL "$shell" && break; fi
    [ -z "$names" ] || stop_floods
    sleep 2
done
others
# shellcheck disable=SC2086 # Split into names on purpose.
[ -z "$names" ] || sh -c "$stop" iommu-lab "$state" 0 $names >/dev/null
