//! The CPU's cycles for each packet, from perf's samples.

use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::profile::Profile;
use iommu_lab_types::{Direction, EventRate, column};
use itertools::Itertools;

use super::Collected;
use crate::host::Host;
use crate::shell::{Command, Sections};
use crate::testbed::TrialOutput;

const LIMIT: Duration = Duration::from_secs(100);
/// How long the script samples.
const SECONDS: f64 = 2.0;

pub async fn collect(
    dut: &mut Host,
    cpus: Option<&[u32]>,
    ways: &[Direction],
    evidence: &mut TrialOutput,
) -> Result<Collected> {
    let command = Command::new("sample the CPUs", include_str!("sample-cycles.sh")).limit(LIMIT);
    let cpus = cpus.unwrap_or(&dut.machine.online_cpus).iter().join(",");
    let output = dut.run(command.args([&dut.config.perf, &cpus, &dut.machine.nic])).await?;
    evidence.raw.insert("dut.cycles.txt".into(), output.clone());
    let sections = Sections::of(&output);
    let packets = NicCounts::across(sections.get("nic"), &dut.machine.nic).map(|nic| nic.packets(ways));
    let packets =
        packets.filter(|packets| *packets > 0.0).context("the kernel counted no packets on the NIC")?;
    let profile = Profile::of(sections.raw("stacks"))
        .context("perf named no function of the kernel; see kernel.kptr_restrict")?;
    let event = sections.get("event");
    let cycles_per_unit = if event == "cycles" {
        1.0
    } else {
        evidence.warnings.push("the DUT has no cycle counter, so cycles are sampled time at its nominal clock, and miss what runs with interrupts off".into());
        sections
            .get("megahertz")
            .parse::<f64>()
            .ok()
            .filter(|clock| clock.is_normal())
            .context("the DUT has no cycle counter, and states no clock")?
            / 1e3
    };
    evidence.details.insert("cycles_source".into(), event.into());
    let parts =
        profile.parts.iter().map(|(part, weight)| (format!("{part}_{}", column::CYCLES_PER_PACKET), *weight));
    let all = [(column::CYCLES_PER_PACKET.to_owned(), profile.busy)].into_iter().chain(parts);
    let figures = all.map(|(name, weight)| (name, weight * cycles_per_unit / packets)).collect();
    Ok(Collected { figures, packets: Some(EventRate(packets / SECONDS)) })
}
