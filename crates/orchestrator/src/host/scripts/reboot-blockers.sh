#!/bin/sh
# Prints the programs that hold any of the given lock files, and logind's inhibitors. Changes nothing.
exec 2>/dev/null
section lock_holders
for file; do
    inode=$(stat -Lc %i "$file") || continue
    # Taking the lock to test it could make a package manager fail, so the kernel's list is read instead.
    sed -nE "s/^[0-9]+: [A-Z]+ +[A-Z]+ +WRITE +([0-9]+) [0-9a-f:]+:$inode .*/\1/p" /proc/locks | while read -r pid; do
        # That list's device numbers are not stat's on btrfs, so the file is looked for among the open ones.
        if [ -n "$(find -L "/proc/$pid/fd" -maxdepth 1 -samefile "$file")" ]; then
            echo "$(cat "/proc/$pid/comm"), process $pid"
        fi
    done
done
section inhibitors && [ -d /run/systemd/system ] &&
    busctl --timeout=10 call org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager ListInhibitors
exit 0
