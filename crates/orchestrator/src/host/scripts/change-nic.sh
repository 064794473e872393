#!/bin/sh
# Runs each step, then waits up to 15 s for the link: a reading taken before it is back may not last.
nic=$1
shift
# A driver often logs its reason for a refusal, and returns only a number. Reading the log takes time, so it
# is read only around a second attempt at a step that has failed.
explain() {
    before=$(dmesg | tail -n 1)
    eval "$1"
    device=$(readlink "/sys/class/net/$nic/device")
    dmesg | before=$before awk 'is_new; $0 == ENVIRON["before"] { is_new = 1 }' |
        grep -wF -e "$nic" -e "$(basename "${device:-$nic}")" | sed 's/^\[[^]]*\] */the driver logged: /' | tail -n 2 >&3
} 3>&2 >/dev/null 2>&1
for step; do eval "$step" >/dev/null || explain "$step"; done
tries=300
# What is on stderr passes for the cause of a refusal, and `ip` also complains there of any stale network namespace.
lacks_carrier() { ip -o link show dev "$nic" 2>/dev/null | grep -v LOWER_UP | grep -q '[<,]UP[,>]'; }
while lacks_carrier && [ $((tries -= 1)) -gt 0 ]; do sleep 0.05; done
exit 0
