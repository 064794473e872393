//! A trial's figures second by second.

use iommu_lab_counters::{IommuMetrics, LineWindow};
use iommu_lab_types::{Metrics, Seconds, Source, column};
use itertools::Itertools;

use super::collectors::{UsedCollector, finite};
use super::file_names::{self, Stream};
use super::goodput::{self, total_received};
use super::window::{Span, Window};
use super::{ParsedTrial, metrics};
use crate::base::raw_files::RawFiles;
use crate::collector::{Notes, Reading};

/// A step's excerpt of a capture reaches this many steps to each side, so that its samples are whole.
const MARGIN_STEPS: usize = 2;

/// Returns `series.csv`, given the middle and the metrics of each step. A single step makes no series.
pub fn file(source: Source, steps: &[(Seconds, Metrics)]) -> RawFiles {
    let mut files = RawFiles::default();
    if steps.len() < 2 {
        return files;
    }
    // Column names and numbers hold nothing that CSV would have to quote.
    let names =
        steps.iter().flat_map(|(_, metrics)| metrics.keys()).map(String::as_str).unique().collect_vec();
    let mut text = [column::TIME_S, column::SOURCE].iter().chain(&names).join(",") + "\n";
    for (time, metrics) in steps {
        let figures = names.iter().map(|name| metrics.get(*name).map(f64::to_string).unwrap_or_default());
        text += &[time.0.to_string(), source.to_string()].into_iter().chain(figures).join(",");
        text.push('\n');
    }
    files.insert(file_names::SERIES.into(), text);
    files
}

/// Returns the middle and the metrics of each step of the window. A goodput that the client claims is
/// known only for the whole trial. Only the collectors that were believed for the whole window are read.
pub(super) fn steps(
    trial: &ParsedTrial<'_>,
    is_goodput_claimed: bool,
    believed: &[(UsedCollector<'_>, Reading)],
) -> Vec<(Seconds, Metrics)> {
    let captures =
        believed.iter().map(|(used, reading)| SampleFile::new(trial, *used, reading)).collect_vec();
    let step = |span: Span<'_>| {
        let deliveries = if is_goodput_claimed {
            Vec::new()
        } else {
            goodput::deliveries(trial, span).unwrap_or_default()
        };
        let goodput = total_received(&deliveries);
        let mut iommu = IommuMetrics::default();
        let mut figures = Metrics::new();
        for capture in &captures {
            let (samples, lines) = capture.excerpt(&trial.window, span);
            let reading =
                capture.used.read_span(trial, span, (&samples, lines), goodput, &mut Notes::default());
            // Within a step, nothing shows whether the samples that were kept stand for it.
            let reading = reading.ok().filter(|reading| reading.gaps.is_empty()).unwrap_or_default();
            if capture.used.collector.counts_iommu() {
                iommu = reading.iommu.metrics(Some(goodput), &mut Vec::new());
            }
            figures.extend(finite(reading.figures));
        }
        let mut metrics = metrics::of_span(trial, span, &deliveries, &iommu);
        metrics.extend(figures);
        let end = trial.window.between(0, span.snapshots[1]).dut.length()?;
        Some((Seconds(end.0 - span.dut.length()?.0 / 2.0), metrics))
    };
    trial.window.well_timed_steps().filter_map(step).collect()
}

/// The lines that a collector's job wrote.
struct SampleFile<'a> {
    used: UsedCollector<'a>,
    lines: Vec<&'a str>,
    must_stay_whole: bool,
}

impl<'a> SampleFile<'a> {
    fn new(trial: &ParsedTrial<'a>, used: UsedCollector<'a>, reading: &Reading) -> Self {
        let lines = used.output(trial.files, Stream::Samples).split_inclusive('\n').collect();
        Self { used, lines, must_stay_whole: reading.needs_all_samples }
    }

    /// Returns the head of the file and the lines near a step, with the step's own lines among those.
    /// The rest is left out so that the cost stays linear in the trial's length.
    fn excerpt(&self, window: &Window, step: Span<'_>) -> (String, LineWindow) {
        let own_lines = self.used.lines(step);
        if self.must_stay_whole {
            return (self.lines.concat(), own_lines);
        }
        let count_before = |line: u64| (line as usize - 1).min(self.lines.len());
        let head_length = count_before(self.used.lines(window.whole()).start);
        let [first, last] = step.snapshots;
        let nearby = self.used.lines(window.between(first.saturating_sub(MARGIN_STEPS), last + MARGIN_STEPS));
        let start = count_before(nearby.start);
        let reaches_the_end = last + MARGIN_STEPS > window.last_index();
        let end = if reaches_the_end { self.lines.len() } else { count_before(nearby.end) };

        let kept = [&self.lines[..head_length], self.lines.get(start..end).unwrap_or_default()];
        let renumbered = |line: u64| (head_length + count_before(line).saturating_sub(start) + 1) as u64;
        (kept.concat().concat(), renumbered(own_lines.start)..renumbered(own_lines.end))
    }
}
