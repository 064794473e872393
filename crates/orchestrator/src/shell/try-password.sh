#!/bin/sh
# Gives sudo the password on standard input, and succeeds if that gives a root shell. At a wrong one sudo
# asks again, and pam_faillock would count the end of its input as a second failure. So the input is held
# open, and sudo is ended when it asks again.
prompt='iommu-lab: password' success='iommu-lab: root'
watch_sudo() {
    exec 3>/proc/self/fd/4
    read -r pid
    asked=0 status=1
    while IFS= read -r line; do
        case $line in
        *"$prompt")
            [ $((asked += 1)) -gt 1 ] || continue
            kill -KILL "$pid" 2>/dev/null
            exec 3>&-
            ;;
        *"$success") exec 3>&- && status=0 ;;
        *) printf '%s\n' "$line" >&2 ;;
        esac
    done
    return "$status"
}
exec 4<&0
# shellcheck disable=SC2016 # The inner shell expands these.
LC_ALL=C sh -c 'echo $$; exec sudo -S -k -p "$1" sh -c "echo $2"' sudo "$prompt
" "$success" 2>&1 4<&- | watch_sudo
