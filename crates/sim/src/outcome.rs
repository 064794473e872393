//! From the counts of a trial's windows to its figures.

use std::time::Duration;

use iommu_lab_types::{
    Bottleneck, ByteRate, Gbps, LateWritesLanded, MIB, Metrics, PAGE_BYTES, Seconds, column,
};
use serde::Serialize;

use crate::data_path::TrafficCounts;
use crate::direction::DIRECTIONS;
use crate::kernel::Exposure;
use crate::limits::Limit;
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::SteadyState;
use crate::warnings;

/// A part of the trial, and the window that was simulated to stand for it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Slice {
    /// Its middle, counted from the end of the warm-up.
    pub time_s: Seconds,
    pub state: SteadyState,
    #[serde(rename = "tallies")]
    pub counts: [TrafficCounts; 2],
}

/// The result of a trial. What is serialised of it becomes the trial's `simulation.json`.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub metrics: Metrics,
    /// What held the slower direction back for most of the time.
    #[serde(skip)]
    pub bottleneck: Bottleneck,
    /// The figures of each part of the trial, at its middle.
    #[serde(skip)]
    pub series: Vec<(Seconds, Metrics)>,
    /// Where these figures deserve less trust.
    #[serde(skip)]
    pub warnings: Vec<&'static str>,
    /// All the DMA accesses that were simulated, including those before the windows.
    pub accesses: u64,
    exposure: Option<Exposure>,
    slices: Vec<Slice>,
}

impl Slice {
    /// Scales something that was counted in the window to its rate at the goodput, in both directions together.
    pub fn per_second(&self, count: impl Fn(&TrafficCounts) -> f64) -> f64 {
        DIRECTIONS
            .map(|direction| {
                self.state.goodput(direction).0
                    * self.counts[direction].per_byte(count(&self.counts[direction]))
            })
            .iter()
            .sum()
    }

    fn bottleneck(&self) -> Option<Bottleneck> {
        self.state.limits.into_iter().flatten().reduce(Limit::or_slower).map(|limit| limit.bottleneck)
    }
}

impl Outcome {
    /// `length` is the length of the trial, including its warm-up.
    pub(crate) fn new(
        scenario: &Scenario,
        length: Duration,
        slices: Vec<Slice>,
        exposure: Option<Exposure>,
        accesses: u64,
    ) -> Self {
        let mut figures = metrics(scenario, &slices);
        let mut warnings = warnings::about(scenario);
        match exposure {
            Some(exposure) if exposure.has_peaked() && exposure.longest.0 <= length.as_nanos() as f64 => {
                figures.insert(column::EXPOSURE_US.into(), rounded(exposure.longest.0 / 1e3));
                figures.insert(
                    column::EXPOSURE_KIB.into(),
                    (exposure.peak_bytes + exposure.recycled_bytes) as f64 / 1024.0,
                );
            }
            Some(_) => warnings.push(warnings::EXPOSURE_UNKNOWN),
            None => {}
        }
        let bottlenecks = || slices.iter().filter_map(Slice::bottleneck);
        let commonest = bottlenecks().max_by_key(|one| bottlenecks().filter(|other| other == one).count());
        Self {
            metrics: figures,
            bottleneck: commonest.unwrap_or(Bottleneck::Link),
            series: slices.chunks(1).map(|slice| (slice[0].time_s, metrics(scenario, slice))).collect(),
            warnings,
            accesses,
            exposure,
            slices,
        }
    }

    /// Returns `None` where the exposure is left empty.
    pub fn late_writes(&self) -> Option<LateWritesLanded> {
        self.exposure.filter(|_| self.metrics.contains_key(column::EXPOSURE_US)).map(Exposure::late_writes)
    }
}

/// Nine digits hide the error of the arithmetic, so that an offered rate reads as it was set.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.8e}").parse().unwrap_or(figure)
}

/// Returns the figures of some slices together. They are equally long, so plain means will do.
fn metrics(scenario: &Scenario, slices: &[Slice]) -> Metrics {
    let mean = |figure: &dyn Fn(&Slice) -> f64| slices.iter().map(figure).sum::<f64>() / slices.len() as f64;
    let rate = |count: &dyn Fn(&TrafficCounts) -> f64| mean(&|slice| slice.per_second(count));
    let [rx, tx] = DIRECTIONS.map(|direction| mean(&|slice| slice.state.goodput(direction).0));
    // A forwarded packet passes the NIC twice, and counts once.
    let is_tcp = matches!(scenario.traffic, Traffic::Tcp(_));
    let is_forwarding = matches!(scenario.traffic, Traffic::Forward { .. });
    let has_nic = is_tcp || is_forwarding;
    let (goodput, passes) = if is_forwarding { (tx, 2.0) } else { (rx + tx, 1.0) };
    let per_page =
        |count: &dyn Fn(&TrafficCounts) -> u64| rate(&|counts| count(counts) as f64) * PAGE_BYTES / goodput;
    let walk_misses = |level: usize| per_page(&|counts| counts.work.lookups.walk_cache_misses[level]);
    let gbps = |bytes_per_s| Gbps::from(ByteRate(bytes_per_s)).0;
    let if_both_directions = |bytes_per_s| (is_tcp && rx > 0.0 && tx > 0.0).then(|| gbps(bytes_per_s));

    let misses = rate(&|counts| counts.work.lookups.iotlb_misses as f64);
    let waiting = mean(&|slice| {
        slice.per_second(|counts| counts.work.invalidations as f64) * slice.state.invalidation_wait
    });
    let cycles_per_packet =
        (rate(&|counts| counts.work.cycles) + waiting) * passes / rate(&|counts| counts.packets as f64);
    let figures = [
        (column::THROUGHPUT_GBPS, Some(gbps(goodput))),
        (column::RX_GBPS, if_both_directions(rx)),
        (column::TX_GBPS, if_both_directions(tx)),
        (column::MISSES_PER_MIB, Some(misses * MIB / goodput)),
        (column::MEM_READS_PER_PAGE, Some(per_page(&|counts| counts.work.lookups.memory_reads()))),
        (column::MISSES_PER_S, Some(misses)),
        (column::L1_MISSES_PER_PAGE, Some(walk_misses(0))),
        (column::L2_MISSES_PER_PAGE, Some(walk_misses(1))),
        (column::L3_MISSES_PER_PAGE, Some(walk_misses(2))),
        (column::ACKS_PER_PAGE, is_tcp.then(|| per_page(&|counts| counts.acks))),
        (
            column::INVALIDATIONS_PER_MIB,
            Some(rate(&|counts| counts.work.invalidations as f64) * MIB / goodput),
        ),
        (column::REQUESTS_PER_S, scenario.traffic.request_bytes().map(|bytes| goodput / f64::from(bytes))),
        (column::CYCLES_PER_PACKET, has_nic.then_some(cycles_per_packet)),
        (column::CPU_PCT, Some(100.0 * mean(&|slice| slice.state.cpu_used) / f64::from(scenario.cores))),
        (column::CPU_MAX_CORE_PCT, Some(100.0 * mean(&|slice| slice.state.busiest_core))),
        (column::CPU_BUSY_CORES, Some(mean(&|slice| slice.state.cpu_used))),
        (column::DROP_PCT, has_nic.then(|| 100.0 * mean(&|slice| slice.state.loss.nic))),
        (column::LINK_GBPS, has_nic.then_some(scenario.machine.nic.link_gbps.0)),
    ];
    figures.into_iter().filter_map(|(name, figure)| Some((name.to_owned(), rounded(figure?)))).collect()
}
