//! How long a device can still write to a buffer that its driver has given up. QEMU's `edu` device tries it,
//! through the functions that the NIC's driver calls (kernels/linux/drivers/iommu/lab/probe.c).

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::lab_kernel::LateWrite;
use iommu_lab_types::{LateWritesLanded, column};
use itertools::{Itertools, chain};

use super::{Capture, ChosenBy, Collector, Notes, ProbeContext, Reading, RunningLoad, Sampler, Timing};
use crate::base::raw_files::RawFiles;
use crate::config::Extra;
use crate::host::Host;
use crate::shell::{Command, Sections};

const FILE: &str = "dut.late-writes.txt";
const LIMIT: Duration = Duration::from_secs(150);
/// The buffers in the probe's batch. Each is written to once, at the shortest delay.
const SLOTS: u32 = 64;
const SHORTEST_DELAY_US: u32 = 1000;
/// Lazy mode flushes after 10 ms, rounded up to the kernel's ticks. The device cannot wait for 100.
const LONGER_DELAYS_MS: [u32; 16] = [2, 4, 6, 8, 9, 10, 11, 12, 13, 14, 15, 16, 20, 25, 50, 90];

pub(super) struct LateWrites;

struct LateWriter {
    /// The device's folder in sysfs.
    folder: String,
}

#[async_trait(?Send)]
impl Collector for LateWrites {
    fn name(&self) -> &'static str {
        "late-writes"
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Collect(Extra::LateWrites)
    }

    fn timing(&self) -> Timing {
        Timing::AfterWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        vec![column::EXPOSURE_US, column::LATE_WRITES_LANDED]
    }

    async fn probe(&self, context: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        let command =
            Command::new("look for the device that writes late", include_str!("find-late-writer.sh"));
        let output = context.dut.run(command.arg(&context.device.folder)).await?;
        let found = Sections::of(&output);
        Ok(if found.get("writer").is_empty() {
            Err("only the guests can write late, and only with a bundled kernel; see `iommu-lab kernel build`".into())
        } else if found.get("writer_type") != found.get("device_type") {
            Err("the device that writes late is in another mode than the one under test; use switch=boot"
                .into())
        } else {
            Ok(Box::new(LateWriter { folder: found.get("writer").into() }))
        })
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let (exposure_us, landed) = longest_exposure(capture.files.text(FILE))?;
        notes.details.insert(column::LATE_WRITES_LANDED.into(), landed.to_string());
        if landed == LateWritesLanded::Always {
            notes.warnings.push(format!(
                "where every late write landed, {} is only the longest delay that was tried",
                column::EXPOSURE_US
            ));
        }
        Ok(Reading {
            figures: [(column::EXPOSURE_US.into(), f64::from(exposure_us))].into(),
            ..Reading::default()
        })
    }
}

#[async_trait(?Send)]
impl Sampler for LateWriter {
    async fn sample_after_window(&self, dut: &mut Host, _: &RunningLoad, files: &mut RawFiles) -> Result<()> {
        let wishes = chain!(
            (0..SLOTS).map(|slot| format!("{slot} {SHORTEST_DELAY_US}")),
            LONGER_DELAYS_MS.map(|ms| format!("0 {}", ms * 1000))
        );
        let command =
            Command::new("write late", include_str!("late-writes.sh")).arg(&self.folder).args(wishes);
        files.insert(FILE.into(), dut.run(command.limit(LIMIT)).await?);
        Ok(())
    }
}

/// Returns the longest delay at which a write landed, in microseconds, or 0 if none did in any slot.
fn longest_exposure(text: &str) -> Result<(u32, LateWritesLanded), String> {
    let writes = text.lines().filter_map(LateWrite::parse).collect_vec();
    if let Some(slot) = (0..SLOTS).find(|slot| writes.iter().all(|write| write.slot != *slot)) {
        return Err(format!("the device made no late write to buffer {slot} of the batch"));
    }
    let latest_us = writes.iter().map(|write| write.delay_us).max();
    Ok(match writes.iter().filter(|write| write.has_landed).map(|write| write.delay_us).max() {
        None => (0, LateWritesLanded::Never),
        Some(delay_us) if Some(delay_us) == latest_us => (delay_us, LateWritesLanded::Always),
        Some(delay_us) => (delay_us, LateWritesLanded::Briefly),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_is_claimed_only_if_every_slot_was_tried() {
        let exposure = |slots: u32, more: &str| {
            let text = (0..slots).map(|slot| format!("{slot} 900 blocked\n")).join("") + more;
            longest_exposure(&text)
        };
        assert_eq!(exposure(64, ""), Ok((0, LateWritesLanded::Never)));
        assert!(exposure(63, "").unwrap_err().contains("buffer 63"));
        assert_eq!(exposure(64, "0 8000 landed\n0 20000 blocked"), Ok((8000, LateWritesLanded::Briefly)));
        assert_eq!(exposure(64, "0 90000 landed"), Ok((90000, LateWritesLanded::Always)));
    }
}
