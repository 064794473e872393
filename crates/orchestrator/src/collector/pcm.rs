//! IOMMU counters from Intel PCM's pcm-iio.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_counters::pcm::{self, PcmCapture, Stack};
use iommu_lab_counters::{CaptureError, EVERY_LINE};
use iommu_lab_types::{Facts, Gbps, column, significant};
use itertools::Itertools;

use super::device_traffic::Mismatch;
use super::{
    Capture, ChosenBy, Collector, Notes, PROBE_LIMIT, ProbeContext, ProbeMode, Reading, Sampler, Timing,
    last_error_line,
};
use crate::host::{CounterChoice, Host, Knob};
use crate::shell::Command;

const NAME: &str = "pcm-iio";
/// Starts pcm-iio in its own folder. It looks for its event file in the working folder first. A build
/// from source keeps that file beside the program, and a stray one elsewhere would change the events.
const LAUNCH: &str = r#"tool=$(command -v "$1") || exit 127; shift; cd "${tool%/*}/" && exec "$tool" "$@""#;
/// pcm-iio turns this parameter on, and leaves it on.
const ALLOW_WRITES: &str = "/sys/module/msr/parameters/allow_writes";
/// The share of a stack's bytes that its other root ports may carry.
const TOLERATED_FOREIGN_SHARE: f64 = 0.02;
const GAPS_MAY_EXPLAIN: &str = "; or else the traffic was different while the dropped samples were counted";
/// The fact that names the device's stack, as the testbed file or PCM's map has it.
const STACK: &str = "stack";
/// The Xeons that PCM has learnt since the distributions' releases, with the first release that knows each.
const FIRST_RELEASES: [(u32, &str, &str); 3] = [
    (143, "Sapphire Rapids", "202211"),
    (207, "Emerald Rapids", "202401"),
    (173, "Granite Rapids", "202409"),
];

pub(super) struct PcmIio;

struct PcmSampler {
    tool: String,
    /// The device's stack, if the testbed file names it or PCM's map of the machine has the device.
    listed_stack: Option<String>,
}

#[async_trait(?Send)]
impl Collector for PcmIio {
    fn name(&self) -> &'static str {
        NAME
    }

    fn chosen_by(&self) -> ChosenBy {
        ChosenBy::Counters(CounterChoice::PcmIio)
    }

    fn timing(&self) -> Timing {
        Timing::DuringWindow
    }

    fn columns(&self) -> Vec<&'static str> {
        let totals = [column::MISSES_PER_MIB, column::MISSES_PER_S, column::MEM_READS_PER_PAGE];
        [totals, column::LEVEL_MISSES_PER_PAGE].concat()
    }

    async fn probe(&self, context: &mut ProbeContext<'_>) -> Result<Result<Box<dyn Sampler>, String>> {
        let ProbeContext { dut, device, mode, .. } = context;
        let tool = dut.config.pcm_iio.clone();
        let lookup = Command::new("look for pcm-iio", r#"command -v "$1""#).arg(&tool);
        if dut.attempt(lookup).await?.status != 0 {
            return Ok(Err(format!("{tool} is not installed (on a Xeon: sudo apt-get install pcm)")));
        }
        if dut.machine.intel_model.is_some() {
            if *mode == ProbeMode::Prepare {
                dut.modules().load("msr").await?;
                dut.knobs().save(&[Knob::File(ALLOW_WRITES.into())]).await?;
            } else if !dut.modules().is_loaded("msr").await? {
                let cause = "pcm-iio was not tried, since it needs the msr module, which a run loads (by hand: sudo modprobe msr)";
                return Ok(Err(cause.into()));
            }
        }
        // The screen table lists the devices under each stack in every release of PCM.
        let table = match take_one_sample(dut, &[]).await? {
            Ok(table) => table,
            Err(cause) => return Ok(Err(cause + &needed_release(dut.machine.intel_model))),
        };
        if let Some(name) = &dut.config.stack {
            let sampler =
                |stack| Box::new(PcmSampler { tool, listed_stack: Some(stack) }) as Box<dyn Sampler>;
            return Ok(named_stack(&table, name).map(sampler));
        }
        let mut listed_stack =
            device.address().and_then(|address| table.holding(address).ok()).map(Stack::to_string);
        if listed_stack.is_none()
            && let Some(&root_port) = device.path.first()
            && let Ok(csv) = take_one_sample(dut, &["-csv", "-root-port"]).await?
        {
            listed_stack = csv.holding(root_port).ok().map(Stack::to_string);
        }
        Ok(Ok(Box::new(PcmSampler { tool, listed_stack })))
    }

    fn read(&self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        let part = &capture.part;
        let samples = pcm::read(part.samples.as_bytes(), part.lines.clone())
            .map_err(|error| explain(part.stderr, &error))?;
        notes.warnings.extend(samples.warnings.iter().cloned());

        if part.traffic.bytes.0 > 0.0 && samples.stacks.iter().all(|stack| stack.traffic().0 == 0.0) {
            notes.are_counters_dead = true;
            return Err("pcm-iio counted nothing on any stack, as it does under kernel lockdown".into());
        }
        let fits_the_device = |stack: &&Stack| part.traffic.mismatch(stack.traffic()).is_none();
        let fitting = samples.stacks.iter().filter(fits_the_device).collect_vec();
        // The device's bytes are those of the whole window, and a stack's those of the samples that were kept.
        let gaps_may_explain = if samples.gaps.is_empty() { "" } else { GAPS_MAY_EXPLAIN };
        let stack = devices_stack(capture.facts.get(STACK), &samples.stacks, &fitting)
            .map_err(|cause| cause + gaps_may_explain)?;
        let gbps = |bytes| significant(Gbps::from(bytes).0, 4);
        let comparison = format!(
            "stack: {stack}\nstack_gbps: {}\nnic_gbps: {}\n",
            gbps(stack.traffic()),
            gbps(part.traffic.bytes)
        );
        notes.files.insert(format!("{NAME}.stack.txt"), comparison);

        if let Some(mismatch) = part.traffic.mismatch(stack.traffic()) {
            let hint = fitting.first().map(|other| {
                format!("; the traffic seems to be on {other}, so put stack = \"{other}\" under [dut]")
            });
            return Err(mismatch.describe(&stack.to_string()) + hint.as_deref().unwrap_or(gaps_may_explain));
        }
        // A device can span several root ports, but not if one of them moved all its bytes.
        let foreign_share = 1.0 - stack.busiest_part.0 / stack.traffic().0;
        if foreign_share > TOLERATED_FOREIGN_SHARE && part.traffic.mismatch(stack.busiest_part).is_none() {
            return Err(Mismatch::TooMany.describe(&stack.to_string()));
        }
        stack.check_for_inflation().map_err(|error| error.to_string())?;
        Ok(Reading { iommu: stack.rates(), gaps: samples.gaps, ..Reading::default() })
    }
}

impl Sampler for PcmSampler {
    fn facts(&self) -> Facts {
        self.listed_stack.iter().map(|stack| (STACK.to_owned(), stack.clone())).collect()
    }

    fn one_sample(&self, length: Duration) -> Option<Vec<String>> {
        let only_the_csv = r#"exec "$@" 5>&1 >&2"#;
        let start = ["sh", "-c", include_str!("try-pcm.sh"), NAME, ALLOW_WRITES, only_the_csv];
        // Nothing shows whether pcm-iio kept to its schedule in its first sample, so only the second counts.
        let two_samples = self.command("/dev/fd/5", length, 2 * length)?;
        Some(start.map(String::from).into_iter().chain(two_samples).collect())
    }

    fn command(&self, output: &str, interval: Duration, limit: Duration) -> Option<Vec<String>> {
        let seconds = format!("{:.3}", interval.as_secs_f64());
        // pcm-iio ignores SIGHUP, so it must also end by itself.
        let sample_count = format!("-i={:.0}", limit.div_duration_f64(interval));
        let script = include_str!("watch-pcm.sh");
        let argv = ["sh", "-c", script, NAME, output, &seconds, LAUNCH, &self.tool, &sample_count];
        Some(argv.map(String::from).into())
    }
}

async fn take_one_sample(dut: &mut Host, options: &[&str]) -> Result<Result<PcmCapture, String>> {
    let command = Command::new("try pcm-iio", include_str!("try-pcm.sh"))
        .args([ALLOW_WRITES, LAUNCH, &dut.config.pcm_iio, "0.2", "-i=1"])
        .args(options);
    let output = dut.attempt(command.limit(PROBE_LIMIT)).await?;
    Ok(pcm::read(output.stdout.as_bytes(), EVERY_LINE).map_err(|error| explain(&output.stderr, &error)))
}

/// Returns the words to add to a failure on a CPU that an older PCM does not know.
fn needed_release(intel_model: Option<u32>) -> String {
    match FIRST_RELEASES.iter().find(|(model, ..)| Some(*model) == intel_model) {
        Some((_, cpu, release)) => {
            format!(" ({cpu} needs PCM {release} or later, whose path `pcm_iio` can name)")
        }
        None => String::new(),
    }
}

/// Returns the full name of the stack that the testbed file names.
fn named_stack(table: &PcmCapture, name: &str) -> Result<String, String> {
    let mut doubts = Vec::new();
    match table.named(name, &mut doubts) {
        Ok(stack) if doubts.is_empty() => Ok(stack.to_string()),
        Ok(_) => Err(format!("stack = \"{name}\" fits one on each socket; write it as \"Socket0/{name}\"")),
        Err(_) => Err(format!("pcm-iio has no stack `{name}`, but {}", table.stacks.iter().join(", "))),
    }
}

/// Says why pcm-iio gave no samples. Its own error message tells more than the parser's.
fn explain(stderr: &str, error: &CaptureError) -> String {
    if matches!(error, CaptureError::LateSamples { .. }) {
        return error.to_string();
    }
    match pcm::failure(stderr) {
        Some(known) => known.to_string(),
        None => last_error_line(NAME, &pcm::errors(stderr)).unwrap_or_else(|| error.to_string()),
    }
}

/// Returns the stack under which PCM lists the device, or else the only one that moved the device's bytes.
fn devices_stack<'a>(
    listed: Option<&String>,
    stacks: &'a [Stack],
    fitting: &[&'a Stack],
) -> Result<&'a Stack, String> {
    if let Some(name) = listed {
        let stack = stacks.iter().find(|stack| stack.to_string() == *name);
        return stack.ok_or_else(|| format!("pcm-iio no longer lists {name}"));
    }
    match fitting {
        [stack] => Ok(stack),
        [] => Err("pcm-iio does not list the device, and no stack moved just what the device did".into()),
        several => Err(format!(
            "pcm-iio does not list the device, and {} each moved what the device did; name its stack with `stack` under [dut]",
            several.iter().join(" and ")
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_is_explained_by_its_error_and_not_by_a_remark_or_the_clean_up() {
        let explained = |error: &str| {
            let stderr = format!(
                "INFO: Secure Boot detected. Using Linux perf for uncore PMU programming.\n{error}\nCleaning up\n Closed perf event handles\n Zeroed uncore PMU registers\n"
            );
            explain(&stderr, &CaptureError::NoSamples(NAME))
        };
        assert_eq!(
            explained("Cannot map CPU bus 3 to IO PMU ID"),
            "pcm-iio failed: Cannot map CPU bus 3 to IO PMU ID"
        );
        assert!(explained("ERROR: Secure Boot detected. Recompile PCM").contains("Secure Boot blocks it"));
        assert_eq!(explained(""), CaptureError::NoSamples(NAME).to_string());
    }
}
