#!/bin/sh
# Ends the named jobs, or all, and prints what they wrote. Each first gets PATIENCE steps of 20 ms to
# end by itself; with `none` they are only signalled, and a later call does the rest.
# Only a process that is still the one we started is signalled.
cd "$1/jobs" 2>/dev/null || exit 0
patience=$2
shift 2
[ $# -gt 0 ] || set -- *

is_running() {
    read -r pid started 2>/dev/null <"$1/pid" && is_still "$pid" "$started"
}
await() {
    steps=$1
    shift
    for job; do
        while is_running "$job" && [ $((steps -= 1)) -ge 0 ]; do
            # A job of an earlier release has no lock.
            flock -E 0 -w 0.02 8 2>/dev/null 8<"$job/alive" || sleep 0.02
        done
    done
}
signal() {
    name=$1
    shift
    for job; do
        if is_running "$job"; then kill "-$name" "-$pid" 2>/dev/null || kill "-$name" "$pid"; fi
    done
}

[ "$patience" = none ] || await "$patience" "$@"
for job; do
    # A second signal would cut iperf's report short.
    if [ ! -d "$job" ] || [ -e "$job/ending" ]; then continue; fi
    read -r status 2>/dev/null <"$job/status" || status=
    printf %s "$status" 2>/dev/null >"$job/ending"
    read -r first 2>/dev/null <"$job/signal" || first=TERM
    signal "$first" "$job"
done
[ "$patience" != none ] || exit 0
await 250 "$@"
signal KILL "$@"
await 250 "$@"
for job; do
    [ -d "$job" ] || continue
    for file in out err samples ending; do
        section "$job.$file"
        [ ! -s "$job/$file" ] || cat "$job/$file"
    done
    rm -rf "./$job"
done
section end
