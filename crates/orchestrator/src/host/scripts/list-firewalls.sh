# shellcheck shell=sh
# Follows service-kinds.sh. Prints what can keep a connection from coming in by the given NIC. Changes nothing.
nic=$1
exec 2>/dev/null
if is_running firewalld; then
    zone=$(get_zone "$nic")
    default_zone=$(busctl call org.fedoraproject.FirewallD1 /org/fedoraproject/FirewallD1 org.fedoraproject.FirewallD1 getDefaultZone | cut -d'"' -f2)
    [ "$zone" != none ] || zone=$default_zone
    section zone && echo "$zone"
    section default_zone && echo "$default_zone"
    section zone_settings && firewalld getZoneSettings2 s "$zone"
    section services && firewalld getServices s "$zone"
    section active_zones && firewalld getActiveZones
fi
# Asking either tool would load its modules, so each is asked only if they are loaded or built in.
if [ -d /sys/module/nf_tables ] || ! modinfo -n nf_tables | grep -q '^/'; then has_nftables=true; fi
own_tables='firewalld|iommu_lab.*'
if grep -qx filter /proc/net/ip_tables_names || { [ "$has_nftables" ] && iptables --version | grep -q nf_tables; }; then
    rules=$(iptables --wait -S INPUT) && own_chain='ip filter INPUT'
    section iptables && echo "$rules" | grep -vx -e '-P INPUT ACCEPT' -e '#.*'
fi
section chains && [ "$has_nftables" ] && nft list chains | awk -v own="^($own_tables)\$" '
    $1 == "table" { family = $2; table = $3 }
    $1 == "chain" { chain = $2 }
    /type filter hook input/ && family ~ /^(ip|inet)$/ && table !~ own { print family, table, chain }' |
    while read -r chain; do
        # shellcheck disable=SC2086 # These are three words.
        [ "$chain" != "${own_chain:-}" ] && nft list chain $chain | grep -qwE 'drop|reject|jump|goto' && echo "$chain"
    done
exit 0
