//! Tells from their facts whether two batches ran on the same testbed, on like ones, or on different hardware.

use std::collections::BTreeSet;

use iommu_lab_analysis::parameters_that_matter;
use iommu_lab_types::{Facts, Role, Source, column};
use itertools::{Itertools, chain};

use super::Manifest;
use crate::testbed::sim;

/// These say which machine it is, and where its device sits.
const PLACE: [&str; 6] =
    ["hostname", "nic", "nic_pci_address", "disk_pci_address", "disk_namespace", "nic_numa_node"];
/// These belong to one device alone.
const SERIALS: [&str; 2] = ["nic_mac", "disk_serial"];
/// Like machines often differ in these, which seldom matters.
const MINOR: [&str; 9] =
    ["bios", "firmware", "os", "memory", "ethtool", "iperf2", "iperf3", "boot_method", "disk_numa_node"];
/// A host has these only if they apply, so their absence says something too.
const FLAGS: [&str; 4] = ["virtual_machine", "swiotlb", "iommu_caching_mode", "disk_content"];

/// How the testbeds of two batches differ, apart from being other machines.
#[derive(Default)]
pub struct Differences {
    /// With any of these, their trials cannot be runs of one point.
    pub major: Vec<String>,
    pub minor: Vec<String>,
}

impl Differences {
    pub fn between(a: &Manifest, b: &Manifest) -> Self {
        let mut differences = Self::default();
        if a.source != b.source {
            differences.major.push(format!("one is {}, and the other {}", a.source, b.source));
            return differences;
        }
        if sim::is_other_revision(&a.hosts, &b.hosts) {
            differences
                .minor
                .push("they are two revisions of the simulator, and count as two testbeds".into());
            return differences;
        }
        let records_flags = !a.is_of_first_release() && !b.is_of_first_release();
        for (host, in_a) in &a.hosts {
            let Some(in_b) = b.hosts.get(host) else { continue };
            for name in chain!(in_a.keys(), in_b.keys()).unique().map(String::as_str) {
                if PLACE.contains(&name) || SERIALS.contains(&name) || name == sim::MACHINE {
                    continue;
                }
                let [of_a, of_b] = match [in_a, in_b].map(|facts| what_matters(a, host, facts, name)) {
                    [Some(of_a), Some(of_b)] => [of_a, of_b],
                    both if records_flags && FLAGS.contains(&name) => both.map(Option::unwrap_or_default),
                    _ => continue,
                };
                if !are_alike(name, &of_a, &of_b) {
                    let list =
                        if MINOR.contains(&name) { &mut differences.minor } else { &mut differences.major };
                    list.push(format!("the {host}'s {name} is `{of_a}` in one, and `{of_b}` in the other"));
                }
            }
        }
        differences
    }
}

/// Returns a fact without what the experiment sets anyway, and a command line without its disks and secrets.
fn what_matters(batch: &Manifest, host: &str, facts: &Facts, name: &str) -> Option<String> {
    let role = host.parse().unwrap_or(Role::Dut);
    let is_set = |factor: &str| batch.experiment.factors.contains_key(&role.key(factor));
    let fact = facts.get(name)?;
    match name {
        column::IOMMU if is_set(column::IOMMU) => None,
        column::KERNEL | "kernel_build" if is_set(column::KERNEL) => None,
        column::CMDLINE => Some(parameters_that_matter(fact, facts.get("driver")).join(" ")),
        "nic_settings" => Some(
            fact.split(' ')
                .filter(|setting| !is_set(setting.split('=').next().unwrap_or_default()))
                .join(" "),
        ),
        _ => Some(fact.clone()),
    }
}

/// Of the NIC's settings, only those count that both state, since releases differ in which they record.
fn are_alike(name: &str, a: &str, b: &str) -> bool {
    if name != "nic_settings" {
        return a == b;
    }
    let settings: BTreeSet<_> =
        chain!(a.split(' '), b.split(' ')).filter_map(|setting| setting.split_once('=')).collect();
    settings.iter().map(|(name, _)| name).all_unique()
}

fn is_same_testbed(a: &Manifest, b: &Manifest) -> bool {
    let both = |names: &'static [&'static str]| {
        let hosts = a.hosts.iter().filter_map(|(host, in_a)| Some((in_a, b.hosts.get(host)?)));
        hosts
            .cartesian_product(names)
            .filter_map(|((in_a, in_b), name)| Some((in_a.get(*name)?, in_b.get(*name)?)))
    };
    // Without a serial number, machines of one name are told apart by how they were reached.
    let is_same_device = both(&SERIALS).next().is_some() || a.invocation.logins == b.invocation.logins;
    is_same_device
        && !sim::is_other_revision(&a.hosts, &b.hosts)
        && both(&PLACE).chain(both(&SERIALS)).all(|(a, b)| a == b)
        && Differences::between(a, b).major.is_empty()
}

/// Returns the name of each batch's testbed. That is the DUT's host name or the simulated machine, with a number
/// if another testbed has the same.
pub fn names(batches: &[Manifest]) -> Vec<String> {
    let mut names: Vec<String> = Vec::new();
    for (index, batch) in batches.iter().enumerate() {
        if let Some(earlier) = batches[..index].iter().position(|earlier| is_same_testbed(earlier, batch)) {
            names.push(names[earlier].clone());
            continue;
        }
        let own = own_name(batch);
        let mut candidates = chain!([own.clone()], (2..).map(|number| format!("{own}-{number}")));
        names.push(candidates.find(|name| !names.contains(name)).unwrap_or_default());
    }
    names
}

fn own_name(batch: &Manifest) -> String {
    let fact = |host: &str, name: &str| batch.hosts.get(host).and_then(|facts| facts.get(name));
    if batch.source == Source::Simulated {
        let machine = fact(sim::HOST, sim::MACHINE).and_then(|path| path.rsplit('/').next());
        return format!("{}{}", column::SIMULATOR_PREFIX, machine.unwrap_or_default());
    }
    let hostname = fact(&Role::Dut.to_string(), "hostname").and_then(|name| name.split('.').next());
    hostname.unwrap_or("dut").to_owned()
}
