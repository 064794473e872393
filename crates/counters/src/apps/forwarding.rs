//! dpdk-testpmd's statistics of one port, as `--stats-period` prints them.

use iommu_lab_types::EventRate;

use super::number_after;
use crate::LineWindow;

/// One report. Its counts run from the start, and its rate covers the time since the report before.
#[derive(Debug, Clone, Copy, Default)]
struct Period {
    first_line: u64,
    received: f64,
    missed: f64,
    sent_per_s: f64,
}

/// All of a forwarder's reports, in their order.
#[derive(Debug, Clone, Default)]
pub struct Periods(Vec<Period>);

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Forwarded {
    pub packets: EventRate,
    /// The share of the packets that reached the NIC and found no descriptor.
    pub drop_pct: Option<f64>,
}

impl Periods {
    pub fn parse(output: &str) -> Self {
        let mut periods = Vec::new();
        let mut open = None;
        for (first_line, line) in (1..).zip(output.split_inclusive('\n').filter(|line| line.ends_with('\n')))
        {
            if let Some((received, missed)) =
                number_after(line, "RX-packets:").zip(number_after(line, "RX-missed:"))
            {
                open = Some(Period { first_line, received, missed, sent_per_s: 0.0 });
            } else if let Some(sent_per_s) = number_after(line, "Tx-pps:") {
                periods.extend(open.take().map(|period| Period { sent_per_s, ..period }));
            }
        }
        Self(periods)
    }

    /// Returns the mean over the periods that were printed within `window`, leaving out the first `skipped`.
    pub fn within(&self, window: &LineWindow, skipped: usize) -> Option<Forwarded> {
        let before = |line: u64| self.0.partition_point(|period| period.first_line < line);
        // The very first period has none before it, from which its counts could be told.
        let start = (before(window.start) + skipped).max(1);
        let periods = self.0.get(start..before(window.end))?;
        let earlier = self.0.get(start - 1)?;
        let last = periods.last()?;
        let received = last.received - earlier.received;
        let missed = last.missed - earlier.missed;
        Some(Forwarded {
            packets: EventRate(
                periods.iter().map(|period| period.sent_per_s).sum::<f64>() / periods.len() as f64,
            ),
            drop_pct: Some(100.0 * missed / (received + missed)).filter(|pct| (0.0..=100.0).contains(pct)),
        })
    }
}
