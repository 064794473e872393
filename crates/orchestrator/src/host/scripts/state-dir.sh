#!/bin/sh
# Tells what iommu-lab made in a state folder from what it did not. The scripts that work there begin with this.
# shellcheck disable=SC2034,SC2154 # Variables come from the prelude, and go to those scripts.

# One of these empty files is there for as long as anything else of ours is. It says who made the folder.
we_made_it=.iommu-lab-made-this-folder we_found_it=.iommu-lab-uses-this-folder

is_there() { [ -e "$1" ] || [ -L "$1" ]; }
is_plain_file() { [ -f "$1" ] && [ ! -L "$1" ]; }
is_plain_folder() { [ -d "$1" ] && [ ! -L "$1" ]; }
is_number() { case $1 in '' | *[!0-9]*) return 1 ;; esac; }

# Whether a folder is one that start-jobs.sh made.
is_job() {
    is_plain_folder "$1" && [ -f "$1/alive" ] && [ ! -s "$1/alive" ] && [ -f "$1/pid" ] && [ -f "$1/signal" ] || return 1
    read -r stop_signal <"$1/signal" || :
    case $stop_signal in TERM | INT | '') ;; *) return 1 ;; esac
}

is_journal() { is_plain_file "$1" && grep -q '"format_version"' "$1" && grep -q '"nic_settings"' "$1"; }

# Reads the lock of a state folder, and fails if there is none of ours. Its lines are: when it lapses by
# the clock; `holder`; that one's shell on this host; and when it lapses by the uptime, which never steps.
read_lock() {
    expiry='' holder='' shell='' started='' uptime_expiry=''
    is_plain_file "$1/lock" || return 1
    { read -r expiry && read -r holder && read -r shell started && read -r uptime_expiry; } <"$1/lock" || :
    case $holder in '{"who":'*) is_number "$expiry" ;; *) return 1 ;; esac
}

# After read_lock, sets `presence` to whether the holder is `connected` or `gone`, `left` to the seconds
# until the lock lapses, and succeeds if it has. A step of the clock alone never makes it lapse.
has_lapsed() {
    IFS=. read -r uptime _ </proc/uptime
    presence=gone
    if is_still "$shell" "$started"; then presence=connected; fi
    read -r boot </proc/sys/kernel/random/boot_id
    if is_number "$uptime_expiry" && [ "${started#* }" = "$boot" ]; then
        left=$((uptime_expiry - uptime))
        [ "$left" -le 0 ]
    else
        # Only the clock reaches across a reboot, and it is least sure just after one.
        left=$((expiry - $(date +%s)))
        [ "$left" -le 0 ] && [ "$presence" = gone ] && [ "$uptime" -gt 600 ]
    fi
}

# Whether a run has used this state folder, and has not cleared it.
is_claimed() {
    [ -e "$1/$we_made_it" ] || [ -e "$1/$we_found_it" ] || read_lock "$1" || is_journal "$1/journal.json" ||
        is_job "$1/jobs/watcher"
}

# Sets `foreign` to something in a state folder that has one of our names and is not ours. Fails if there is none.
find_foreign() {
    if is_claimed "$1"; then
        foreign=$1/lock
        # A crash or a full disk can leave our own lock blank.
        if is_there "$foreign" && ! read_lock "$1" && ! { is_plain_file "$foreign" && [ -z "$expiry$holder" ]; }; then
            return 0
        fi
        foreign=$1/jobs
        is_there "$foreign" && ! is_plain_folder "$foreign"
        return
    fi
    for foreign in "$1/lock" "$1/jobs" "$1/journal.json" "$1/journal.json.part"; do
        if is_there "$foreign"; then return 0; fi
    done
    return 1
}
