#!/bin/sh
# Takes or renews the lock, and prints nothing. If another holds it, prints the seconds left, whether
# that one is still connected, and who it is. Prints `busy` while an earlier shell finishes a command,
# and `foreign PATH` if something that is not ours is in the way.
# shellcheck disable=SC2154 # From the prelude and state-dir.sh.
state=$1 we=$2 seconds=$3 displace=$4
set -e
if [ ! -d "$state" ]; then
    mkdir -p "$state"
    true >"$state/$we_made_it"
fi
exec 9<"$state"
flock 9
if find_foreign "$state"; then
    printf 'foreign %s\n' "$foreign"
    exit 0
fi
is_claimed "$state" || true >"$state/$we_found_it"
if read_lock "$state"; then
    if ! has_lapsed && [ "$holder" != "$we" ] && [ "$holder" != "$displace" ]; then
        printf '%s %s %s\n' "$left" "$presence" "$holder"
        exit 0
    fi
    # The shell of a lost connection may be halfway through a change, and lingers if the loss was silent.
    if [ "$presence" = connected ] && [ "$shell" != "$IOMMU_LAB_SHELL" ]; then
        [ -z "$(cat "/proc/$shell/task/$shell/children" 2>/dev/null)" ] || exec echo busy
        kill -KILL "$shell" 2>/dev/null || :
    fi
fi
identify "$IOMMU_LAB_SHELL" || :
IFS=. read -r uptime _ </proc/uptime
printf '%s\n' $(($(date +%s) + seconds)) "$we" "$IOMMU_LAB_SHELL $identity" $((uptime + seconds)) >"$state/lock"
