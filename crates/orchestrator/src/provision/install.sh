#!/bin/sh
# Installs one package. Its output goes to a file, so that a lost connection cannot break it off.
manager=$1 package=$2
log=$(mktemp) || exit
trap 'rm -f "$log"' EXIT
export DEBIAN_FRONTEND=noninteractive NEEDRESTART_MODE=l
apt() { apt-get -q -y -o DPkg::Lock::Timeout=300 "$@"; }
install() {
    if [ "$manager" = dnf ]; then
        dnf -y --setopt=install_weak_deps=False install "$package"
        return
    fi
    # Otherwise every reboot of the host could skip its boot loader.
    [ "$package" != kexec-tools ] || echo 'kexec-tools kexec-tools/load_kexec boolean false' | debconf-set-selections
    set -- install --no-install-recommends --no-remove "$package"
    # apt's lists are fetched only if they are missing or out of date.
    apt "$@" || { apt update; apt "$@"; } || return
    # Debian starts these servers at once and at each boot. A run starts its own.
    case $package in memcached | netperf | nginx | redis-server)
        systemctl disable "$package"
        systemctl stop "$package"
        return 0
        ;;
    esac
}
install >"$log" 2>&1 && exit
tail -n 6 "$log" >&2
exit 1
