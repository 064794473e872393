//! The programs that hosts need, and their packages.

use std::collections::HashSet;

use iommu_lab_types::{Role, column};

use crate::config::{Experiment, Extra};
use crate::host::{BootChoice, CounterChoice, Host, Machine};
use crate::workload::{self, Load, Tool};

/// The tools that every run needs.
pub const BASICS: [Tool; 7] = [
    Tool::named("ethtool"),
    Tool { program: "ip", apt: "iproute2", dnf: "iproute" },
    Tool { program: "ss", apt: "iproute2", dnf: "iproute" },
    Tool { program: "ping", apt: "iputils-ping", dnf: "iputils" },
    Tool { program: "flock", apt: "util-linux", dnf: "util-linux" },
    Tool { program: "setsid", apt: "util-linux", dnf: "util-linux" },
    Tool { program: "taskset", apt: "util-linux", dnf: "util-linux" },
];
const NFT: Tool = Tool { program: "nft", apt: "nftables", dnf: "nftables" };
const KEXEC: Tool = Tool { program: "kexec", apt: "kexec-tools", dnf: "kexec-tools" };
pub const PCM: Tool = Tool { program: "pcm-iio", apt: "pcm", dnf: "pcm" };
const PERF: Tool = Tool { program: "perf", apt: "linux-perf", dnf: "perf" };

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    /// A run goes on without it.
    Useful,
}

/// Returns the names of the programs that a host's `PATH` is searched for.
pub fn programs() -> impl Iterator<Item = &'static str> {
    BASICS.into_iter().chain(workload::all_tools()).chain([KEXEC, NFT]).map(|tool| tool.program)
}

/// Returns the tools that a host needs for an experiment, or for the usual ones if none is given.
pub fn needed(host: &Host, experiment: Option<&Experiment>) -> Vec<(Tool, Need)> {
    let mut tools = BASICS.map(|tool| (tool, Need::Required)).to_vec();
    match experiment {
        Some(experiment) => {
            // A point with an unknown workload never runs, and so needs nothing.
            let points = experiment.points();
            let loads = points.iter().filter_map(|point| Load::from_point(point).ok());
            let loads: Vec<Load> = loads.filter(|load| load.needs(host.role())).collect();
            if loads.is_empty() {
                return Vec::new();
            }
            tools.extend(tools_for_loads(&loads, host.role()).into_iter().map(|tool| (tool, Need::Required)));
        }
        None => {
            tools.extend([(workload::DEFAULT_TOOL, Need::Required), (workload::SPARE_TOOL, Need::Useful)])
        }
    }
    if host.config.boot == BootChoice::Kexec {
        tools.push((KEXEC, Need::Required));
    }
    if host.role() == Role::Dut {
        tools.extend(tools_for_counters(host, experiment).into_iter().map(|tool| (tool, Need::Useful)));
    }
    tools
}

fn tools_for_loads(loads: &[Load], role: Role) -> Vec<Tool> {
    let used: HashSet<Tool> = loads.iter().flat_map(|load| load.tools(role)).collect();
    let mut tools: Vec<Tool> = workload::all_tools().filter(|tool| used.contains(tool)).collect();
    let drops = role.key(column::INDUCED_DROP_PCT);
    if loads.iter().any(|load| load.point.contains_key(&drops)) {
        tools.push(NFT);
    }
    tools
}

fn tools_for_counters(dut: &Host, experiment: Option<&Experiment>) -> Vec<Tool> {
    let config = &dut.config;
    let machine = &dut.machine;
    let mut tools = match config.counters {
        CounterChoice::PcmIio => vec![PCM],
        CounterChoice::Perf => vec![PERF],
        CounterChoice::Auto if machine.device().is_software() => vec![],
        CounterChoice::Auto if machine.intel_model.is_some() && !machine.is_guest => vec![PCM, PERF],
        CounterChoice::Auto => vec![PERF],
        CounterChoice::None => vec![],
    };
    let is_profiled = experiment.is_some_and(|experiment| experiment.collect.contains(&Extra::Cycles));
    if is_profiled && !tools.contains(&PERF) {
        tools.push(PERF);
    }
    // No package would put a tool at a path that the testbed file names.
    tools.retain(|tool| tool.program == if *tool == PCM { &config.pcm_iio } else { &config.perf });
    tools
}

/// A distribution's package manager.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
pub enum Manager {
    #[strum(serialize = "apt-get")]
    Apt,
    #[strum(serialize = "dnf")]
    Dnf,
}

impl Manager {
    /// Returns a machine's manager. Each family can have the other's installed too, so its own is looked for first.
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
