#!/bin/sh
# Prints what only `doctor` asks of a host. Changes nothing.
state=$1 sys=$2
exec 2>/dev/null
section account && echo "${SUDO_USER:-}"
section lockdown && cat "$sys/kernel/security/lockdown"
section nodes && cat "$sys/devices/system/node/online"
section nodes_with_memory && cat "$sys/devices/system/node/has_memory"
section nodes_with_cpus && cat "$sys/devices/system/node/has_cpu"
section journal && ls "$state/journal.json"
# shellcheck disable=SC2154 # From state-dir.sh, which comes first.
{
    section foreign && find_foreign "$state" && echo "$foreign"
    section holder && read_lock "$state" && ! has_lapsed && echo "$holder"
    section connected && [ "$presence" = connected ] && echo yes
}
until [ -d "$state" ] || [ -z "$state" ]; do state=${state%/*}; done
section state_disk && df -PkT "$state/" | sed 1d
exit 0
