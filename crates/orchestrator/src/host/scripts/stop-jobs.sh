#!/bin/sh
# Ends the named jobs and prints what they wrote, or ends all. Each first gets PATIENCE steps of 20 ms to
# end by itself; with `none` they are only signalled, and a later call does the rest.
# Only a process that is still the one we started is signalled, and only a job's folder is removed.
is_plain_folder "$1/jobs" && cd "$1/jobs" || exit 0
patience=$2
shift 2
is_wanted=true
[ $# -gt 0 ] || { is_wanted=false && set -- *; }
for job; do
    shift
    if is_job "./$job"; then set -- "$@" "$job"; fi
done
# A job may have taken real-time priority 1.
chrt --reset-on-fork --fifo --pid 2 $$ 2>/dev/null

is_running() {
    read -r pid started 2>/dev/null <"$1/pid" && is_still "$pid" "$started"
}
await() {
    steps=$1
    shift
    for job; do
        while is_running "$job" && [ $((steps -= 1)) -ge 0 ]; do
            flock -w 0.02 8 8<"$job/alive"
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
# Prints a file or, of one that is past so many bytes, a notice and the whole lines within that many of its end.
print_end() {
    [ -s "$1" ] || return 0
    size=$(wc -c <"$1")
    if [ "$size" -gt "$2" ]; then
        echo "[iommu-lab kept only the end of $size bytes]"
        tail -c "$2" "$1" | tail -n +2
    else
        cat "$1"
    fi
}

[ "$patience" = none ] || await "$patience" "$@"
for job; do
    # A second signal would cut iperf's report short.
    [ ! -e "$job/ending" ] || continue
    read -r status 2>/dev/null <"$job/status" || status=
    printf %s "$status" 2>/dev/null >"$job/ending"
    read -r first <"$job/signal" || first=TERM
    signal "$first" "$job"
done
[ "$patience" != none ] || exit 0
await 250 "$@"
signal KILL "$@"
await 250 "$@"
for job; do
    if $is_wanted; then
        read -r limit 2>/dev/null <"$job/limit" && is_number "$limit" || limit=0
        # A tool that reports every second has more to say in a longer trial.
        section "$job.out" && print_end "$job/out" $(((8 << 20) + limit * 2048))
        section "$job.err" && print_end "$job/err" $((1 << 20))
        [ ! -e "$job/flooded" ] || printf '\n%s\n' 'iommu-lab stopped it, since its output was filling the disk; make it print less'
        # Samples are found by their line, so they come whole. The watcher bounds them.
        for file in samples ending; do
            section "$job.$file"
            [ ! -s "$job/$file" ] || cat "$job/$file"
        done
    fi
    rm -rf "./$job"
done
section end
