//! Hands each collector its raw files, and decides whether to believe what it reads from them.

use iommu_lab_counters::{IommuMetrics, IommuRates, LineWindow};
use iommu_lab_types::{ByteRate, Direction, EventRate, Facts, Metrics, Role, column};
use itertools::Itertools;

use super::ParsedTrial;
use super::file_names::{self, Moment, Stream};
use super::gaps::check_gaps;
use super::goodput::{Step, forwarded};
use super::metrics::kernel_nic_counts;
use super::setup::{CollectorSetup, TrialSetup};
use super::snapshot::Interval;
use super::window::{Span, read_one};
use crate::base::raw_files::RawFiles;
use crate::collector::{self, Capture, Collector, DeviceTraffic, Notes, Reading, Timing, WindowPart};

/// A collector's own window stands for the measured one if it saw at least this share of its packet rate.
const MIN_LOAD_SHARE: f64 = 0.5;

/// A collector that a trial used.
#[derive(Clone, Copy)]
pub(super) struct UsedCollector<'a> {
    pub collector: &'static dyn Collector,
    setup: &'a CollectorSetup,
}

/// What the collectors found that sampled during the window.
#[derive(Default)]
pub(super) struct WindowReadings<'a> {
    pub iommu: IommuMetrics,
    pub figures: Metrics,
    /// The collectors that gave figures, with what they read.
    pub usable: Vec<(UsedCollector<'a>, Reading)>,
}

/// The warning for a DUT on which no IOMMU counters work.
pub fn no_counters(cause: &str) -> String {
    format!("the DUT has no IOMMU counters, so misses and M stay empty: {cause}")
}

fn used(setup: &TrialSetup) -> impl Iterator<Item = UsedCollector<'_>> {
    setup
        .collectors
        .iter()
        .filter_map(|setup| Some(UsedCollector { collector: collector::named(&setup.name)?, setup }))
}

/// Whether one of the trial's collectors fills this column.
pub(super) fn give_column(setup: &TrialSetup, name: &str) -> bool {
    used(setup).any(|used| used.collector.columns().contains(&name))
}

/// Reads the collectors that sampled during the window. One that fails leaves a warning.
pub(super) fn read_window<'a>(
    trial: &ParsedTrial<'a>,
    goodput: ByteRate,
    notes: &mut Notes,
) -> WindowReadings<'a> {
    if let Some(cause) = &trial.setup.no_counters_cause {
        notes.warnings.push(no_counters(cause));
    }
    let mut readings = WindowReadings::default();
    for used in used(trial.setup).filter(|used| used.collector.timing() == Timing::DuringWindow) {
        if used.collector.counts_iommu() {
            notes.details.insert(column::COUNTERS.into(), used.collector.name().into());
        }
        match used.read_whole_window(trial, goodput, notes) {
            Ok(reading) if used.collector.counts_iommu() => {
                readings.iommu = reading.iommu.metrics(Some(goodput), &mut notes.warnings);
                if readings.iommu.iotlb_misses_per_s.is_some() {
                    readings.figures.extend(finite(reading.figures.clone()));
                    readings.usable.push((used, reading));
                }
            }
            Ok(reading) => {
                readings.figures.extend(finite(reading.figures.clone()));
                readings.usable.push((used, reading));
            }
            Err(cause) => notes.warnings.push(used.left_empty(&cause)),
        }
    }
    readings
}

/// Reads the collectors that sampled after the window. One that fails leaves a warning.
pub(super) fn read_after_window(trial: &ParsedTrial<'_>, notes: &mut Notes) -> Metrics {
    let mut figures = Metrics::new();
    for used in used(trial.setup).filter(|used| used.collector.timing() == Timing::AfterWindow) {
        let capture = used.capture(trial, WindowPart::default());
        match used.read(&capture, notes) {
            Ok(reading) if saw_too_few_packets(&reading, &capture) => {
                let cause = "each time that it was collected, the traffic fell by more than half";
                notes.warnings.push(used.left_empty(cause));
            }
            Ok(reading) => figures.extend(finite(reading.figures)),
            Err(cause) => notes.warnings.push(used.left_empty(&cause)),
        }
    }
    figures
}

/// Whether a collector that has just sampled after the window saw too little traffic, and should try again.
pub fn is_load_too_light(
    collector: &dyn Collector,
    facts: &Facts,
    files: &RawFiles,
    nic: &str,
    directions: &[Direction],
) -> bool {
    let window_packets =
        match [Moment::Open, Moment::Close].map(|moment| read_one(files, Role::Dut, moment, nic)) {
            [Ok(start), Ok(end)] => Interval { start: &start, end: &end }.packet_rate(directions),
            _ => None,
        };
    let capture = Capture { files, facts, nic, directions, window_packets, part: WindowPart::default() };
    collector
        .read(&capture, &mut Notes::default())
        .is_ok_and(|reading| saw_too_few_packets(&reading, &capture))
}

fn saw_too_few_packets(reading: &Reading, capture: &Capture<'_>) -> bool {
    reading.packets.zip(capture.window_packets).is_some_and(|(seen, usual)| seen.0 < usual.0 * MIN_LOAD_SHARE)
}

/// Leaves out the figures that JSON cannot hold.
pub(super) fn finite(mut figures: Metrics) -> Metrics {
    figures.retain(|_, figure| figure.is_finite());
    figures
}

impl UsedCollector<'_> {
    /// Returns one of the outputs of its job.
    pub fn output(self, files: &RawFiles, stream: Stream) -> &str {
        files.text(&file_names::job(Role::Dut, &self.collector.job_name(), stream))
    }

    /// Returns the lines that its job wrote during a span.
    pub fn lines(self, span: Span<'_>) -> LineWindow {
        let job = self.collector.job_name();
        span.dut.start.sample_lines(&job) + 1..span.dut.end.sample_lines(&job) + 1
    }

    /// Reads the `lines` of `samples`, which were written during `span`.
    pub fn read_span(
        self,
        trial: &ParsedTrial<'_>,
        span: Span<'_>,
        (samples, lines): (&str, LineWindow),
        goodput: ByteRate,
        notes: &mut Notes,
    ) -> Result<Reading, String> {
        let part = WindowPart {
            samples,
            stderr: self.output(trial.files, Stream::Stderr),
            lines,
            snapshots: span.snapshots,
            traffic: device_traffic(trial, span, goodput),
        };
        self.read(&self.capture(trial, part), notes)
    }

    fn read_whole_window(
        self,
        trial: &ParsedTrial<'_>,
        goodput: ByteRate,
        notes: &mut Notes,
    ) -> Result<Reading, String> {
        let span = trial.window.whole();
        let samples = self.output(trial.files, Stream::Samples);
        let reading = self.read_span(trial, span, (samples, self.lines(span)), goodput, notes)?;
        let name = self.collector.name();
        if let Some(mode) = trial.setup.dut.iommu.filter(|mode| mode.translates())
            && is_suspiciously_silent(trial, &reading.iommu)
        {
            return Err(format!("{name} counted nothing although the IOMMU is {mode}"));
        }
        if span.dut.end.ended_jobs.contains_key(&self.collector.job_name()) {
            return Err(format!("{name} ended before the window did"));
        }
        let with_lines = |step: Span<'_>| Some((Step::of(trial, step)?, self.lines(step)));
        check_gaps(&reading.gaps, &trial.window.well_timed_steps().filter_map(with_lines).collect_vec())?;
        Ok(reading)
    }

    fn read(self, capture: &Capture<'_>, notes: &mut Notes) -> Result<Reading, String> {
        match &self.setup.failure {
            Some(cause) => Err(cause.clone()),
            None => self.collector.read(capture, notes),
        }
    }

    fn capture<'a>(&'a self, trial: &'a ParsedTrial<'_>, part: WindowPart<'a>) -> Capture<'a> {
        let directions = trial.load.directions();
        Capture {
            files: trial.files,
            facts: &self.setup.facts,
            nic: &trial.setup.dut.nic,
            directions,
            window_packets: trial.window.whole().dut.packet_rate(directions),
            part,
        }
    }

    fn left_empty(self, cause: &str) -> String {
        if self.collector.counts_iommu() {
            format!("misses and M are left empty: {cause}")
        } else {
            format!("the columns of `{}` are left empty: {cause}", self.collector.name())
        }
    }
}

/// An IOMMU that translates has lookups and misses. But a forwarder's pool on hugepages can fit in the
/// IOTLB, so that a collector which counts only misses rightly sees none.
fn is_suspiciously_silent(trial: &ParsedTrial<'_>, rates: &IommuRates) -> bool {
    let may_never_miss = rates.lookups.is_none() && forwarded(trial, trial.window.whole()).is_some();
    rates.is_silent() && !may_never_miss
}

/// Returns what the DUT's NIC moved, by the kernel's count or else by the forwarder's.
fn device_traffic(trial: &ParsedTrial<'_>, span: Span<'_>, goodput: ByteRate) -> DeviceTraffic {
    if let (Some(nic), Some(length)) = (kernel_nic_counts(trial, span), span.dut.length()) {
        return DeviceTraffic {
            bytes: ByteRate::over(nic.rx_bytes.saturating_add(nic.tx_bytes), length),
            transfers: EventRate(nic.rx_packets.saturating_add(nic.tx_packets) as f64 / length.0),
            goodput,
        };
    }
    let directions = trial.load.directions().len() as f64;
    let packets = forwarded(trial, span).map_or(0.0, |forwarded| forwarded.packets.0);
    DeviceTraffic {
        bytes: ByteRate(goodput.0 * directions),
        transfers: EventRate(packets * directions),
        goodput,
    }
}
