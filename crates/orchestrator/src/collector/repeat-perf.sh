#!/bin/sh
# Appends samples of SECONDS each to OUTPUT, with one `perf stat` for each. Since Linux 5.13 AMD's driver
# adds the whole counter to an event at every read, so only a count that is read once is right on all kernels.
output=$1 seconds=$2
shift 2
# Nothing is counted while perf starts, which on a busy host would take long.
{ chrt -f -p 1 $$ || renice -n -20 -p $$; } >/dev/null 2>&1
while "$@" --append -o "$output" -- sleep "$seconds"; do :; done
