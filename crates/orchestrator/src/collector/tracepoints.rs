//! The rates of maps and unmaps, and the reuse of IOVAs, from the kernel's `iommu` tracepoints.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::tracepoints::{self, PAGE_SHIFT, REGION_SHIFT, Reuse};
use iommu_lab_types::{EventRate, Metrics, column};

use super::{Capture, ChosenBy, Collector, Notes, ProbeContext, Reading, RunningLoad, Sampler, Timing};
use crate::base::raw_files::RawFiles;
use crate::config::Extra;
use crate::host::Host;
use crate::shell::{Command, Sections, with_prelude};

/// The histogram of reuse distances, which reports draw.
pub const REUSE_FILE: &str = "reuse.csv";
const FILE: &str = "dut.tracepoints.txt";
const LIMIT: Duration = Duration::from_secs(90);
/// Each tracepoint, with its columns per second and per packet.
const EVENTS: [(&str, [&str; 2]); 2] = [
    ("map", [column::MAPS_PER_S, column::MAPS_PER_PACKET]),
    ("unmap", [column::UNMAPS_PER_S, column::UNMAPS_PER_PACKET]),
];
const REUSE_PERCENTILES: [f64; 2] = [50.0, 99.0];
/// Each unit of reuse as a power of two, with its columns for those percentiles.
const REUSE_UNITS: [(u32, [&str; 2]); 2] = [
    (REGION_SHIFT, [column::IOVA_REUSE_P50_REGIONS, column::IOVA_REUSE_P99_REGIONS]),
    (PAGE_SHIFT, [column::IOVA_REUSE_P50_PAGES, column::IOVA_REUSE_P99_PAGES]),
];

pub(super) struct Tracepoints;

#[async_trait(?Send)]
impl Collector for Tracepoints {
    fn name(&self) -> &'static str {
        "tracepoints"
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Collect(Extra::Tracepoints)
    }

    fn timing(&self) -> Timing {
        Timing::AfterWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        let rates = EVENTS.into_iter().flat_map(|(_, columns)| columns);
        rates.chain(REUSE_UNITS.into_iter().flat_map(|(_, columns)| columns)).collect()
    }

    async fn probe(&self, _: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        Ok(Ok(Box::new(Self)))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let sections = Sections::of(capture.files.text(FILE));
        let nic = NicCounts::across(sections.get("nic"), capture.nic);
        let packets = nic.map(|nic| nic.packets(capture.directions));
        let mut reading = Reading::default();
        for (event, [per_second, per_packet]) in EVENTS {
            let count = tracepoints::events(sections.raw(event));
            let (count, seconds) =
                count.zip(traced_seconds(&sections, event)).ok_or("the trace has no counts")?;
            reading.figures.insert(per_second.into(), count as f64 / seconds);
            if let Some(packets) = packets.filter(|packets| *packets > 0.0) {
                reading.figures.insert(per_packet.into(), count as f64 / packets);
            }
            reading.packets = packets.map(|packets| EventRate(packets / seconds));
        }
        if let (Some(traced), Some(in_window)) = (reading.packets, capture.window_packets) {
            scale_to_window(&mut reading.figures, traced, in_window);
        }
        let histogram = add_reuse(&mut reading.figures, sections.raw("iovas"));
        notes.files.insert(REUSE_FILE.into(), histogram);
        Ok(reading)
    }
}

#[async_trait(?Send)]
impl Sampler for Tracepoints {
    async fn sample_after_window(&self, dut: &mut Host, _: &RunningLoad, files: &mut RawFiles) -> Result<()> {
        ensure!(
            dut.allows_host_wide_changes(),
            "tracing the machine that iommu-lab runs on needs allow_local_changes = true"
        );
        let command = Command::new("trace the IOMMU's maps", r#"exec unshare -m sh -c "$1" "$2""#)
            .arg(with_prelude(include_str!("trace-maps.sh")))
            .arg(dut.machine.device().counter_name());
        files.insert(FILE.into(), dut.run(command.limit(LIMIT)).await?);
        Ok(())
    }
}

/// Returns for how long an event's tracing was on.
fn traced_seconds(sections: &Sections<'_>, event: &str) -> Option<f64> {
    let uptime = |moment| sections.words(&format!("{event}.{moment}")).next()?.parse::<f64>().ok();
    Some(uptime("close")? - uptime("open")?).filter(|seconds| *seconds > 0.0)
}

/// Scales the rates to the packet rate of the measured window, with whose figures they share a row.
fn scale_to_window(figures: &mut Metrics, traced: EventRate, in_window: EventRate) {
    if traced.0 <= 0.0 || in_window.0 <= 0.0 {
        return;
    }
    for (_, [per_second, _]) in EVENTS {
        if let Some(rate) = figures.get_mut(per_second) {
            *rate *= in_window.0 / traced.0;
        }
    }
}

/// Adds the percentiles of the reuse distances to `figures`, and returns their histogram as CSV.
fn add_reuse(figures: &mut Metrics, iovas: &str) -> String {
    let mut histogram = String::from("unit_kib,distance,maps\n");
    for (shift, columns) in REUSE_UNITS {
        let reuse = Reuse::of(iovas, shift);
        for (rank, name) in REUSE_PERCENTILES.into_iter().zip(columns) {
            if let Some(distance) = reuse.percentile(rank) {
                figures.insert(name.into(), distance as f64);
            }
        }
        let unit_kib = (1 << shift) / 1024;
        for (distance, maps) in &reuse.maps_by_distance {
            histogram += &format!("{unit_kib},{distance},{maps}\n");
        }
        histogram += &format!("{unit_kib},,{}\n", reuse.first_uses);
    }
    histogram
}
