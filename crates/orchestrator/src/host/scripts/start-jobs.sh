#!/bin/sh
# Starts jobs, each given as a name, a command and the signal that stops it, in process groups of their own.
# A job ends by itself at the limit, should even its watcher fail.
# shellcheck disable=SC2154 # From the prelude.
jobs=$1/jobs limit=$2
shift 2
# Each flow is an open file, and a login's usual limit is 1024.
# shellcheck disable=SC3045 # Every sh that Linux has takes these options.
ulimit -n "$(ulimit -H -n)" 2>/dev/null
# A job may take real-time priority 1, so its `timeout` runs above that. The job itself inherits nothing.
above='chrt --reset-on-fork --fifo 2'
$above true 2>/dev/null || above=
unset IOMMU_LAB_SECTION
set -e
[ -d "$jobs" ] || mkdir "$jobs"
while [ $# -gt 0 ]; do
    if is_job "$jobs/$1"; then rm -rf "${jobs:?}/$1"; fi
    # This fails if something that is not ours has the name.
    mkdir "$jobs/$1"
    cd "$jobs/$1"
    # Empty files mark the folder as a job's even on a full disk.
    true >pid
    true >signal
    # The job holds this lock while it lasts, so that its end can be waited for.
    exec 8>alive
    flock 8
    # shellcheck disable=SC2016 # The job's own shell expands these.
    setsid sh -c 'trap : TERM; (eval "exec $3 timeout --foreground -k 5 $1 $2 2>err 8>&-"); echo $? >status; kill -KILL 0' \
        job "$limit" "$2" "$above" </dev/null >out 2>/dev/null &
    identify $! || :
    echo "$! $identity" >pid
    echo "$3" >signal
    echo "$limit" >limit
    shift 3
done
