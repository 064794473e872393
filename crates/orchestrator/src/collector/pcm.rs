//! Intel PCM's pcm-iio.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::pcm::{self, PcmCapture, Stack};
use iommu_lab_counters::{EVERY_LINE, IommuRates};
use iommu_lab_types::{Gbps, significant};

use super::{Capture, Collector, Manner, PROBE_LIMIT, Probed, last_words};
use crate::host::{Host, Knob};
use crate::shell::Command;
use crate::testbed::Evidence;

const NAME: &str = "pcm-iio";
/// pcm-iio takes its event file from the working folder first. A build from source keeps it beside
/// the program; anywhere else a stray one would silently change the events.
const LAUNCH: &str = r#"tool=$(command -v "$1") || exit 127; shift; cd "${tool%/*}/" && exec "$tool" "$@""#;
/// pcm-iio turns this on, and leaves it so.
const ALLOW_WRITES: &str = "/sys/module/msr/parameters/allow_writes";
const TRY: &str = include_str!("try-pcm.sh");
/// The stack's bytes over the NIC's. Descriptors make it a little more than 1.
const AGREES: std::ops::Range<f64> = 0.85..1.35;
const BELIEVABLE: std::ops::Range<f64> = 0.5..2.0;

struct PcmIio {
    tool: String,
    /// `None` where PCM's map of the machine lacks the NIC.
    stack: Option<String>,
}

pub(super) async fn probe(dut: &mut Host, manner: Manner) -> Result<Probed> {
    let tool = dut.config.pcm_iio.clone();
    if dut.attempt(Command::new("look for pcm-iio", r#"command -v "$1""#).arg(&tool)).await?.status != 0 {
        return Ok(Err(format!("{tool} is not installed (on a Xeon: sudo apt-get install pcm)")));
    }
    if dut.machine.intel_model.is_some() {
        if manner == Manner::Prepare {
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

fn explain(stderr: &str, error: &impl ToString) -> String {
    pcm::failure(stderr)
        .map_or_else(|| last_words(NAME, stderr, error.to_string()), |known| known.to_string())
}

impl Collector for PcmIio {
    fn name(&self) -> &'static str {
        NAME
    }

    fn command(&self, output: &str, interval: Duration, limit: Duration) -> Option<Vec<String>> {
        let options = [
            format!("{:.3}", interval.as_secs_f64()),
            format!("-csv={output}"),
            format!("-i={:.0}", limit.div_duration_f64(interval)),
        ];
        Some(["sh", "-c", LAUNCH, NAME, &self.tool].map(String::from).into_iter().chain(options).collect())
    }

    fn rates(&self, capture: &Capture<'_>, evidence: &mut Evidence) -> Result<IommuRates, String> {
        let samples = pcm::read(capture.job.samples.as_bytes(), capture.window.clone());
        let samples = samples.map_err(|error| explain(&capture.job.stderr, &error))?;
        evidence.warnings.extend(samples.warnings.iter().cloned());
        let busiest = samples.busiest().ok_or("pcm-iio listed no stack")?;
        let stack = match &self.stack {
            Some(name) => samples
                .stacks
                .iter()
                .find(|stack| stack.to_string() == *name)
                .ok_or(format!("pcm-iio no longer lists {name}"))?,
            None => {
                evidence.warnings.push(format!(
                    "pcm-iio does not list the NIC, so the busiest stack was taken: {busiest}"
                ));
                busiest
            }
        };
        let gbps = |bytes| significant(Gbps::from(bytes).0, 4);
        let account = format!(
            "stack: {stack}\nstack_gbps: {}\nnic_gbps: {}\n",
            gbps(stack.traffic()),
            gbps(capture.nic_traffic)
        );
        evidence.raw.insert("pcm-iio.stack.txt".into(), account);

        let share = |stack: &Stack| stack.traffic().0 / capture.nic_traffic.0;
        let relation = if share(stack) < 1.0 {
            "less than the NIC"
        } else {
            "more than the NIC, so another busy device may share it"
        };
        if !BELIEVABLE.contains(&share(stack)) {
            let likely = samples.stacks.iter().find(|other| AGREES.contains(&share(other)));
            let hint =
                likely.map(|other| format!("; the traffic seems to be on {other}")).unwrap_or_default();
            return Err(format!("the counts are suspect: {stack} moved far {relation}{hint}"));
        }
        if !AGREES.contains(&share(stack)) {
            evidence.warnings.push(format!("{stack} moved somewhat {relation}"));
        }
        Ok(stack.rates())
    }
}
