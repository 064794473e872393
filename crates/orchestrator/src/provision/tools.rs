//! The programs that hosts need, and their packages.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{Role, column};
use itertools::Itertools;

use crate::config::{Experiment, Extra};
use crate::host::{BootChoice, CounterChoice, Host, Machine, scripts};
use crate::shell::{Command, Sections};
use crate::workload::{self, Load, Tool};

/// The tools that every run needs. A disk needs only the first `DISK_BASICS` of them.
const BASICS: [Tool; 7] = [
    of_util_linux("flock"),
    of_util_linux("setsid"),
    of_util_linux("taskset"),
    Tool::named("ip").packaged_as("iproute2", "iproute").known_by("-V", "iproute2"),
    Tool::named("ss").packaged_as("iproute2", "iproute").known_by("-V", "iproute2"),
    Tool::named("ethtool"),
    Tool::named("ping").packaged_as("iputils-ping", "iputils").known_by("-V", "iputils"),
];
const DISK_BASICS: usize = 4;
/// Where this program is, opening our ports takes `nft`.
const FIREWALLD: &str = "firewalld";
const NFT: Tool = Tool::named("nft").packaged_as("nftables", "nftables");
const KEXEC: Tool = Tool::named("kexec").packaged_as("kexec-tools", "kexec-tools");
pub const PCM: Tool = Tool::named("pcm-iio").packaged_as("pcm", "pcm");
const PERF: Tool = Tool::named("perf").packaged_as("linux-perf", "perf");
/// The shell's exit statuses from here on mean that a program could not be started, or was killed.
const FIRST_STATUS_OF_NO_START: u32 = 124;

/// busybox has programs of the same names, which lack options that we use.
const fn of_util_linux(program: &'static str) -> Tool {
    Tool::named(program).packaged_as("util-linux", "util-linux").known_by("--version", "util-linux")
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    Required,
    /// A run goes on without it.
    Useful,
}

/// Returns the names of the programs that a host's `PATH` is searched for.
pub fn programs() -> impl Iterator<Item = &'static str> {
    BASICS
        .into_iter()
        .chain(workload::all_tools())
        .chain([KEXEC, NFT])
        .flat_map(Tool::names)
        .chain([FIREWALLD])
}

/// Returns the tools that every run on this host's device needs.
pub fn basics(host: &Host) -> &'static [Tool] {
    if host.config.tests_a_disk() { &BASICS[..DISK_BASICS] } else { &BASICS }
}

/// Returns the tools that a host needs for an experiment, or for the usual ones if none is given.
pub fn needed(host: &Host, experiment: Option<&Experiment>) -> Vec<(Tool, Need)> {
    let mut tools = basics(host).iter().map(|tool| (*tool, Need::Required)).collect_vec();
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
        None if host.config.tests_a_disk() => tools.push((workload::DISK_TOOL, Need::Required)),
        None => {
            tools.extend([(workload::DEFAULT_TOOL, Need::Required), (workload::SPARE_TOOL, Need::Useful)]);
            tools.extend(host.config.disk.iter().map(|_| (workload::DISK_TOOL, Need::Useful)));
        }
    }
    if host.config.boot == BootChoice::Kexec {
        tools.push((KEXEC, Need::Required));
    }
    if host.config.open_firewall && host.machine.tools.contains(FIREWALLD) {
        tools.push((NFT, Need::Required));
    }
    if host.role() == Role::Dut {
        tools.extend(tools_for_counters(host, experiment).into_iter().map(|tool| (tool, Need::Useful)));
    }
    tools
}

/// Runs each of these tools that is installed. Returns those that cannot start or are another program of
/// the same name, each with a message that ends in its cure. The counters' tools are tried by their collectors.
pub async fn faulty(host: &mut Host, tools: impl IntoIterator<Item = Tool>) -> Result<Vec<(Tool, String)>> {
    let tools = tools.into_iter().unique().filter(|tool| ![PCM, PERF].contains(tool));
    let installed = tools.filter_map(|tool| Some((tool, tool.name_on(&host.machine)?))).collect_vec();
    let command = Command::new("try the tools", scripts::TRY_TOOLS)
        .args(installed.iter().flat_map(|(tool, name)| [*name, tool.trial_option]))
        .limit(Duration::from_secs(120));
    let output = host.run(command).await?;
    let answers = Sections::of(&output);
    let fault = |(tool, name): (Tool, &str)| {
        let mut lines = answers.get(name).lines();
        let status: u32 = lines.next()?.parse().ok()?;
        let has_sign = lines.clone().any(|line| line.to_lowercase().contains(tool.sign));
        let said = lines.next().unwrap_or("nothing");
        let problem = match (status, has_sign) {
            (FIRST_STATUS_OF_NO_START.., _) => "cannot start",
            (_, false) => "is another program of that name, or broken",
            (_, true) => return None,
        };
        let package = Manager::of(&host.machine)
            .map_or(tool.apt.into(), |manager| manager.package(tool, &host.machine));
        Some((
            tool,
            format!(
                "the {}'s {name} {problem}: `{name} {}` prints `{said}`; reinstall the package {package}, and see which file `sudo which -a {name}` finds first",
                host.role(),
                tool.trial_option
            ),
        ))
    };
    Ok(installed.into_iter().filter_map(fault).collect())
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
