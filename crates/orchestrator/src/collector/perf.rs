//! IOMMU counters from perf, on the PMU of the IOMMU above the device under test.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::perf::{self, PerfCapture};
use iommu_lab_counters::{EVERY_LINE, LineWindow};
use iommu_lab_types::{ByteRate, column};

use super::perf_events::{EventSelection, PmuListing, SampleMethod};
use super::{
    Capture, ChosenBy, Collector, Notes, PROBE_LIMIT, ProbeContext, Reading, Sampler, Timing, last_error_line,
};
use crate::host::CounterChoice;
use crate::shell::{Command, Sections};

const NAME: &str = "perf";
/// The shell's exit status for a program that it cannot find.
const NOT_FOUND: i32 = 127;

pub(super) struct Perf;

struct PerfSampler {
    tool: String,
    events: EventSelection,
}

#[async_trait(?Send)]
impl Collector for Perf {
    fn name(&self) -> &'static str {
        NAME
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Counters(CounterChoice::Perf)
    }

    fn timing(&self) -> Timing {
        Timing::DuringWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        vec![column::MISSES_PER_MIB, column::MISSES_PER_S, column::MEM_READS_PER_PAGE]
    }

    async fn probe(&self, context: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        let ProbeContext { dut, device, .. } = context;
        let tool = dut.config.perf.clone();
        let list = Command::new("list the PMUs", include_str!("list-pmus.sh"));
        let listing = dut.attempt(list.args([&dut.config.sysfs_root, &tool])).await?;
        if listing.status == NOT_FOUND {
            return Ok(Err(format!("{tool} is not installed (sudo apt-get install linux-perf)")));
        }
        let mut cause =
            "perf finds no PMU for the NIC's IOMMU (dmar, uncore_iio, amd_iommu or SMMUv3)".to_owned();
        for events in PmuListing(Sections::of(&listing.stdout)).selections(device, &dut.machine) {
            let short_run = match events.method {
                SampleMethod::OneRunEach => &["--", "sleep", "0.2"][..],
                SampleMethod::Intervals => &["-I", "200", "--", "sleep", "0.3"],
            };
            let command = Command::new("try perf", r#"exec "$@""#)
                .args([&tool, "stat", "-a", "-x;"])
                .args(&events.options)
                .args(short_run);
            let output = dut.attempt(command.limit(PROBE_LIMIT)).await?;
            // Without `-o`, perf prints its counts to standard error too.
            let capture = parse(&output.stderr, &output.stderr, EVERY_LINE);
            match capture.and_then(|capture| counted_unit(&capture).map(drop)) {
                Ok(()) => return Ok(Ok(Box::new(PerfSampler { tool, events }))),
                Err(failure) => cause = failure,
            }
        }
        Ok(Err(cause))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let part = &capture.part;
        let samples = parse(part.samples, part.stderr, part.lines.clone())?;
        let unit = counted_unit(&samples)?;
        notes.warnings.extend(samples.warnings.iter().cloned());
        if let (Some(written), Some(read)) = (unit.rates.inbound_write, unit.rates.inbound_read) {
            if let Some(mismatch) = part.traffic.mismatch(ByteRate(written.0 + read.0)) {
                return Err(mismatch.describe("the NIC's stack"));
            }
        } else if !unit.excludes_other_devices && !unit.rates.is_silent() {
            notes.warnings.push(
                "this PMU cannot tell the NIC from other devices under its IOMMU, so a busy one would add to the figures".into(),
            );
        }
        Ok(Reading {
            iommu: unit.rates.clone(),
            needs_all_samples: samples.may_hold_running_totals,
            ..Reading::default()
        })
    }
}

impl Sampler for PerfSampler {
    fn command(&self, output: &str, interval: Duration, _: Duration) -> Option<Vec<String>> {
        let perf = [self.tool.as_str(), "stat", "-a", "-x;"];
        let seconds = format!("{:.3}", interval.as_secs_f64());
        let milliseconds = interval.as_millis().to_string();
        let start = match self.events.method {
            SampleMethod::OneRunEach => {
                [&["sh", "-c", include_str!("repeat-perf.sh"), NAME, output, &seconds][..], &perf].concat()
            }
            SampleMethod::Intervals => [perf, ["-I", &milliseconds, "-o", output]].concat(),
        };
        Some(start.into_iter().map(String::from).chain(self.events.options.iter().cloned()).collect())
    }
}

/// Parses the samples that begin on `lines`. If that fails, perf's own error message tells most.
fn parse(samples: &str, stderr: &str, lines: LineWindow) -> Result<PerfCapture, String> {
    perf::read(samples.as_bytes(), lines).map_err(|error| match perf::failure(stderr) {
        Some(known) => known.to_string(),
        None => last_error_line(NAME, stderr).unwrap_or_else(|| error.to_string()),
    })
}

/// Returns the IOMMU whose misses were counted.
fn counted_unit(capture: &PerfCapture) -> Result<&perf::Unit, String> {
    // Misses that were left out because of other devices do not mean that the PMU fails.
    let unit = capture.units.iter().find(|unit| unit.rates.misses.is_some() || unit.excludes_other_devices);
    unit.ok_or_else(|| format!("perf gave no count of misses: {}", capture.warnings.join("; ")))
}
