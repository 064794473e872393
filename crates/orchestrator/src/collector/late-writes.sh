#!/bin/sh
# Has the device in FOLDER write late, once for each further argument, which is "SLOT DELAY_US".
file=$1/late_write
shift
for wish; do
    # The kernel refuses an attempt in which the device wrote before the unmap was done.
    for margin in 0 500 1000 2000 4000 8000; do
        if echo "${wish% *} $((${wish#* } + margin))" 2>/dev/null >"$file"; then
            cat "$file"
            break
        fi
    done
done
