//! IOMMU counters from perf, on the PMU of the IOMMU above the device under test.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::perf::{self, PerfCapture};
use iommu_lab_counters::{EVERY_LINE, LineWindow};
use iommu_lab_types::{ByteRate, Facts, column};
use itertools::Itertools;

use super::perf_events::{EventSelection, PmuListing, SampleMethod};
use super::{
    Capture, ChosenBy, Collector, Notes, PROBE_LIMIT, ProbeContext, ProbeMode, Reading, Sampler, Timing,
    last_error_line,
};
use crate::host::{CounterChoice, IommuVendor};
use crate::shell::{Command, Sections};

const NAME: &str = "perf";
/// The shell's exit status for a program that it cannot find.
const NOT_FOUND: i32 = 127;
/// The driver of the SMMU's counters. Some kernels, such as 6.1, do not load it by themselves.
const SMMU_MODULE: &str = "arm_smmuv3_pmu";
/// The fact that holds the testbed file's `stack`.
const STACK: &str = "stack";

pub(super) struct Perf;

struct PerfSampler {
    tool: String,
    events: EventSelection,
    stack: Option<String>,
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
        let ProbeContext { dut, device, mode, .. } = context;
        let mut cause =
            "perf finds no PMU for the device's IOMMU (dmar, uncore_iio, amd_iommu or SMMUv3)".to_owned();
        if dut.machine.iommu_vendor == Some(IommuVendor::Arm) && dut.machine.has_iommu {
            if *mode == ProbeMode::Prepare {
                dut.modules().load(SMMU_MODULE).await?;
            } else if !dut.modules().is_loaded(SMMU_MODULE).await? {
                cause =
                    format!("perf was not tried, since it needs the {SMMU_MODULE} module, which a run loads");
            }
        }
        let tool = dut.config.perf.clone();
        let list = Command::new("list the PMUs", include_str!("list-pmus.sh"));
        let listing = dut.attempt(list.args([&dut.config.sysfs_root, &tool])).await?;
        if listing.status == NOT_FOUND {
            return Ok(Err(format!("{tool} is not installed (sudo apt-get install linux-perf)")));
        }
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
            match capture.and_then(|capture| counted_units(&capture).map(drop)) {
                Ok(()) => {
                    return Ok(Ok(Box::new(PerfSampler { tool, events, stack: dut.config.stack.clone() })));
                }
                Err(failure) => cause = failure,
            }
        }
        Ok(Err(cause))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let part = &capture.part;
        let samples = parse(part.samples, part.stderr, part.lines.clone())?;
        let unit = devices_unit(&counted_units(&samples)?, capture)?;
        notes.warnings.extend(samples.warnings.iter().cloned());
        if let (Some(written), Some(read)) = (unit.rates.inbound_write, unit.rates.inbound_read) {
            if let Some(mismatch) = part.traffic.mismatch(ByteRate(written.0 + read.0)) {
                return Err(mismatch.describe("the device's stack"));
            }
        } else if !unit.excludes_other_devices && !unit.rates.is_silent() {
            notes.warnings.push(
                "this PMU cannot tell the device from other devices under its IOMMU, so a busy one would add to the figures".into(),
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
    fn facts(&self) -> Facts {
        self.stack.iter().map(|stack| (STACK.to_owned(), stack.clone())).collect()
    }

    fn one_sample(&self, length: Duration) -> Option<Vec<String>> {
        let seconds = format!("{:.3}", length.as_secs_f64());
        let milliseconds = length.as_millis().to_string();
        let timing = match self.events.method {
            SampleMethod::OneRunEach => vec!["--", "sleep", &seconds],
            SampleMethod::Intervals => vec!["-I", &milliseconds, "--interval-count", "1"],
        };
        let start = [self.tool.as_str(), "stat", "-a", "-x;", "--log-fd", "1"];
        let events = self.events.options.iter().map(String::as_str);
        Some(start.into_iter().chain(events).chain(timing).map(String::from).collect())
    }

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

/// Returns the IOMMUs whose misses were counted, of which there is at least one.
fn counted_units(capture: &PerfCapture) -> Result<Vec<&perf::Unit>, String> {
    // Misses that were left out because of other devices do not mean that the PMU fails.
    let units = capture
        .units
        .iter()
        .filter(|unit| unit.rates.misses.is_some() || unit.excludes_other_devices)
        .collect_vec();
    if units.is_empty() {
        return Err(format!("perf gave no count of misses: {}", capture.warnings.join("; ")));
    }
    Ok(units)
}

/// Of several stacks, returns the one that the testbed file names, or else the only one that moved the device's bytes.
fn devices_unit<'a>(units: &[&'a perf::Unit], capture: &Capture<'_>) -> Result<&'a perf::Unit, String> {
    if let [only] = units {
        return Ok(only);
    }
    let named = capture
        .facts
        .get(STACK)
        .and_then(|name| units.iter().find(|unit| unit.name.eq_ignore_ascii_case(name)));
    let fits = |unit: &&&perf::Unit| {
        let bytes =
            [unit.rates.inbound_write, unit.rates.inbound_read].iter().flatten().map(|bytes| bytes.0).sum();
        capture.part.traffic.mismatch(ByteRate(bytes)).is_none()
    };
    match (named, &units.iter().filter(fits).collect_vec()[..]) {
        (Some(unit), _) | (None, &[unit]) => Ok(unit),
        (None, []) => Err("no stack moved just what the device did".into()),
        (None, several) => Err(format!(
            "{} each moved what the device did; name its stack with `stack` under [dut]",
            several.iter().map(|unit| &unit.name).join(" and ")
        )),
    }
}
