# shellcheck shell=sh
# Follows knob-kinds.sh. Prints the host's own tuning, and changes nothing.
sys=$1 is_whole_machine=$2 root_port=$3 nic=$4
shift 4
exec 2>/dev/null

# Left out are secrets, counters, orders rather than settings, and what follows the memory or the modules of a boot.
sysctls() {
    find "$@" \( -name conf -o -name neigh -o -name binfmt_misc -o -name sched_domain -o -name user \
        -o -name epoll -o -name inotify -o -name fanotify -o -name random -o -name tcp_fastopen_key \
        -o -name stat_refresh -o -name drop_caches -o -name 'nr_hugepages*' -o -name ns_last_pid \
        -o -name '*_next_id' -o -name cad_pid -o -name tainted -o -name panic -o -name '*_count' -a ! -name max_map_count \
        -o -name hostname -o -name domainname -o -name perf_event_max_sample_rate \
        -o -name netdev_rss_key -o -name tcp_allowed_congestion_control -o -name nf_log \) -prune \
        -o -type f -perm -600 -exec grep -H '' {} +
}

section knobs
if [ "$is_whole_machine" = true ]; then
    cpu=$sys/devices/system/cpu
    # Each of the first few decides which of the later files there are.
    grep -H '' "$cpu/smt/control" "$cpu"/cpu[0-9]*/online "$cpu/intel_pstate/status" "$cpu/amd_pstate/status" \
        "$cpu/intel_pstate/no_turbo" "$cpu"/intel_pstate/m??_perf_pct "$cpu/cpufreq/boost" \
        "$cpu"/cpufreq/policy*/scaling_governor "$cpu"/cpufreq/policy*/scaling_m??_freq \
        "$cpu"/cpufreq/policy*/energy_performance_preference "$cpu"/cpu[0-9]*/power/energy_perf_bias \
        "$cpu"/cpu[0-9]*/cpuidle/state*/disable "$cpu"/intel_uncore_frequency/package_*/m??_freq_khz \
        "$sys/kernel/mm/transparent_hugepage/enabled" "$sys/kernel/mm/transparent_hugepage/defrag" \
        "$sys/kernel/mm/ksm/run" "$sys/module/pcie_aspm/parameters/policy"
    grep -H '' "$sys"/devices/system/node/node*/hugepages/*/nr_hugepages ||
        grep -H '' "$sys"/kernel/mm/hugepages/*/nr_hugepages
    sysctls /proc/sys
else
    sysctls /proc/sys/net
fi
grep -H '' /proc/sys/net/ipv?/neigh/default/gc_thresh?
# The further arguments are the interfaces that carry SSH.
for name in all default "$@"; do
    grep -rH --exclude=stable_secret '' /proc/sys/net/ipv?/conf/"$name"
done
section ddio && [ -n "$root_port" ] && get_ddio "$root_port"

section rules && ip -4 rule && ip -6 rule
section hugetlbfs && grep ' hugetlbfs ' /proc/mounts
# Asking nft would load its module, unless that is built in. Left out are our own rules, and those that put the NIC
# in a zone: they come and go with a network manager's attempts to connect.
section firewall && { [ -d /sys/module/nf_tables ] || ! modinfo -n nf_tables | grep -q '^/'; } &&
    nft -s -t list ruleset | sed '/^table ip iommu_lab_guard /,/^}/d' |
    grep -vF -e "ifname \"$nic\"" -e ' 5201-5712 ' -e 'meta l4proto icmp accept' | cksum | grep -v ' 0$'
exit 0
