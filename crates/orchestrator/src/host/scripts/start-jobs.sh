#!/bin/sh
# Starts jobs, each given as a name, a command and the signal that stops it, in process groups of their own.
# A job ends by itself at the limit, should even its watcher fail.
jobs=$1/jobs limit=$2
shift 2
# Each flow is an open file, and a login's usual limit is 1024.
# shellcheck disable=SC3045 # Every sh that Linux has takes these options.
ulimit -n "$(ulimit -H -n)" 2>/dev/null
set -e
while [ $# -gt 0 ]; do
    [ ! -e "$jobs/$1" ] || rm -rf "${jobs:?}/$1"
    mkdir -p "$jobs/$1"
    cd "$jobs/$1"
    # The job holds this lock while it lasts, so that its end can be waited for.
    exec 8>alive
    flock 8
    # shellcheck disable=SC2016 # The job's own shell expands these.
    setsid sh -c 'trap : TERM; (eval "exec timeout --foreground -k 5 $1 $2 2>err 8>&-"); echo $? >status; kill -KILL 0' \
        job "$limit" "$2" </dev/null >out 2>/dev/null &
    identify $! || :
    # shellcheck disable=SC2154 # From the prelude.
    echo "$! $identity" >pid
    echo "$3" >signal
    shift 3
done
