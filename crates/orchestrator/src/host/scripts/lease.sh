#!/bin/sh
# Takes or renews the lock. If another holds it, prints the seconds left and the holder instead.
# A lock that expires by the host's clock outlives reboots and lost connections, and no dead controller.
state=$1 holder=$2 seconds=$3 displace=$4
set -e
mkdir -p "$state"
exec 9<"$state"
flock 9
now=$(date +%s)
if [ -f "$state/lock" ] && { read -r expiry && read -r other; } <"$state/lock"; then
    if [ "$other" != "$holder" ] && [ "$other" != "$displace" ] && [ "$expiry" -gt "$now" ]; then
        printf '%s\n%s\n' $((expiry - now)) "$other"
        exit 0
    fi
fi
printf '%s\n%s\n' $((now + seconds)) "$holder" >"$state/lock"
