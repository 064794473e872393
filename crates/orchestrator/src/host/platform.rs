//! What else a host's traffic pays for, besides the IOMMU that the host controls.

use iommu_lab_counters::ethtool::pairs;
use itertools::Itertools;

use crate::host::boot::cmdline;
use crate::shell::Sections;

/// The system vendors that hypervisors show their guests.
const HYPERVISOR_VENDORS: [&str; 3] = ["QEMU", "VMware, Inc.", "Xen"];
/// A receive ring that bounces holds at least this many slots all the time. Fewer are another device's
/// passing transfer.
const RING_OF_BOUNCE_SLOTS: u64 = 64;

/// Returns the name of the hypervisor that the host runs under, or `None` on bare metal.
pub(super) fn hypervisor(survey: &Sections<'_>) -> Option<String> {
    let detected = survey.words("hypervisor").find(|name| *name != "none");
    let vendor = survey.get("vendor");
    let has_flag = pairs(survey.raw("cpuinfo"))
        .any(|(name, flags)| name == "flags" && flags.split(' ').any(|flag| flag == "hypervisor"));
    // On x86 the CPU says so, unless the hypervisor hides itself, as some do for a passed-through device.
    // Other CPUs have no such flag.
    let is_guest = has_flag
        || HYPERVISOR_VENDORS.contains(&vendor)
        || (detected.is_some() && survey.get("architecture") != "x86_64");
    let fallback = if vendor.is_empty() { "unknown hypervisor" } else { vendor };
    is_guest.then(|| detected.unwrap_or(fallback).to_owned())
}

/// Whether DMA is copied through swiotlb's bounce buffers. Nearly every kernel sets such buffers aside
/// and logs that, which is no sign of their use.
pub(super) fn uses_bounce_buffers(survey: &Sections<'_>) -> bool {
    let parameters = cmdline::split(survey.get("cmdline"));
    let is_forced = cmdline::value_of(&parameters, "swiotlb")
        .is_some_and(|options| options.split(',').any(|option| option == "force"));
    // No device can reach a confidential guest's memory. A host's own encryption, SME, needs none.
    let is_confidential = survey.raw("strict_log").lines().any(|line| {
        line.contains("Memory Encryption Features active") && (line.contains("SEV") || line.contains("TDX"))
    });
    let slots_in_use = survey.get("bounce_slots").parse::<u64>().unwrap_or(0);
    is_forced || is_confidential || slots_in_use >= RING_OF_BOUNCE_SLOTS
}

/// Whether netfilter tracks connections, which costs a lookup for each packet.
pub(super) fn tracks_connections(survey: &Sections<'_>) -> bool {
    survey.get("tracked_connections").parse::<u64>().is_ok_and(|count| count > 0)
}

/// Names the CPU's flaws that the kernel mitigates, and those that it leaves open. It is empty if the kernel does not say.
pub(super) fn mitigations(survey: &Sections<'_>) -> String {
    let flaws = pairs(survey.raw("vulnerabilities")).collect_vec();
    let groups =
        [("on for", "Mitigation"), ("off for", "Vulnerable")].into_iter().filter_map(|(heading, start)| {
            let in_state =
                flaws.iter().filter(|(_, state)| state.trim_start_matches("KVM: ").starts_with(start));
            let names = in_state.map(|(name, _)| name).join(", ");
            (!names.is_empty()).then(|| format!("{heading} {names}"))
        });
    match groups.collect_vec().join("; ") {
        none if none.is_empty() && !flaws.is_empty() => "none needed".into(),
        text => text,
    }
}
