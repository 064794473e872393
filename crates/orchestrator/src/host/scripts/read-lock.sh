#!/bin/sh
# Prints who holds the lock of a state folder, if that one is connected. Changes nothing.
# shellcheck disable=SC2154 # From state-dir.sh.
if read_lock "$1" && ! has_lapsed && [ "$presence" = connected ]; then
    printf '%s\n' "$holder"
fi
