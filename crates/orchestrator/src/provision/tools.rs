//! The programs that hosts need, and their packages.

use std::collections::HashSet;

use iommu_lab_types::{Role, column};

use crate::config::{BootChoice, CounterChoice, Experiment, Extra};
use crate::host::{Host, Machine};
use crate::workload::Load;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tool {
    pub program: &'static str,
    apt: &'static str,
    dnf: &'static str,
}

const fn tool(program: &'static str, apt: &'static str, dnf: &'static str) -> Tool {
    Tool { program, apt, dnf }
}

/// What every run needs.
pub const BASICS: [Tool; 7] = [
    tool("ethtool", "ethtool", "ethtool"),
    tool("ip", "iproute2", "iproute"),
    tool("ss", "iproute2", "iproute"),
    tool("ping", "iputils-ping", "iputils"),
    tool("flock", "util-linux", "util-linux"),
    tool("setsid", "util-linux", "util-linux"),
    tool("taskset", "util-linux", "util-linux"),
];
/// The default workload's comes first, then the one that is useful to have beside it.
const WORKLOADS: [Tool; 13] = [
    tool("iperf", "iperf", "iperf"),
    tool("iperf3", "iperf3", "iperf3"),
    tool("memcached", "memcached", "memcached"),
    tool("memcaslap", "libmemcached-tools", "libmemcached-awesome-tools"),
    tool("redis-server", "redis-server", "redis"),
    tool("redis-benchmark", "redis-tools", "redis"),
    tool("nginx", "nginx", "nginx"),
    tool("wrk", "wrk", "wrk"),
    tool("sockperf", "sockperf", "sockperf"),
    tool("netperf", "netperf", "netperf"),
    tool("netserver", "netperf", "netperf"),
    tool("fio", "fio", "fio"),
    tool("dpdk-testpmd", "dpdk-dev", "dpdk"),
];
const NFT: Tool = tool("nft", "nftables", "nftables");
const KEXEC: Tool = tool("kexec", "kexec-tools", "kexec-tools");
pub const PCM: Tool = tool("pcm-iio", "pcm", "pcm");
const PERF: Tool = tool("perf", "linux-perf", "perf");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    /// A run goes on without it.
    Useful,
}

/// Those that a host is searched for by name.
pub fn programs() -> impl Iterator<Item = &'static str> {
    BASICS.into_iter().chain(WORKLOADS).chain([KEXEC, NFT]).map(|tool| tool.program)
}

/// Debian's package for a workload's program.
pub fn debian_package(program: &str) -> &str {
    WORKLOADS.iter().find(|tool| tool.program == program).map_or(program, |tool| tool.apt)
}

/// The tools that a host needs for an experiment, or for any.
pub fn needed(host: &Host, experiment: Option<&Experiment>) -> Vec<(Tool, Need)> {
    let (config, machine) = (&host.config, &host.machine);
    let mut tools = BASICS.map(|tool| (tool, Need::Required)).to_vec();
    let points = experiment.map(Experiment::points).unwrap_or_default();
    let programs: HashSet<&str> =
        points.iter().map(Load::of).flat_map(|load| load.workload().tools(&load, host.role())).collect();
    tools.extend(
        WORKLOADS
            .into_iter()
            .filter(|tool| programs.contains(tool.program))
            .map(|tool| (tool, Need::Required)),
    );
    if experiment.is_none() {
        tools.extend(WORKLOADS.into_iter().zip([Need::Required, Need::Useful]));
    }
    let drops = host.role().key(column::INDUCED_DROP_PCT);
    tools.extend(points.iter().any(|point| point.contains_key(&drops)).then_some((NFT, Need::Required)));
    tools.extend((config.boot == BootChoice::Kexec).then_some((KEXEC, Need::Required)));
    let mut counters = match config.counters {
        _ if host.role() == Role::Generator => vec![],
        CounterChoice::PcmIio => vec![PCM],
        CounterChoice::Perf => vec![PERF],
        CounterChoice::Auto if machine.nic_is_software() => vec![],
        CounterChoice::Auto if machine.intel_model.is_some() && !machine.is_guest => vec![PCM, PERF],
        CounterChoice::Auto => vec![PERF],
        CounterChoice::None => vec![],
    };
    let is_profiled = host.role() == Role::Dut
        && experiment.is_some_and(|experiment| experiment.collect.contains(&Extra::Cycles));
    counters.extend((is_profiled && !counters.contains(&PERF)).then_some(PERF));
    // No package would put a tool at a path that the testbed file names.
    let is_packaged = |tool: &Tool| tool.program == if *tool == PCM { &config.pcm_iio } else { &config.perf };
    tools.extend(counters.into_iter().filter(is_packaged).map(|tool| (tool, Need::Useful)));
    tools
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Manager {
    #[strum(serialize = "apt-get")]
    Apt,
    #[strum(serialize = "dnf")]
    Dnf,
}

impl Manager {
    /// Each family can have the other's manager installed, so its own is asked for first.
    pub fn of(machine: &Machine) -> Option<Self> {
        let is_debian = machine.distributions.iter().any(|name| name == "debian");
        let order = if is_debian { [Self::Apt, Self::Dnf] } else { [Self::Dnf, Self::Apt] };
        order.into_iter().find(|manager| machine.tools.contains(&manager.to_string()))
    }

    pub fn package(self, tool: Tool, machine: &Machine) -> String {
        match self {
            Self::Apt if tool == PERF && machine.distributions.iter().any(|name| name == "ubuntu") => {
                format!("linux-tools-{}", machine.kernel)
            }
            Self::Apt => tool.apt.into(),
            Self::Dnf => tool.dnf.into(),
        }
    }
}
