//! Intel PCM's pcm-iio.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::pcm::{self, PcmCapture, Stack};
use iommu_lab_counters::{CaptureError, EVERY_LINE, IommuRates};
use iommu_lab_types::{Gbps, significant};
use itertools::Itertools;

use super::nic_traffic::Mismatch;
use super::{Capture, Collector, PROBE_LIMIT, ProbeMode, Probed, last_words};
use crate::host::{Host, Knob};
use crate::shell::Command;
use crate::testbed::TrialOutput;

const NAME: &str = "pcm-iio";
/// pcm-iio takes its event file from the working folder first. A build from source keeps it beside
/// the program; anywhere else a stray one would silently change the events.
const LAUNCH: &str = r#"tool=$(command -v "$1") || exit 127; shift; cd "${tool%/*}/" && exec "$tool" "$@""#;
/// pcm-iio turns this on, and leaves it so.
const ALLOW_WRITES: &str = "/sys/module/msr/parameters/allow_writes";
const TRY: &str = include_str!("try-pcm.sh");
/// The share of a stack's bytes that its other root ports may carry.
const TOLERATED_FOREIGN_SHARE: f64 = 0.02;
const WATCH: &str = include_str!("watch-pcm.sh");

struct PcmIio {
    tool: String,
    /// `None` where PCM's map of the machine lacks the NIC.
    stack: Option<String>,
}

pub(super) async fn probe(dut: &mut Host, probe_mode: ProbeMode) -> Result<Probed> {
    let tool = dut.config.pcm_iio.clone();
    if dut.attempt(Command::new("look for pcm-iio", r#"command -v "$1""#).arg(&tool)).await?.status != 0 {
        return Ok(Err(format!("{tool} is not installed (on a Xeon: sudo apt-get install pcm)")));
    }
    if dut.machine.intel_model.is_some() {
        if probe_mode == ProbeMode::Prepare {
            dut.load_module("msr").await?;
            dut.guard_knobs(&[Knob::File(ALLOW_WRITES.into())]).await?;
        } else if !dut.has_module("msr").await? {
            return Ok(Err("pcm-iio was not tried, since it needs the msr module, which a run loads".into()));
        }
    }
    // The screen table lists the devices under each stack in every release.
    let mut stack = match sample(dut, &[]).await? {
        Ok(table) => dut.machine.pci().and_then(|nic| table.holding(nic).ok()).map(Stack::to_string),
        Err(cause) => return Ok(Err(cause)),
    };
    if let (None, Some(&root_port)) = (&stack, dut.machine.pci_path.first()) {
        stack = sample(dut, &["-csv", "-root-port"])
            .await?
            .ok()
            .and_then(|csv| Some(csv.holding(root_port).ok()?.to_string()));
    }
    Ok(Ok(Box::new(PcmIio { tool, stack })))
}

async fn sample(dut: &mut Host, options: &[&str]) -> Result<Result<PcmCapture, String>> {
    let command = Command::new("try pcm-iio", TRY)
        .args([ALLOW_WRITES, LAUNCH, &dut.config.pcm_iio, "0.2", "-i=1"])
        .args(options);
    let output = dut.attempt(command.limit(PROBE_LIMIT)).await?;
    Ok(pcm::read(output.stdout.as_bytes(), EVERY_LINE).map_err(|error| explain(&output.stderr, &error)))
}

fn explain(stderr: &str, error: &CaptureError) -> String {
    if matches!(error, CaptureError::LateSamples { .. }) {
        return error.to_string();
    }
    pcm::failure(stderr).map_or_else(|| last_words(NAME, stderr, error), |known| known.to_string())
}

impl PcmIio {
    /// The stack that PCM's map puts the NIC under, or else the only one that moved the NIC's bytes.
    fn nics_stack<'a>(&self, stacks: &'a [Stack], fitting: &[&'a Stack]) -> Result<&'a Stack, String> {
        if let Some(name) = &self.stack {
            let listed = stacks.iter().find(|stack| stack.to_string() == *name);
            return listed.ok_or_else(|| format!("pcm-iio no longer lists {name}"));
        }
        match fitting {
            [stack] => Ok(stack),
            [] => Err("pcm-iio does not list the NIC, and no stack moved just what the NIC did".into()),
            several => Err(format!(
                "pcm-iio does not list the NIC, and {} each moved what the NIC did",
                several.iter().join(" and ")
            )),
        }
    }
}

impl Collector for PcmIio {
    fn name(&self) -> &'static str {
        NAME
    }

    fn command(&self, output: &str, interval: Duration, limit: Duration) -> Option<Vec<String>> {
        let script = ["sh", "-c", WATCH, NAME, output].map(String::from);
        let arguments = [
            format!("{:.3}", interval.as_secs_f64()),
            LAUNCH.into(),
            self.tool.clone(),
            // pcm-iio ignores SIGHUP, so it must also end by itself.
            format!("-i={:.0}", limit.div_duration_f64(interval)),
        ];
        Some(script.into_iter().chain(arguments).collect())
    }

    fn rates(&self, capture: &Capture<'_>, evidence: &mut TrialOutput) -> Result<IommuRates, String> {
        let samples = pcm::read(capture.job.samples.as_bytes(), capture.window.clone());
        let samples = samples.map_err(|error| explain(&capture.job.stderr, &error))?;
        evidence.warnings.extend(samples.warnings.iter().cloned());
        let fits = |stack: &&Stack| capture.nic.mismatch(stack.traffic()).is_none();
        let fitting = samples.stacks.iter().filter(fits).collect_vec();
        let stack = self.nics_stack(&samples.stacks, &fitting)?;
        let gbps = |bytes| significant(Gbps::from(bytes).0, 4);
        let account = format!(
            "stack: {stack}\nstack_gbps: {}\nnic_gbps: {}\n",
            gbps(stack.traffic()),
            gbps(capture.nic.bytes)
        );
        evidence.raw.insert("pcm-iio.stack.txt".into(), account);
        if let Some(mismatch) = capture.nic.mismatch(stack.traffic()) {
            let hint = fitting.first().map(|other| format!("; the traffic seems to be on {other}"));
            return Err(mismatch.describe(&stack.to_string()) + &hint.unwrap_or_default());
        }
        // A NIC can span several root ports, but not if one of them moved all its bytes.
        let foreign_share = 1.0 - stack.busiest_part.0 / stack.traffic().0;
        if foreign_share > TOLERATED_FOREIGN_SHARE && capture.nic.mismatch(stack.busiest_part).is_none() {
            return Err(Mismatch::TooMany.describe(&stack.to_string()));
        }
        Ok(stack.rates())
    }
}
