//! What `watch` prints: a line for each step, and in the end a table, the verdict and what it cost.

use iommu_lab_analysis::DisplayTable;
use iommu_lab_types::{IommuMode, Source, significant};
use itertools::Itertools;
use serde::Serialize;

use super::verdict::Watched;
use crate::base::ui;
use crate::host::inventory::DeviceKind;
use crate::measure::watch::Deep;

/// The field names here and below are the JSON's keys.
#[derive(Serialize)]
pub(super) struct Outcome {
    pub duration_s: f64,
    pub devices: Vec<DeviceRow>,
    pub deep: Option<Deep>,
    pub verdict: String,
    /// What could not be had, and what else to know before trusting the figures.
    pub missing: Vec<String>,
    pub overhead: Overhead,
}

#[derive(Serialize)]
pub(super) struct DeviceRow {
    name: String,
    kind: DeviceKind,
    source: Source,
    iommu: Option<IommuMode>,
    throughput_gbps: f64,
    /// A NIC's packets, or a disk's requests.
    transfers_per_s: f64,
    iotlb_misses_per_mib: Option<f64>,
    mem_reads_per_page: Option<f64>,
}

/// The CPU time that watching took on the host, in percent of one CPU.
#[derive(Serialize)]
pub(super) struct Overhead {
    pub own_cpu_pct: f64,
    /// That of perf or pcm-iio, if either ran.
    pub counters_cpu_pct: Option<f64>,
    /// That of `--deep`, while it ran.
    pub deep_cpu_pct: Option<f64>,
}

impl DeviceRow {
    pub fn of(Watched { device, observed }: &Watched<'_>) -> Self {
        Self {
            name: device.name.clone(),
            kind: device.kind,
            source: device.source,
            iommu: device.iommu,
            throughput_gbps: observed.throughput().0,
            transfers_per_s: observed.transfers().0,
            iotlb_misses_per_mib: observed.iommu.iotlb_misses_per_mib,
            mem_reads_per_page: observed.iommu.mem_reads_per_page,
        }
    }

    /// Returns its part of a step's line.
    pub fn brief(&self) -> String {
        let figures = [
            Some(format!("{} Gbps", significant(self.throughput_gbps, 3))),
            self.iotlb_misses_per_mib.map(|misses| format!("{} misses/MiB", significant(misses, 3))),
            self.mem_reads_per_page.map(|m| format!("M = {}", significant(m, 3))),
        ];
        let mode = self.iommu.map(|mode| format!(" ({mode})")).unwrap_or_default();
        format!("{}{mode} {}", self.name, figures.iter().flatten().join(", "))
    }

    fn cells(&self) -> Vec<String> {
        let figures = [
            Some(self.throughput_gbps),
            Some(self.transfers_per_s),
            self.iotlb_misses_per_mib,
            self.mem_reads_per_page,
        ];
        let mode = self.iommu.map_or("-".into(), |mode| mode.to_string());
        let figures = figures.map(|figure| figure.map_or("-".into(), |figure| significant(figure, 3)));
        [self.name.clone(), mode].into_iter().chain(figures).collect()
    }
}

impl Outcome {
    pub fn text(&self) -> String {
        let mut paragraphs = Vec::new();
        if !self.devices.is_empty() {
            let header = ["device", "iommu", "Gbps", "packets or requests/s", "misses/MiB", "M"];
            let rows = self.devices.iter().map(DeviceRow::cells).collect();
            paragraphs.push(ui::table(&DisplayTable { header: header.map(String::from).into(), rows }));
        }
        if let Some(Deep { maps_per_s: Some(maps), unmaps_per_s: Some(unmaps), .. }) = self.deep {
            let [maps, unmaps] = [maps, unmaps].map(|rate| significant(rate, 3));
            paragraphs.push(format!("The host made {maps} maps and {unmaps} unmaps a second."));
        }
        paragraphs.push(self.verdict.clone());
        if !self.missing.is_empty() {
            paragraphs.push(self.missing.iter().map(|what| format!("missing: {what}")).join("\n"));
        }
        let Overhead { own_cpu_pct, counters_cpu_pct, deep_cpu_pct } = self.overhead;
        let counters = counters_cpu_pct
            .map_or("no counters ran".into(), |pct| format!("the counters' tool took {pct:.1}%"));
        let deep = deep_cpu_pct.map(|pct| format!(", and --deep {pct:.0}% while it ran")).unwrap_or_default();
        paragraphs.push(format!(
            "Watching for {:.0} s took {own_cpu_pct:.1}% of one CPU; {counters}{deep}.",
            self.duration_s
        ));
        paragraphs.join("\n\n")
    }
}
