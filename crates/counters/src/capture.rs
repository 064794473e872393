//! Reads a capture made by hand: finds which tool wrote it, picks a stack and forms the ratios.

use std::io::{Cursor, Read};

use indexmap::IndexMap;
use iommu_lab_types::{ByteRate, Gbps, PciAddress};
use itertools::Itertools;
use serde::Serialize;

use crate::lines::{EVERY_LINE, decoded, each_line};
use crate::{CaptureError, IommuMetrics, IommuRates, pcm, perf};

/// How much of a file is read to tell which tool wrote it. This is more than the longest line allowed,
/// so that a line which is too long is reported as such.
const HEAD_BYTES: u64 = (1 << 20) + (1 << 16);
/// Below 100 Mbit/s a stack carries housekeeping, not a workload.
const IDLE: ByteRate = ByteRate(12.5e6);
/// A stack's bytes are sampled, so they can come out this far below the goodput that they include.
const MIN_SHARE_OF_GOODPUT: f64 = 0.8;
/// Headers and descriptors add this much to full-sized packets at most, and more to small ones.
const USUAL_SHARE_OF_GOODPUT: f64 = 1.35;
const MAX_SHARE_OF_GOODPUT: f64 = 2.0;
/// A PMU with this share of the busiest one's lookups may as well be the NIC's.
const RIVAL_SHARE: f64 = 0.1;

/// Which of a capture's IIO stacks or PMUs to report.
#[derive(Debug, Clone)]
pub enum StackChoice {
    Busiest,
    Named(String),
    /// The stack above this device or root port.
    Holding(PciAddress),
}

/// What the per-MiB and per-page figures are divided by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum BytesBasis {
    Goodput,
    IbWrite,
    IbRead,
}

/// The answer of `iommu-lab counters`. Its field names are the JSON keys.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub tool: &'static str,
    pub samples: usize,
    pub stack: Option<String>,
    #[serde(flatten)]
    pub metrics: IommuMetrics,
    pub bytes_basis: Option<BytesBasis>,
    pub bytes_per_s: Option<ByteRate>,
    /// The mean of every event, per second. One that was not counted is null.
    pub events_per_s: IndexMap<String, Option<f64>>,
    pub warnings: Vec<String>,
}

/// Reads a capture of either tool. With a `goodput`, the ratios are to that, and otherwise to PCIe bytes.
pub fn summarise(
    input: impl Read,
    choice: &StackChoice,
    goodput: Option<Gbps>,
) -> Result<Summary, CaptureError> {
    let mut input = decoded(input);
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    let tool = recognise(&head)?;
    let input = Cursor::new(head).chain(input);
    let (mut summary, rates) = match tool {
        Tool::Pcm => of_pcm(&pcm::read(input, EVERY_LINE)?, choice, goodput)?,
        Tool::Perf => of_perf(&perf::read(input, EVERY_LINE)?, choice, goodput)?,
    };
    summary.add_ratios(&rates, goodput);
    Ok(summary)
}

enum Tool {
    Pcm,
    Perf,
}

fn recognise(head: &[u8]) -> Result<Tool, CaptureError> {
    if !head.contains(&b'\n') && head.trim_ascii().contains(&b'\r') {
        return Err(CaptureError::malformed(
            1,
            r"lines end in a carriage return alone; convert with tr '\r' '\n'",
        ));
    }
    let mut tool = None;
    each_line(head, |line| {
        if tool.is_none() && pcm::is_header(line.text) {
            tool = Some(Tool::Pcm);
        } else if tool.is_none() && perf::is_reading(line.text) {
            tool = Some(Tool::Perf);
        }
        Ok(())
    })?;
    tool.ok_or_else(|| {
        let text = String::from_utf8_lossy(head);
        match perf::failure(&text).or_else(|| pcm::failure(&text)) {
            Some(failure) => failure,
            None if text.contains("Performance Counter Monitor") => CaptureError::NoSamples("pcm-iio"),
            None => CaptureError::UnknownFormat,
        }
    })
}

fn of_pcm(
    capture: &pcm::PcmCapture,
    choice: &StackChoice,
    goodput: Option<Gbps>,
) -> Result<(Summary, IommuRates), CaptureError> {
    let mut summary = Summary::new("pcm-iio", capture.samples, &capture.warnings);
    let stack = match choice {
        StackChoice::Named(name) => capture.named(name, &mut summary.warnings)?,
        StackChoice::Holding(address) => capture.holding(*address)?,
        StackChoice::Busiest => unnamed_stack(capture, goodput, &mut summary.warnings)?,
    };
    stack.check_for_inflation()?;
    if let Some(other) = capture.busiest().filter(|other| stack.traffic() < IDLE && other.traffic() > IDLE) {
        summary.warnings.push(format!("the traffic is on another stack, {other}"));
    }
    // Late slices inflate the stack's own bytes as much as its misses, but not the goodput.
    if goodput.is_some() && !capture.is_timed {
        summary.warnings.push(
            "the capture does not show whether pcm-iio waited for a CPU, which inflates its counts; on a busy host, record under `chrt -f 1`".into(),
        );
    }
    summary.stack = Some(stack.to_string());
    summary.events_per_s = stack.means.iter().map(|(event, mean)| (event.clone(), Some(*mean))).collect();
    Ok((summary, stack.rates()))
}

/// Returns the stack that carried the goodput, or else the busiest.
fn unnamed_stack<'a>(
    capture: &'a pcm::PcmCapture,
    goodput: Option<Gbps>,
    warnings: &mut Vec<String>,
) -> Result<&'a pcm::Stack, CaptureError> {
    let busiest = capture.busiest().ok_or(CaptureError::NoSamples("pcm-iio"))?;
    let could_be_the_nics = |stack: &&pcm::Stack| {
        let byte_match = goodput.and_then(|goodput| ByteMatch::of(&stack.rates(), goodput.into()));
        matches!(byte_match, Some(ByteMatch::Close | ByteMatch::Loose))
    };
    match capture.stacks.iter().filter(could_be_the_nics).collect_vec()[..] {
        [stack] if stack.traffic() < busiest.traffic() => {
            warnings.push(format!("no stack was named; took the one whose bytes fit --gbps, {stack}"));
            Ok(stack)
        }
        [] | [_] => {
            warnings.push(format!("no stack was named; took the busiest, {busiest}"));
            Ok(busiest)
        }
        [first, second, ..] => Err(CaptureError::Selection(format!(
            "both {first} and {second} moved enough for --gbps; name the NIC's with --stack or --device"
        ))),
    }
}

/// How a stack's bytes compare with the goodput that the user gave.
enum ByteMatch {
    TooFew,
    Close,
    /// Well above the goodput, as with small packets, or with another device on the stack.
    Loose,
    TooMany,
}

impl ByteMatch {
    /// Returns `None` if no bytes were counted.
    fn of(rates: &IommuRates, goodput: ByteRate) -> Option<Self> {
        let shares =
            [rates.inbound_write, rates.inbound_read].into_iter().flatten().map(|bytes| bytes.0 / goodput.0);
        // Duplex goodput is the sum of both directions, and a forwarder moves its goodput in each.
        let larger_direction = shares.clone().reduce(f64::max)?;
        Some(if shares.sum::<f64>() < MIN_SHARE_OF_GOODPUT {
            Self::TooFew
        } else if larger_direction <= USUAL_SHARE_OF_GOODPUT {
            Self::Close
        } else if larger_direction <= MAX_SHARE_OF_GOODPUT {
            Self::Loose
        } else {
            Self::TooMany
        })
    }
}

fn of_perf(
    capture: &perf::PerfCapture,
    choice: &StackChoice,
    goodput: Option<Gbps>,
) -> Result<(Summary, IommuRates), CaptureError> {
    let mut summary = Summary::new("perf", capture.samples, &capture.warnings);
    let name = |total: &perf::EventTotal| total.scope.iter().chain([&total.event]).join(" ");
    summary.events_per_s = capture.events.iter().map(|total| (name(total), total.per_s)).collect();
    let refuse = |problem: String| {
        let known = capture.units.iter().map(|unit| &unit.name).join(", ");
        let known = if known.is_empty() { "none".into() } else { known };
        CaptureError::Selection(format!(
            "{problem}; name a PMU with --stack (the capture's IOMMU PMUs: {known})"
        ))
    };
    let unit = match choice {
        StackChoice::Holding(_) => return Err(refuse("perf's output holds no PCI addresses".into())),
        StackChoice::Named(name) => {
            let fits = |unit: &&perf::Unit| {
                unit.name.eq_ignore_ascii_case(name) || unit.name.ends_with(&format!("/{name}"))
            };
            let unit = capture.units.iter().filter(fits).exactly_one();
            Some(unit.map_err(|_| refuse(format!("`{name}` does not name one PMU")))?)
        }
        StackChoice::Busiest => {
            let activity = |unit: &perf::Unit| unit.rates.lookups.or(unit.rates.misses).unwrap_or_default().0;
            let unit = capture.units.iter().max_by(|a, b| activity(a).total_cmp(&activity(b)));
            let rival_threshold = unit.map(activity).unwrap_or_default() * RIVAL_SHARE;
            let busy_units = capture.units.iter().filter(|unit| activity(unit) > rival_threshold).count();
            if goodput.is_some() && busy_units > 1 {
                return Err(refuse(
                    "several IOMMUs were busy, and any could be the one that carried --gbps".into(),
                ));
            }
            if let Some(unit) = unit {
                summary.warnings.push(format!("no PMU was named; took the busiest, {}", unit.name));
            }
            unit
        }
    };
    summary.stack = unit.map(|unit| unit.name.clone());
    Ok((summary, unit.map(|unit| unit.rates.clone()).unwrap_or_default()))
}

impl Summary {
    fn new(tool: &'static str, samples: usize, warnings: &[String]) -> Self {
        Self {
            tool,
            samples,
            stack: None,
            metrics: IommuMetrics::default(),
            bytes_basis: None,
            bytes_per_s: None,
            events_per_s: IndexMap::new(),
            warnings: warnings.to_vec(),
        }
    }

    /// Divides the rates by the goodput, or else by the stack's own bytes, and warns where the two disagree.
    fn add_ratios(&mut self, rates: &IommuRates, goodput: Option<Gbps>) {
        let written = rates.inbound_write.map(|bytes| (BytesBasis::IbWrite, bytes));
        let read = rates.inbound_read.map(|bytes| (BytesBasis::IbRead, bytes));
        let pcie = written.into_iter().chain(read).reduce(|a, b| if b.1 > a.1 { b } else { a });
        let divisor = goodput.map(|gbps| (BytesBasis::Goodput, gbps.into())).or(pcie);
        self.bytes_basis = divisor.map(|(basis, _)| basis);
        self.bytes_per_s = divisor.map(|(_, bytes)| bytes);

        let mut traffic = self.bytes_per_s;
        let mut warn = |text: &str| self.warnings.push(text.to_owned());
        let pcie_bytes = pcie.map(|(_, bytes)| bytes);
        if pcie_bytes.is_some_and(|bytes| bytes < IDLE) {
            warn("the stack is idle: it moved less than 100 Mbit/s");
        } else if rates.is_silent() {
            warn("the IOMMU counted nothing: it is off or passing through");
        }
        match (self.bytes_basis, goodput.and_then(|goodput| ByteMatch::of(rates, goodput.into()))) {
            (_, Some(ByteMatch::TooFew)) => {
                warn(
                    "the stack moved less than --gbps, so no ratios are given; is it the NIC's, and did the traffic last through the capture?",
                );
                traffic = None;
            }
            (_, Some(ByteMatch::TooMany)) => {
                warn(
                    "the stack moved more than twice --gbps, so no ratios are given; without --gbps they are to its own bytes",
                );
                traffic = None;
            }
            (_, Some(ByteMatch::Loose)) => {
                warn(
                    "the stack moved much more than --gbps; unless the packets were small, its misses are not all the NIC's",
                );
            }
            (Some(BytesBasis::IbWrite), _) => {
                warn("without --gbps, bytes are the stack's inbound PCIe writes, headers included")
            }
            (Some(BytesBasis::IbRead), _) => {
                warn("without --gbps, bytes are the stack's inbound PCIe reads, headers included")
            }
            (None, _) if rates.misses.is_some() => {
                warn("the capture counts no bytes; give the goodput with --gbps")
            }
            _ => {}
        }
        if rates.misses.is_none() {
            warn("the capture gives no rate of IOTLB misses");
        }
        self.metrics = rates.metrics(traffic, &mut self.warnings);
    }
}
