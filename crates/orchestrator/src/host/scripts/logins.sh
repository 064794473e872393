#!/bin/sh
# Prints our own account, and every account that is logged in. Changes nothing.
exec 2>/dev/null
section own && echo "${SUDO_USER:-$(id -un)}"
section accounts
who | cut -d' ' -f1
# A login without a terminal, such as an editor's, is in no utmp.
grep -ahoE '^sshd(-session)?: [^ @]+@(notty|pts)' /proc/[0-9]*/cmdline | sed 's/^.* //; s/@.*//'
exit 0
