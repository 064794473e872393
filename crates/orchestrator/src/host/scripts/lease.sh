#!/bin/sh
# Takes or renews the lock, and prints nothing. If another holds it, prints the seconds left, whether
# that one is still connected, and who it is. Prints `busy` while an earlier shell finishes a command.
# A lock that expires by the host's clock outlives reboots and lost connections, and no dead controller.
state=$1 holder=$2 seconds=$3 displace=$4
set -e
[ -d "$state" ] || mkdir -p "$state"
exec 9<"$state"
flock 9
now=$(date +%s)
if [ -f "$state/lock" ] && { read -r expiry && read -r other && { read -r shell started || :; }; } <"$state/lock"; then
    presence=unknown
    if [ -n "$shell" ]; then
        presence=gone
        if is_still "$shell" "$started"; then presence=connected; fi
    fi
    if [ "$other" != "$holder" ] && [ "$other" != "$displace" ] && [ "$expiry" -gt "$now" ]; then
        printf '%s %s %s\n' $((expiry - now)) "$presence" "$other"
        exit 0
    fi
    # The shell of a lost connection may be halfway through a change, and lingers if the loss was silent.
    if [ "$presence" = connected ] && [ "$shell" != "$IOMMU_LAB_SHELL" ]; then
        [ -z "$(cat "/proc/$shell/task/$shell/children" 2>/dev/null)" ] || exec echo busy
        kill -KILL "$shell" 2>/dev/null || :
    fi
fi
identify "$IOMMU_LAB_SHELL" || :
# shellcheck disable=SC2154 # From the prelude.
printf '%s\n' $((now + seconds)) "$holder" "$IOMMU_LAB_SHELL $identity" >"$state/lock"
