//! What `watch --deep` adds: the kernel's maps and unmaps, and its CPU time in IOMMU code.

use iommu_lab_counters::host_counts::HostCounts;
use iommu_lab_counters::profile::Profile;
use iommu_lab_types::{Metrics, column};
use itertools::Itertools;
use serde::Serialize;

use crate::shell::Sections;

/// How the names of the kernel's functions begin that count a tracepoint for perf.
const TRACING: &str = " perf_trace_";
/// Two loads that are within this factor of each other count as the same.
const SAME_LOAD: f64 = 1.35;

/// Each figure is of the whole host. The field names are JSON keys of `watch`.
#[derive(Debug, Clone, Default, Serialize)]
pub struct Deep {
    pub maps_per_s: Option<f64>,
    pub unmaps_per_s: Option<f64>,
    /// The share of the CPUs' busy time that went to mapping, unmapping and invalidating.
    pub iommu_cpu_pct: Option<f64>,
    /// The same time, in CPUs.
    pub iommu_cores: Option<f64>,
    /// The CPU time that counting the tracepoints added within the kernel, in CPUs.
    #[serde(skip)]
    pub tracing_cores: Option<f64>,
    /// Whether the samples came from a clock, which cannot see what runs with interrupts off.
    #[serde(skip)]
    pub is_by_clock: bool,
    /// Whether the devices were much busier or idler during the trace than while they were watched. Its figures are
    /// then those of another load.
    pub is_of_another_load: bool,
}

impl Deep {
    /// The section with all that the script printed.
    pub const OUTPUT: &str = "deep";
    /// The section with perf's counts, and its errors.
    pub const COUNTS: &str = "deep counts";

    /// `watched` has each device's counter name, with its packets or requests a second before the trace.
    pub(super) fn read(recording: &Sections<'_>, cpus: usize, watched: &[(&str, f64)]) -> Option<Self> {
        let output = Sections::of(Some(recording.raw(Self::OUTPUT)).filter(|text| !text.is_empty())?);
        let count = |event: &str| {
            let mut lines =
                recording.raw(Self::COUNTS).lines().filter_map(|line| line.split(';').next_tuple());
            let (count, ..) = lines.find(|(_, _, name): &(&str, &str, &str)| *name == event)?;
            count.parse::<u64>().ok().map(|count| count as f64)
        };
        let seconds = count("duration_time").map(|nanos| nanos / 1e9).filter(|seconds| *seconds > 0.0);
        let rate = |event| Some(count(event)? / seconds?);

        // The tracepoints lie within the IOMMU's functions, so the time of counting them would pass for theirs.
        let (tracing, others): (Vec<&str>, Vec<&str>) =
            output.raw("stacks").lines().partition(|chain| chain.contains(TRACING));
        let weight = |chain: &&str| chain.split(' ').next()?.parse::<u64>().ok();
        let tracing: f64 = tracing.iter().filter_map(weight).map(|weight| weight as f64).sum();
        let profile = Profile::of(&others.join("\n"));
        let in_iommu = profile.as_ref().map(|profile| profile.parts.values().sum::<f64>());
        let readings = HostCounts::parse(output.raw("before")).zip(HostCounts::parse(output.raw("after")));
        let is_of_another_load = readings.as_ref().is_some_and(|(before, after)| {
            let moved = watched.iter().filter_map(|(name, _)| after.moved_since(before, name));
            let transfers: f64 = moved.map(|moved| moved.rx_packets as f64 + moved.tx_packets as f64).sum();
            let usual: f64 =
                watched.iter().map(|(_, per_s)| per_s * (after.uptime.0 - before.uptime.0)).sum();
            !(usual / SAME_LOAD..=usual * SAME_LOAD).contains(&transfers)
        });
        let busy_cpus = readings.and_then(|(before, after)| super::busy_cpus(cpus, &before, &after));
        let in_cpus = |weight: f64| Some(busy_cpus? * weight / (profile.as_ref()?.busy + tracing));
        Some(Self {
            maps_per_s: rate("iommu:map"),
            unmaps_per_s: rate("iommu:unmap"),
            iommu_cpu_pct: in_iommu
                .zip(profile.as_ref())
                .map(|(weight, profile)| 100.0 * weight / profile.busy),
            iommu_cores: in_iommu.and_then(in_cpus),
            tracing_cores: in_cpus(tracing),
            is_by_clock: output.get("event") != "cycles",
            is_of_another_load,
        })
    }

    pub(super) fn metrics(&self) -> Metrics {
        let figures = [(column::MAPS_PER_S, self.maps_per_s), (column::UNMAPS_PER_S, self.unmaps_per_s)];
        figures.into_iter().filter_map(|(name, figure)| Some((name.into(), figure?))).collect()
    }
}
