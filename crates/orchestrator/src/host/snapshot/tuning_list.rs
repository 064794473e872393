//! Which of a host's own settings are set again after a boot. docs/safety.md has the same list.

/// How the names begin of the sysctls that count as tuning.
const SYSCTLS: [&str; 28] = [
    "net/core/",
    "net/ipv4/tcp_",
    "net/ipv4/udp_",
    "net/ipv4/ipfrag_",
    "net/ipv4/ip_local_",
    "net/ipv4/ip_early_demux",
    "net/ipv4/neigh/default/gc_thresh",
    "net/ipv6/neigh/default/gc_thresh",
    "net/ipv6/ip6frag_",
    "net/netfilter/nf_conntrack_",
    "net/nf_conntrack_max",
    "vm/",
    "kernel/sched_",
    "kernel/numa_balancing",
    "kernel/timer_migration",
    "kernel/nmi_watchdog",
    "kernel/soft_watchdog",
    "kernel/watchdog",
    "kernel/perf_event_paranoid",
    "kernel/kptr_restrict",
    "kernel/randomize_va_space",
    "kernel/shm",
    "kernel/pid_max",
    "kernel/threads-max",
    "fs/file-max",
    "fs/nr_open",
    "fs/aio-max-nr",
    "fs/pipe-",
];
/// Among those, the ones that some kernels only let rise.
const ONE_WAY: [&str; 1] = ["vm/memfd_noexec"];

/// How kernel parameters begin, and a part of the name of each setting that they decide.
const DECIDED_AT_BOOT: [(&[&str], &[&str]); 9] = [
    (&["transparent_hugepage"], &["/transparent_hugepage/"]),
    (&["hugepages", "default_hugepagesz", "hugetlb"], &["_hugepages", "/hugetlb_"]),
    (&["nosmt", "mitigations", "l1tf", "mds", "maxcpus", "nr_cpus"], &["/smt/", "/online"]),
    (&["numa_balancing"], &["/numa_balancing"]),
    (&["nmi_watchdog", "nowatchdog", "nosoftlockup", "nohz_full", "watchdog"], &["watchdog"]),
    (&["intel_pstate", "amd_pstate", "cpufreq."], &["/cpufreq/", "_pstate/"]),
    (&["idle", "intel_idle.", "processor.", "cpuidle."], &["/cpuidle/"]),
    (&["norandmaps"], &["/randomize_va_space"]),
    (&["mem=", "numa=", "thash_entries"], &["_kbytes", "_mem", "/tcp_max_", "_hugepages"]),
];

/// `knob` is one that `read-host.sh` lists. Outside /proc/sys it lists only tuning. The list has nothing
/// that reaches the SSH interface, as `ip_forward` and all under `conf/` do.
pub fn is_tuning(knob: &str) -> bool {
    match knob.strip_prefix("/proc/sys/") {
        Some(sysctl) => SYSCTLS.iter().any(|start| sysctl.starts_with(start)) && !ONE_WAY.contains(&sysctl),
        None => true,
    }
}

/// Whether a kernel parameter decides this setting, so that setting it again would undo the parameter.
pub fn decides(parameter: &str, knob: &str) -> bool {
    let name = parameter.split('=').next().unwrap_or_default();
    if let Some(sysctl) = name.strip_prefix("sysctl").filter(|rest| rest.starts_with(['.', '/'])) {
        let sysctl = sysctl.replace('.', "/");
        // The pool of hugepages is read through sysfs.
        return knob == format!("/proc/sys{sysctl}")
            || (sysctl == "/vm/nr_hugepages" && knob.ends_with("/nr_hugepages"));
    }
    // A module's settings have its name: those of `ipv6.autoconf=0` are under /ipv6/.
    let module = name.split_once('.').map_or(name, |(module, _)| module);
    if name.contains('.')
        && module != "net"
        && ["/", "_"].iter().any(|end| knob.contains(&format!("/{module}{end}")))
    {
        return true;
    }
    DECIDED_AT_BOOT.iter().any(|(parameters, settings)| {
        parameters.iter().any(|start| parameter.starts_with(start))
            && settings.iter().any(|part| knob.contains(part))
    })
}
