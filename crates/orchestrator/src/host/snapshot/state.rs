//! One reading of a host's tuning, or of what depends on its NIC.

use indexmap::IndexMap;
use iommu_lab_counters::ethtool::{self, pairs};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::entry::{Entry, Kind};
use super::{ip, qdisc, steering};
use crate::host::Knob;
use crate::host::knob::UNKNOWN_FORCED_SPEED;
use crate::shell::Sections;

/// Options of `ethtool -C` beyond those in `NicSettings`.
const FURTHER_MODERATION: [&str; 5] =
    ["rx-usecs-irq", "rx-frames-irq", "tx-usecs-irq", "tx-frames-irq", "rx-usecs-high"];

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// The value of each `Knob` by its text form, in the order in which they are set.
    pub knobs: IndexMap<String, String>,
    pub entries: Vec<Entry>,
}

impl State {
    /// Reads the output of `read-host.sh`. `root_port` is the configuration space that it was given.
    pub fn of_host(output: &str, root_port: &str) -> Self {
        let sections = Sections::of(output);
        let mut knobs = files(sections.raw("knobs"));
        if !sections.get("ddio").is_empty() {
            knobs.insert(Knob::Ddio(root_port.into()).to_string(), sections.get("ddio").into());
        }
        let other = |name: String, value: &str| Entry::new(Kind::Other, "", name, value);
        let rules = sections.get("rules").lines().map(|rule| rule.split_whitespace().join(" ")).unique();
        let mounts = sections.get("hugetlbfs").lines().filter_map(|mount| mount.split(' ').nth(1));
        let mut entries = rules.map(|rule| other(format!("routing rule {rule}"), "")).collect_vec();
        entries.extend(mounts.map(|folder| other(format!("hugetlbfs at {folder}"), "")));
        if let Some(checksum) = sections.words("firewall").next() {
            entries.push(other("the firewall's checksum".into(), checksum));
        }
        Self { knobs, entries }
    }

    /// Reads the output of `read-nic.sh`.
    pub fn of_nic(output: &str, nic: &str) -> Self {
        let sections = Sections::of(output);
        let mut knobs = files(sections.raw("knobs"));
        // A forced speed cannot be read while the link is down.
        let modes = sections.get("link_modes");
        if modes.contains(' ') && modes != UNKNOWN_FORCED_SPEED {
            knobs.insert(Knob::Link(nic.into()).to_string(), modes.into());
        }

        let mut entries = Vec::new();
        for device in sections.words("devices") {
            let section = |name: &str| sections.raw(&format!("{name}:{device}"));
            let addresses = ip::addresses(device, section("addresses"));
            let is_managed = addresses.iter().any(|address| address.value.contains("noprefixroute"));
            entries.extend(ip::link(device, nic, section("link")));
            entries.extend(addresses);
            entries.extend(ip::routes(Kind::Route4, device, section("routes4"), is_managed));
            entries.extend(ip::routes(Kind::Route6, device, section("routes6"), is_managed));
            entries.extend(ip::neighbours(device, section("neighbours")));
        }
        entries.extend(qdisc::qdiscs(nic, sections.raw("qdiscs")));
        entries.extend(further_moderation(nic, sections.raw("moderation")));
        entries.extend(steering::rss(nic, sections.raw("rss")));
        for flow in ["tcp4", "udp4", "tcp6", "udp6"] {
            entries.extend(steering::hash_fields(nic, flow, sections.raw(&format!("hash:{flow}"))));
        }
        entries.extend(steering::flow_rules(nic, sections.raw("flow_rules")));

        let fec = pairs(sections.raw("fec")).find(|(name, _)| name.contains("Configured"));
        let others = [
            ("FEC", fec.map_or("", |(_, modes)| modes)),
            ("number of tc filters", sections.get("filters")),
            ("number of virtual functions", sections.get("virtual_functions")),
        ];
        let others = others.into_iter().filter(|(_, value)| !["", "0"].contains(value));
        entries.extend(others.map(|(name, value)| Entry::new(Kind::Other, nic, name, value)));
        Self { knobs, entries }
    }

    /// Returns each name with its value. Files that differ only in the number of a CPU or a queue, and all have
    /// the same value, are one line with a `*`.
    pub fn values(&self) -> Vec<(String, String)> {
        let mut groups: IndexMap<String, Vec<(&String, &String)>> = IndexMap::new();
        for (name, value) in &self.knobs {
            groups.entry(name.split('/').map(without_number).join("/")).or_default().push((name, value));
        }
        let mut values = Vec::new();
        for (pattern, files) in groups {
            match files.iter().map(|(_, value)| *value).all_equal_value() {
                Ok(value) if files.len() > 1 => values.push((pattern, value.clone())),
                _ => values.extend(files.into_iter().map(|(name, value)| (name.clone(), value.clone()))),
            }
        }
        values.extend(self.entries.iter().map(|entry| (entry.to_string(), entry.value.clone())));
        values
    }

    /// Returns this state as it reads under a kernel that has another name for the NIC.
    pub fn renamed(&self, old: &str, new: &str) -> Self {
        let rename = |text: &str, separator: &str| {
            text.split(separator).map(|word| if word == old { new } else { word }).join(separator)
        };
        let knobs = self.knobs.iter().map(|(name, value)| (rename(&rename(name, "/"), " "), value.clone()));
        let entries = self.entries.iter().map(|entry| Entry {
            device: rename(&entry.device, " "),
            key: rename(&entry.key, " "),
            ..entry.clone()
        });
        Self { knobs: knobs.collect(), entries: entries.collect() }
    }
}

fn without_number(folder: &str) -> String {
    let stem = folder.trim_end_matches(|c: char| c.is_ascii_digit());
    let is_numbered = stem != folder && ["cpu", "policy", "rx-", "tx-"].contains(&stem);
    if is_numbered { format!("{stem}*") } else { folder.to_owned() }
}

/// Reads lines of `PATH:CONTENT`. A file that lists its choices, as `always [madvise] never`, takes just one.
fn files(listing: &str) -> IndexMap<String, String> {
    let file = |line: &str| {
        let (path, content) = line.split_once(':').filter(|(path, _)| path.starts_with('/'))?;
        let chosen = content.split_once('[').and_then(|(_, rest)| rest.split_once(']'));
        let content = chosen.map_or(content, |(choice, _)| choice);
        Some((path.to_owned(), content.split_whitespace().join(" ")))
    };
    listing.lines().filter_map(file).collect()
}

fn further_moderation(nic: &str, text: &str) -> Vec<Entry> {
    ethtool::pairs(text)
        .filter(|(name, figure)| FURTHER_MODERATION.contains(name) && figure.parse::<u32>().is_ok())
        .map(|(name, figure)| Entry::new(Kind::Moderation, nic, name, figure))
        .collect()
}
