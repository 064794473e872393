#!/bin/sh
# Prints the units that systemd is still starting, in the first ten minutes of a boot. Changes nothing.
IFS=. read -r uptime _ </proc/uptime
[ "$uptime" -ge 600 ] || systemctl list-jobs --no-legend --plain --full 2>/dev/null | awk '$1 ~ /^[0-9]+$/ { print $2 }'
