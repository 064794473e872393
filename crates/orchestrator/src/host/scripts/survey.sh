# shellcheck shell=sh
# Follows device/describe.sh. Describes the host and the NIC's place in it. Changes nothing.
nic=$1 pci=$2 sys=$3 is_expected=$4 pcm_iio=$5 perf=$6
shift 6
programs=$*
# A bare host may lack ip.
has_nic() { [ -e "/sys/class/net/$nic/ifindex" ] || ip link show dev "$nic" >/dev/null 2>&1; }

# After a boot the NIC can appear late, or under another kernel's name for it.
tries=0
while [ "$is_expected" = true ] && ! has_nic && [ $((tries += 1)) -le 150 ]; do
    set -- "$sys/bus/pci/devices/$pci"/net/*
    if [ $# = 1 ] && [ -e "$1" ] && [ "$tries" -gt 25 ]; then nic=${1##*/}; else sleep 0.2; fi
done
device=$sys/class/net/$nic/device

# A bond, bridge or VLAN carries traffic through the NICs below it.
with_lower() {
    echo "$1"
    for lower in "/sys/class/net/$1"/lower_*; do
        [ ! -e "$lower" ] || with_lower "${lower##*/lower_}"
    done
}
ssh_nics() {
    # shellcheck disable=SC2086 # Its fields are the client's address and port, then the server's.
    set -- $SSH_CONNECTION
    [ $# = 4 ] || return 0
    {
        ip -o route get "${1%%\%*}" | sed -n 's/.* dev \([^ ]*\).*/\1/p'
        ip -o address show to "${3%%\%*}" | cut -d' ' -f2
    } | while read -r name; do with_lower "$name"; done
}

exec 2>/dev/null
section boot_id && cat /proc/sys/kernel/random/boot_id
section hostname && uname -n
section kernel && uname -r
section kernel_build && uname -v
section architecture && uname -m
section cmdline && cat /proc/cmdline
section os && sed -n 's/^PRETTY_NAME=//p' /etc/os-release
section distributions && sed -nE 's/^ID(_LIKE)?=//p' /etc/os-release | tr -d "\"'"
section memory && grep MemTotal /proc/meminfo
section bios && cat /sys/class/dmi/id/bios_version
section cpuinfo && sed '/^$/q' /proc/cpuinfo
section online && cat /sys/devices/system/cpu/online
section siblings && cat /sys/devices/system/cpu/cpu[0-9]*/topology/thread_siblings_list
section isolated && cat "$sys/devices/system/cpu/isolated"
# taskset leaves out, without a word, the CPUs that our cgroup's cpuset forbids.
section allowed && taskset -c "$(cat /sys/devices/system/cpu/online)" sed -n 's/^Cpus_allowed_list://p' /proc/self/status
section highest_apic_id && sed -n 's/^apicid[[:space:]]*: //p' /proc/cpuinfo | sort -n | tail -n 1
section vendor && cat /sys/class/dmi/id/sys_vendor
# Some releases of systemd take Amazon's bare-metal instances for guests.
section hypervisor && ! grep -q '\.metal' /sys/class/dmi/id/product_name && { systemd-detect-virt --vm || cat /sys/hypervisor/type; }
section kernel_images && echo /boot/vmlinu[xz]-*
section nics && sed -n 's/^ *\([^:]*\):.*/\1/p' /proc/net/dev
section nic && has_nic && echo "$nic"
section driver && { ethtool -i "$nic" || readlink "$device/driver" | sed 's,.*/,driver: ,'; }
describe_pci_device "$sys" "$device"
section mac && ethtool -P "$nic"
section node_cpus && grep -H . "$sys"/devices/system/node/node*/cpulist
section hugepages && grep -H . "$sys"/kernel/mm/hugepages/*/[nf]r*_hugepages "$sys"/devices/system/node/node*/hugepages/*/[nf]r*_hugepages
cpu=$sys/devices/system/cpu
section smt && cat "$cpu/smt/control"
section smt_active && cat "$cpu/smt/active"
section cpufreq && for file in cpuinfo_min_freq cpuinfo_max_freq scaling_driver scaling_available_frequencies \
    scaling_governor scaling_min_freq scaling_max_freq; do
    grep -H . "$cpu"/cpufreq/policy*/"$file"
done
section uncore && grep -H . "$cpu"/intel_uncore_frequency/package_*/*m??_freq_khz
section congestion && cat /proc/sys/net/ipv4/tcp_congestion_control
section congestions && cat /proc/sys/net/ipv4/tcp_available_congestion_control
# Only the machine's first network namespace has this setting.
section own_network && [ -d /proc/sys/net/core ] && [ ! -e /proc/sys/net/core/netdev_max_backlog ] && echo yes
# A network namespace can see the machine's systemd, which is not its own.
section systemd && [ -d /run/systemd/system ] && [ "$(readlink /proc/1/ns/net)" = "$(readlink /proc/self/ns/net)" ] && echo yes
# If connections are tracked at all, ours is.
section tracked_connections && cat /proc/sys/net/netfilter/nf_conntrack_count
section tuned && [ -d "/proc/$(cat /run/tuned/tuned.pid || echo none)" ] && cat /etc/tuned/active_profile
section vulnerabilities && (cd "$cpu/vulnerabilities" && grep -H . -- *)
section page_size && getconf PAGESIZE
section iommu_capabilities && grep -H . "$sys"/class/iommu/*/*-iommu/*cap
section scalable_by_default && cat "/boot/config-$(uname -r)" "/lib/modules/$(uname -r)/config" | grep -m1 INTEL_IOMMU_SCALABLE_MODE_DEFAULT_ON
section iommu_units && ls "$sys/class/iommu"
section acpi_tables && ls "$sys/firmware/acpi/tables"
section strict_log && dmesg | grep -E -e 'Booting Linux on|Linux version|Memory Encryption Features active' \
    -e 'DMA domain TLB invalidation policy|Disable batched IOTLB flush|IO/TLB flush on unmap enabled|batching (disallowed|is disabled)' \
    -e 'strict mode due to virtualization|reg_base_addr|V2 page table enabled|arm-smmu-v3.*features|Falling back to IOMMU_DOMAIN_DMA'
# A kernel with this option calls lazy groups DMA-FQ.
section flush_queue_configs && grep -l IOMMU_DEFAULT_DMA_ /boot/config-* /lib/modules/*/config
section bounce_slots && cat "$sys/kernel/debug/swiotlb/io_tlb_used"
section ports_below && for name in $(with_lower "$nic" | sed 1d); do
    [ ! -e "$sys/class/net/$name/device" ] || echo "$name"
done
ssh_nics=$(ssh_nics)
section ssh_nics && echo "$ssh_nics"
section ssh_devices && for name in $ssh_nics; do readlink -e "$sys/class/net/$name/device"; done
section tools && for tool in apt-get dnf $programs; do
    command -v "$tool" >/dev/null && echo "$tool"
done
command -v "$pcm_iio" >/dev/null && echo pcm-iio
# Ubuntu has a perf that only says which package is missing.
command -v "$perf" >/dev/null && ! grep -qsI 'linux-tools' "$(command -v "$perf")" || "$perf" --version >/dev/null && echo perf
section ethtool && ethtool --version
section iperf && command -v iperf >/dev/null && iperf -v 2>&1
section iperf3 && iperf3 -v
exit 0
