//! The CPU's cycles for each packet, from perf's samples of call chains.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::profile::Profile;
use iommu_lab_types::{EventRate, Seconds, column};
use itertools::Itertools;

use super::{Capture, ChosenBy, Collector, Notes, ProbeContext, Reading, RunningLoad, Sampler, Timing};
use crate::base::raw_files::RawFiles;
use crate::config::Extra;
use crate::host::Host;
use crate::shell::{Command, Sections, with_prelude};

/// The shell functions that sample call chains.
pub const CALL_CHAINS: &str = include_str!("call-chains.sh");
const SCRIPT: &str = concat!(include_str!("call-chains.sh"), include_str!("sample-cycles.sh"));
const FILE: &str = "dut.cycles.txt";
const LIMIT: Duration = Duration::from_secs(100);
/// How long `sample-cycles.sh` samples.
const SAMPLING_TIME: Seconds = Seconds(2.0);
/// perf's event for the hardware's cycle counter. The script falls back on a clock in nanoseconds.
const CYCLE_COUNTER: &str = "cycles";

pub(super) struct Cycles;

#[async_trait(?Send)]
impl Collector for Cycles {
    fn name(&self) -> &'static str {
        "cycles"
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Collect(Extra::Cycles)
    }

    fn timing(&self) -> Timing {
        Timing::AfterWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        [column::CYCLES_PER_PACKET].into_iter().chain(Profile::part_columns()).collect()
    }

    async fn probe(&self, _: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        Ok(Ok(Box::new(Self)))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let sections = Sections::of(capture.files.text(FILE));
        let packets = NicCounts::across(sections.get("nic"), capture.nic)
            .map(|nic| nic.packets(capture.directions))
            .filter(|packets| *packets > 0.0)
            .ok_or("the kernel counted no packets on the NIC")?;
        let profile = Profile::of(sections.raw("stacks"))
            .ok_or("perf named no function of the kernel; see kernel.kptr_restrict")?;
        let event = sections.get("event");
        let cycles_per_unit = if event == CYCLE_COUNTER {
            1.0
        } else {
            notes.warnings.push("the DUT has no cycle counter, so cycles are sampled time at its nominal clock, and miss what runs with interrupts off".into());
            let megahertz = sections.get("megahertz").parse::<f64>().ok().filter(|clock| clock.is_normal());
            megahertz.ok_or("the DUT has no cycle counter, and states no clock")? / 1e3
        };
        notes.details.insert(column::CYCLES_SOURCE.into(), event.into());
        let weights = [(column::CYCLES_PER_PACKET, profile.busy)].into_iter().chain(profile.parts);
        Ok(Reading {
            figures: weights
                .map(|(name, weight)| (name.into(), weight * cycles_per_unit / packets))
                .collect(),
            packets: Some(EventRate(packets / SAMPLING_TIME.0)),
            ..Reading::default()
        })
    }
}

#[async_trait(?Send)]
impl Sampler for Cycles {
    async fn sample_after_window(
        &self,
        dut: &mut Host,
        load: &RunningLoad,
        files: &mut RawFiles,
    ) -> Result<()> {
        ensure!(!load.bypasses_kernel, "the kernel does not count DPDK's packets");
        let cpus = load.cpus.iter().join(",");
        let command = Command::new("sample the CPUs", SCRIPT).args([
            dut.config.perf.as_str(),
            &cpus,
            dut.machine.device().counter_name(),
            &with_prelude(""),
        ]);
        files.insert(FILE.into(), dut.run(command.limit(LIMIT)).await?);
        Ok(())
    }
}
