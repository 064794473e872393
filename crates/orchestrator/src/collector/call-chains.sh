# shellcheck shell=sh
# Functions for sampling call chains with the perf that `perf` names.

# Prints the cycle counter's event, or the clock's on a host that has no such counter.
event_to_sample() {
    if "${perf:?}" stat -x, -e cycles true 2>&1 | grep -q '^[1-9]'; then echo cycles; else echo cpu-clock; fi
}
# Reads a recording, and prints each call chain once with its weight.
weigh_call_chains() {
    "$perf" script -i "$1" --no-inline -F period,ip,sym 2>/dev/null | awk '
        function close_sample() { if (weight) sum[chain] += weight; chain = ""; weight = 0 }
        /^\t/ { chain = chain " " $2; next }
        { close_sample(); weight = $1 + 0 }
        END { close_sample(); for (chain in sum) printf "%.0f%s\n", sum[chain], chain }'
}
