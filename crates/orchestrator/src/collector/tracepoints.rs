//! The kernel's `iommu` tracepoints.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::tracepoints::{self, PAGE_SHIFT, REGION_SHIFT, Reuse};
use iommu_lab_types::{Direction, EventRate, Metrics};

use super::Collected;
use crate::host::Host;
use crate::shell::{Command, Sections, with_prelude};
use crate::testbed::TrialOutput;

const LIMIT: Duration = Duration::from_secs(90);

pub async fn collect(dut: &mut Host, ways: &[Direction], evidence: &mut TrialOutput) -> Result<Collected> {
    ensure!(
        dut.allows_host_wide_changes(),
        "tracing the machine that iommu-lab runs on needs allow_local_changes = true"
    );
    let command = Command::new("trace the IOMMU's maps", r#"exec unshare -m sh -c "$1" "$2""#).limit(LIMIT);
    let output =
        dut.run(command.arg(with_prelude(include_str!("trace-maps.sh"))).arg(&dut.machine.nic)).await?;
    evidence.raw.insert("dut.tracepoints.txt".into(), output.clone());
    let sections = Sections::of(&output);
    let (mut figures, mut packet_rate) = (Metrics::new(), None);
    let packets = NicCounts::across(sections.get("nic"), &dut.machine.nic).map(|nic| nic.packets(ways));
    for event in ["map", "unmap"] {
        let clock = |edge| sections.words(&format!("{event}.{edge}")).next()?.parse::<f64>().ok();
        let seconds = clock("close")
            .zip(clock("open"))
            .map(|(close, open)| close - open)
            .filter(|seconds| *seconds > 0.0);
        let (count, seconds) =
            tracepoints::events(sections.raw(event)).zip(seconds).context("the trace has no counts")?;
        figures.insert(format!("{event}s_per_s"), count as f64 / seconds);
        let per_packet = packets.filter(|packets| *packets > 0.0).map(|packets| count as f64 / packets);
        figures.extend(per_packet.map(|share| (format!("{event}s_per_packet"), share)));
        packet_rate = packets.map(|packets| EventRate(packets / seconds));
    }
    let mut histogram = String::from("unit_kib,distance,maps\n");
    for (unit, shift) in [("regions", REGION_SHIFT), ("pages", PAGE_SHIFT)] {
        let (reuse, kib) = (Reuse::of(sections.raw("iovas"), shift), 1 << (shift - 10));
        figures.extend([50, 99].into_iter().filter_map(|rank| {
            Some((format!("iova_reuse_p{rank}_{unit}"), reuse.percentile(rank.into())? as f64))
        }));
        histogram.extend(
            reuse.maps_by_distance.iter().map(|(distance, maps)| format!("{kib},{distance},{maps}\n")),
        );
        histogram += &format!("{kib},,{}\n", reuse.first_uses);
    }
    evidence.raw.insert("reuse.csv".into(), histogram);
    Ok(Collected { figures, packets: packet_rate })
}
