//! Whether this kernel already has the remedies that the papers propose, from a second of its tracepoints.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::{kernel_traits, tracepoints};
use iommu_lab_types::{Direction, column};

use super::{Capture, ChosenBy, Collector, Notes, ProbeContext, Reading, RunningLoad, Sampler, Timing};
use crate::base::raw_files::RawFiles;
use crate::host::Host;
use crate::shell::{Command, Sections, with_prelude};

const FILE: &str = "dut.kernel-traits.txt";
const LIMIT: Duration = Duration::from_secs(90);

pub(super) struct KernelTraits;

#[async_trait(?Send)]
impl Collector for KernelTraits {
    fn name(&self) -> &'static str {
        "kernel-traits"
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::NewBoot
    }

    fn timing(&self) -> Timing {
        Timing::AfterWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        vec![column::RX_MAPPING, column::INVALIDATION_HINT]
    }

    async fn probe(&self, _: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        Ok(Ok(Box::new(Self)))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let sections = Sections::of(capture.files.text(FILE));
        let maps = tracepoints::events(sections.raw("map")).ok_or("the trace has no counts")?;
        let nic = NicCounts::across(sections.get("nic"), capture.nic)
            .filter(|_| capture.directions == [Direction::Rx]);
        if let Some(mapping) = nic.and_then(|nic| kernel_traits::rx_mapping(maps, nic)) {
            notes.details.insert(column::RX_MAPPING.into(), mapping.to_string());
        }
        if let Some(has_hint) = kernel_traits::has_invalidation_hint(sections.raw("invalidations")) {
            notes.details.insert(column::INVALIDATION_HINT.into(), has_hint.to_string());
        }
        Ok(Reading::default())
    }
}

#[async_trait(?Send)]
impl Sampler for KernelTraits {
    async fn sample_after_window(&self, dut: &mut Host, _: &RunningLoad, files: &mut RawFiles) -> Result<()> {
        let command =
            Command::new("trace the kernel's maps and invalidations", r#"exec unshare -m sh -c "$1" "$2""#)
                .arg(with_prelude(include_str!("trace-kernel.sh")))
                .arg(&dut.machine.interface.name);
        files.insert(FILE.into(), dut.run(command.limit(LIMIT)).await?);
        Ok(())
    }
}
