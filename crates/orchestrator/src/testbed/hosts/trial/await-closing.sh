#!/bin/sh
# Waits up to ten seconds until the closed connections of a FILTER have sent all that they still held.
tries=200
while [ -n "$(ss -Htn state fin-wait-1 state closing "$1")" ] && [ $((tries -= 1)) -gt 0 ]; do
    sleep 0.05
done
