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
    /// Empty where the driver lists none.
    pub steps_khz: Vec<u32>,
}

#[derive(Debug, Clone, Default)]
pub struct Tunables {
    /// Those with a CPU online.
    pub cores: Vec<FrequencyDomain>,
    pub uncore: Vec<FrequencyDomain>,
    pub smt_control: String,
    /// No core has two threads online.
    smt_is_idle: bool,
    pub congestion: String,
    pub congestions: Vec<String>,
    /// The CPUs of each NUMA node.
    pub nodes: BTreeMap<u32, Vec<u32>>,
    pub nic_node: Option<u32>,
    /// The counts of reserved and free hugepages, by their files.
    pub hugepages: BTreeMap<String, u64>,
    /// Its network is a namespace apart from the machine's first.
    pub has_own_network: bool,
    /// For a trial's raw files.
    pub raw: String,
}

impl FrequencyDomain {
    pub fn highest_khz(&self) -> u32 {
        *self.steps_khz.iter().max().unwrap_or(self.range_khz.end())
    }
}

impl Tunables {
    /// `None` for a host without a switch. The switch stays on when siblings are taken offline by hand.
    pub fn smt_in_force(&self) -> Option<bool> {
        match self.smt_control.as_str() {
            "on" => Some(!self.smt_is_idle),
            "off" => Some(false),
            _ => None,
        }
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
            nic_node: sections.get("numa_node").parse().ok(),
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

/// From lines of `FOLDER/FILE:CONTENT`.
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
