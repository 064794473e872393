#!/bin/sh
# Gives up the lock, if it is still ours, and removes whatever else we made and no longer need.
# shellcheck disable=SC2154 # From state-dir.sh.
state=$1 we=$2
[ -d "$state" ] || exit 0
exec 9<"$state"
flock 9
read_lock "$state" && [ "$holder" = "$we" ] || exit 0
rm -f "$state/lock" "$state/journal.json.part"
rmdir "$state/jobs" 2>/dev/null
if [ -e "$state/journal.json" ] || is_job "$state/jobs/watcher"; then exit 0; fi
if [ -e "$state/$we_found_it" ]; then
    rm -f "$state/$we_found_it" "$state/$we_made_it"
else
    rm -f "$state/$we_made_it"
    rmdir "$state" 2>/dev/null
fi
exit 0
