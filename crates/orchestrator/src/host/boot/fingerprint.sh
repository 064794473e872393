#!/bin/sh
# Prints a checksum of a kernel's image and of its module for the NIC.
release=$1 image=$2 driver=$3
exec 2>/dev/null
# A boot loader's path starts at whichever partition holds it.
for file in "$image" "/boot$image" "/boot/${image##*/}"; do
    if [ -f "$file" ]; then
        module=$(modinfo -k "$release" -n "$driver")
        [ -f "$module" ] || module=/dev/null
        cat "$file" "$module" | sha256sum | cut -c1-16
        break
    fi
done
exit 0
