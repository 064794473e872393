#!/bin/sh
# Reboots, through the firmware or into the kernel that kexec has loaded.
through=$1 overrules_inhibitors=$2
sync
if [ -d /run/systemd/system ]; then
    if [ "$overrules_inhibitors" = true ]; then set -- -i; else set --; fi
    [ "$through" = kexec ] && exec systemctl "$@" kexec
    # Newer releases would otherwise take a loaded kernel, or a soft reboot.
    SYSTEMCTL_SKIP_AUTO_KEXEC=1 SYSTEMCTL_SKIP_AUTO_SOFT_REBOOT=1 exec systemctl "$@" reboot
fi
[ "$through" = kexec ] || exec reboot
# kexec closes no connection, so this command answers first.
setsid sh -c 'sleep 1; sync; mount -o remount,ro /; kexec -e || mount -o remount,rw /' </dev/null >/dev/null 2>&1 &
