#!/bin/sh
# Takes pairs of a program and its option for a version or for help, and runs each. Prints its exit status,
# and then the beginning of what it wrote.
while [ $# -gt 1 ]; do
    output=$(timeout -k 1 20 "$1" "$2" 2>&1 </dev/null)
    status=$?
    section "$1" && printf '%s\n%.2000s\n' "$status" "$output"
    shift 2
done
