# shellcheck shell=sh
# Follows knob-kinds.sh. The kinds of knob that belong to a host's network manager and to its firewall.
# shellcheck disable=SC2086 # Targets are split into words on purpose.

# A network namespace can reach the machine's services, which know other interfaces by the same names.
is_running() {
    [ -d /run/systemd/system ] && [ "$(readlink /proc/1/ns/net)" = "$(readlink /proc/self/ns/net)" ] &&
        systemctl --quiet is-active "$1"
}

network_manager_has() {
    is_running NetworkManager && nmcli -g GENERAL.STATE device show "$1" | grep -qv '^10 '
}
networkd_has() {
    is_running systemd-networkd &&
        grep -qE '^ADMIN_STATE=(configur|failed)' "/run/systemd/netif/links/$(cat "/sys/class/net/$1/ifindex")"
}
networkd_lacks() { ! networkd_has "$1"; }
get_manager() {
    [ -e "/sys/class/net/$1" ] || return
    managers=
    ! network_manager_has "$1" || managers=NetworkManager
    ! networkd_has "$1" || managers="${managers:+$managers and }systemd-networkd"
    echo "${managers:-none}"
}
# Both ways last only until a reboot, and touch no profile.
put_manager() {
    case $2 in
    *NetworkManager*) nmcli device set "$1" managed yes ;;
    *) ! network_manager_has "$1" || nmcli device set "$1" managed no ;;
    esac
    # The first file in the order of their names that matches a link is the only one used for it.
    file=/run/systemd/network/00-iommu-lab-$1.network
    case $2 in
    *systemd-networkd*) rm -f "$file" && networkctl reload && await networkd_has "$1" ;;
    *) if networkd_has "$1"; then
        mkdir -p "${file%/*}"
        printf '[Match]\nName=%s\n[Link]\nUnmanaged=yes\n' "$1" >"$file"
        networkctl reload && await networkd_lacks "$1"
    fi ;;
    esac
    # A manager answers before it has finished with the addresses and the firewall's zone.
    sleep 1
}

# The UUID of NetworkManager's profile that is active on a NIC. One that only mirrors settings made by hand does not count.
get_profile() {
    is_running NetworkManager || return
    nmcli -g DEVICE,STATE,CON-UUID device | sed -n "s/^$1:connected://p" | grep . || echo none
}
put_profile() { nmcli --wait 60 connection up uuid "$2" ifname "$1"; }

# firewall-cmd takes half a second to start, and this a few milliseconds.
firewalld() {
    busctl --timeout=60 --auto-start=no call org.fedoraproject.FirewallD1 /org/fedoraproject/FirewallD1 \
        org.fedoraproject.FirewallD1.zone "$@"
}
get_zone() {
    is_running firewalld && [ -e "/sys/class/net/$1" ] && zone=$(firewalld getZoneOfInterface s "$1") || return
    zone=${zone#*\"}
    zone=${zone%\"}
    echo "${zone:-none}"
}
put_zone() {
    if [ "$2" = none ]; then firewalld removeInterface ss '' "$1"; else firewalld changeZoneOfInterface ss "$2" "$1"; fi
}

# The rest open our ports to the peer. Each target ends in `NIC PEER FIRST-LAST`, and reads as `open`, `closed` or `partly`.
openness() {
    case $1 in 0) echo closed ;; "$2") echo open ;; *) echo partly ;; esac
}

# Its priority tells a rule of ours from any of the user's, and puts it before their denials.
rich_rule() {
    printf 'rule priority="-30001" family="ipv4" source address="%s" ' "$2"
    case $1 in
    icmp) echo 'protocol value="icmp" accept' ;;
    *) echo "port port=\"$3\" protocol=\"$1\" accept" ;;
    esac
}
# A rich rule holds for every NIC of its zone, so a table of ours keeps the peer's address off the others.
has_guard() { nft list table ip iommu_lab_guard >/dev/null 2>&1; }
get_firewalld() {
    set -- $1
    count=0
    for protocol in icmp tcp udp; do
        ! firewalld queryRichRule ss "$1" "$(rich_rule $protocol "$3" "$4")" | grep -q true || count=$((count + 1))
    done
    ! has_guard || count=$((count + 1))
    openness $count 4
}
put_firewalld() {
    set -- "$2" $1
    [ "$1" != open ] || has_guard || nft -f - <<END || return
table ip iommu_lab_guard {
    chain guard {
        type filter hook input priority -10;
        iifname != "$3" ip saddr $4 meta l4proto { tcp, udp } th dport $5 drop
    }
}
END
    for protocol in icmp tcp udp; do
        rule=$(rich_rule $protocol "$4" "$5")
        case $1:$(firewalld queryRichRule ss "$2" "$rule") in
        open:*false) firewalld addRichRule ssi "$2" "$rule" 0 ;;
        closed:*true) firewalld removeRichRule ss "$2" "$rule" ;;
        esac
    done
    [ "$1" != closed ] || ! has_guard || nft delete table ip iommu_lab_guard
}

# Takes the action, the protocol, and the target's words.
iptables_rule() {
    ports=
    [ "$2" = icmp ] || ports="--dport $(echo "$5" | tr - :)"
    iptables --wait "$1" INPUT -i "$3" -s "$4" -p "$2" $ports -m comment --comment iommu-lab -j ACCEPT
}
get_iptables() {
    count=0
    for protocol in icmp tcp udp; do
        ! iptables_rule --check $protocol $1 || count=$((count + 1))
    done
    openness $count 3
}
put_iptables() {
    for protocol in icmp tcp udp; do
        if iptables_rule --check $protocol $1 2>/dev/null; then
            [ "$2" != closed ] || iptables_rule --delete $protocol $1
        else
            [ "$2" != open ] || iptables_rule --insert $protocol $1
        fi
    done
}

# The target begins with the chain's family, table and name. A packet must pass every chain, so a table of our own would not do.
get_nftables() {
    set -- $1
    rules=$(nft list chain "$1" "$2" "$3") || return
    openness "$(echo "$rules" | grep -F "iifname \"$4\" ip saddr $5 " | grep -cF 'comment "iommu-lab"')" 2
}
put_nftables() {
    set -- "$2" $1
    ours="iifname \"$5\" ip saddr $6 "
    {
        nft --handle list chain "$2" "$3" "$4" | grep -F "$ours" | sed -n "s/.*comment \"iommu-lab\" # handle /delete rule $2 $3 $4 handle /p"
        [ "$1" != open ] || for match in 'meta l4proto icmp' "meta l4proto { tcp, udp } th dport $7"; do
            echo "insert rule $2 $3 $4 $ours$match accept comment \"iommu-lab\""
        done
    } | nft -f -
}
