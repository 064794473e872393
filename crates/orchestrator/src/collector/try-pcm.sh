#!/bin/sh
# Runs LAUNCH with the other arguments, then puts back the KNOB that pcm-iio changes.
knob=$1 launch=$2
shift 2
old=$(cat "$knob" 2>/dev/null)
trap '[ "$(cat "$knob" 2>/dev/null)" = "$old" ] || echo "$old" >"$knob"' EXIT
trap exit TERM
sh -c "$launch" pcm-iio "$@"
