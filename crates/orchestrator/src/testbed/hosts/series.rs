//! A trial's figures second by second.

use anyhow::Result;
use iommu_lab_counters::IommuMetrics;
use iommu_lab_types::{ByteRate, Seconds, column};
use itertools::Itertools;

use super::metrics::{Measurement, goodput};
use super::snapshot::length;
use super::window::Span;
use crate::host::JobOutput;
use crate::testbed::TrialOutput;

impl Measurement<'_> {
    /// With `is_claimed`, the goodput is known only for the whole trial.
    pub(super) fn keep_series(&self, is_claimed: bool, evidence: &mut TrialOutput) -> Result<()> {
        let lines = self.samples.samples.split_inclusive('\n').collect_vec();
        // Counts that were not believed for the whole window are not for a part of it.
        let is_counted = evidence.metrics.contains_key(column::MISSES_PER_S);
        let step = |span: Span<'_>| {
            let by_way = self.deliveries(span).filter(|_| !is_claimed).unwrap_or_default();
            let iommu = if is_counted {
                self.iommu_within(span, &lines, goodput(&by_way))
            } else {
                IommuMetrics::default()
            };
            let end = length(self.window.between(0, span.places[1]).dut)?;
            Some((Seconds(end.0 - length(span.dut)?.0 / 2.0), self.figures(span, &by_way, &iommu)))
        };
        let source = self.pair.dut.base.machine.source();
        evidence.keep_series(source, &self.window.steps().filter_map(step).collect_vec())
    }

    /// Reads only the capture's head and the lines near the span, or a long trial would take its square.
    fn iommu_within(&self, span: Span<'_>, lines: &[&str], goodput: ByteRate) -> IommuMetrics {
        let line_counts =
            |span: Span<'_>| span.dut.map(|edge| (edge.collector_lines as usize).min(lines.len()));
        let ([head, _], [open, close]) = (line_counts(self.window.whole()), line_counts(span));
        let [from, to] =
            line_counts(self.window.between(span.places[0].saturating_sub(2), span.places[1] + 2));
        let near = lines
            .get(from..if span.places[1] + 2 > self.window.whole().places[1] { lines.len() } else { to })
            .unwrap_or_default();
        let job = JobOutput { samples: [&lines[..head], near].concat().concat(), ..JobOutput::default() };
        let place = |line: usize| (head + line.saturating_sub(from) + 1) as u64;
        let rates = self.rates(span, &job, place(open)..place(close), goodput, &mut TrialOutput::default());
        rates.unwrap_or_default().metrics(Some(goodput), &mut Vec::new())
    }
}
