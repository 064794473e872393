#!/bin/sh
section() { printf '\n@@ %s\n' "$1"; }
# Prints a process's start time and the boot id, which no later process shares. Fails once it has ended.
identity() {
    read -r stat 2>/dev/null <"/proc/$1/stat" || return 1
    read -r boot </proc/sys/kernel/random/boot_id
    # shellcheck disable=SC2086 # Split into fields on purpose.
    set -- ${stat##*) }
    [ "$1" != Z ] && echo "${20} $boot"
}
