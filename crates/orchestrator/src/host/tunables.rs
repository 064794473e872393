//! What a host offers for tuning, as far as one boot goes.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use indexmap::IndexMap;

use super::cpu_list;
use crate::shell::Sections;

/// CPUs, or an uncore, that share a frequency.
#[derive(Debug, Clone)]
pub struct FrequencyDomain {
    /// Its folder in sysfs.
    pub path: String,
    pub driver: String,
    pub range_khz: RangeInclusive<u32>,
    /// The frequencies that the driver lists, if it lists any.
    pub steps_khz: Vec<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Tunables {
    /// The frequency domains that have a CPU online.
    pub cores: Vec<FrequencyDomain>,
    pub uncore: Vec<FrequencyDomain>,
    /// The content of `smt/control` in sysfs, such as `on` or `notsupported`.
    pub smt_control: String,
    /// Whether no core has two threads online.
    smt_is_idle: bool,
    /// The default congestion control of TCP.
    pub congestion: String,
    /// The congestion controls that the kernel has loaded.
    pub congestions: Vec<String>,
    /// The CPUs of each NUMA node.
    pub nodes: BTreeMap<u32, Vec<u32>>,
    /// The counts of reserved and free hugepages, by their files.
    pub hugepages: BTreeMap<String, u64>,
    /// Whether the host is a network namespace, whose network settings reach no other part of its machine.
    pub has_own_network: bool,
    /// The sections on frequencies, SMT and congestion control, for a trial's raw files.
    pub raw: String,
}

impl FrequencyDomain {
    pub fn highest_khz(&self) -> u32 {
        *self.steps_khz.iter().max().unwrap_or(self.range_khz.end())
    }
}

impl Tunables {
    /// Returns the position of the kernel's SMT switch, or `None` for a host that has none to turn.
    pub fn smt_switch(&self) -> Option<bool> {
        match self.smt_control.as_str() {
            "on" => Some(true),
            "off" => Some(false),
            _ => None,
        }
    }

    /// Whether cores run two threads. The switch stays on when siblings are taken offline by hand.
    pub fn smt_in_force(&self) -> Option<bool> {
        self.smt_switch().map(|is_on| is_on && !self.smt_is_idle)
    }

    pub(super) fn parse(sections: &Sections<'_>) -> Self {
        let node = |line: &str| {
            let (path, cpus) = line.rsplit_once("/cpulist:")?;
            Some((path.rsplit_once("/node")?.1.parse().ok()?, cpu_list(cpus)))
        };
        let kept = ["cpufreq", "uncore", "smt", "congestion"];
        Self {
            cores: domains(sections.raw("cpufreq"), ["cpuinfo_min_freq", "cpuinfo_max_freq"]),
            uncore: domains(sections.raw("uncore"), ["initial_min_freq_khz", "initial_max_freq_khz"]),
            smt_control: sections.get("smt").into(),
            smt_is_idle: sections.get("smt_active") == "0",
            congestion: sections.get("congestion").into(),
            congestions: sections.words("congestions").map(String::from).collect(),
            nodes: sections.words("node_cpus").filter_map(node).collect(),
            hugepages: sections
                .words("hugepages")
                .filter_map(|line| line.rsplit_once(':'))
                .filter_map(|(file, count)| Some((file.into(), count.parse().ok()?)))
                .collect(),
            has_own_network: sections.get("own_network") == "yes",
            raw: kept.map(|name| format!("\n@@ {name}\n{}\n", sections.get(name))).concat(),
        }
    }
}

/// Reads lines of `FOLDER/FILE:CONTENT`. `lowest` and `highest` name the files that hold the limits.
fn domains(listing: &str, [lowest, highest]: [&str; 2]) -> Vec<FrequencyDomain> {
    let mut folders: IndexMap<&str, BTreeMap<&str, &str>> = IndexMap::new();
    for (path, content) in listing.lines().filter_map(|line| line.rsplit_once(':')) {
        let (folder, file) = path.rsplit_once('/').unwrap_or_default();
        folders.entry(folder).or_default().insert(file, content.trim());
    }
    let domain = |(path, files): (&str, BTreeMap<&str, &str>)| {
        let steps = files.get("scaling_available_frequencies").unwrap_or(&"").split_whitespace();
        Some(FrequencyDomain {
            path: path.into(),
            driver: (*files.get("scaling_driver").unwrap_or(&"intel_uncore_frequency")).into(),
            range_khz: files.get(lowest)?.parse().ok()?..=files.get(highest)?.parse().ok()?,
            steps_khz: steps.filter_map(|khz| khz.parse().ok()).collect(),
        })
    };
    folders.into_iter().filter_map(domain).collect()
}
