# shellcheck shell=sh
# Follows knob-kinds.sh. Takes `read` or `write`, then pairs of a knob and a value, and prints what each
# reads as. One change can block another, as a lower limit does an upper, so writing takes several passes.
access=$1
shift
on_knob() {
    case $2 in
    '') return 1 ;;
    /*) "$1_file" "$2" "$3" ;;
    *) "$1_$(echo "${2%% *}" | tr - _)" "${2#* }" "$3" ;;
    esac
}
# Fails if it had anything to change.
write_all() {
    status=0
    while [ $# -gt 0 ]; do
        if now=$(on_knob get "$1" 2>/dev/null) && [ "$now" != "$2" ]; then
            (on_knob put "$1" "$2") >/dev/null
            status=1
        fi
        shift 2
    done
    return "$status"
}

passes=3 errors=
while [ "$access" = write ] && [ $((passes -= 1)) -ge 0 ] && ! errors=$(write_all "$@" 2>&1); do
    # cpufreq applies a limit a moment after it is written, and announces nothing.
    case $* in *cpufreq*) sleep 0.02 ;; esac
done
index=0
while [ $# -gt 0 ]; do
    section "$index"
    if now=$(on_knob get "$1" 2>/dev/null); then printf '=%s\n' "$now"; fi
    index=$((index + 1))
    shift 2
done
section errors && printf '%s\n' "$errors"
