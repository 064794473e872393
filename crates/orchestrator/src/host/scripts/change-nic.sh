#!/bin/sh
# Runs each step, then waits up to 15 s for the link: a reading taken before it is back may not last.
nic=$1
shift
for step; do eval "$step" >/dev/null; done
tries=300
lacks_carrier() { ip -o link show dev "$nic" | grep -v LOWER_UP | grep -q '[<,]UP[,>]'; }
while lacks_carrier && [ $((tries -= 1)) -gt 0 ]; do sleep 0.05; done
exit 0
