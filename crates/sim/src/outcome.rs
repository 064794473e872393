//! From the counts of a trial's windows to its figures.

use std::time::Duration;

use iommu_lab_types::{Bottleneck, ByteRate, Gbps, MIB, Metrics, PAGE_BYTES, Seconds, column};
use serde::Serialize;

use crate::caution;
use crate::data_path::Tally;
use crate::kernel::Exposure;
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::{RX, SteadyState, TX, Way};

/// A window, and the part of the trial around it.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Slice {
    /// Its middle, from the end of the warm-up.
    pub time_s: Seconds,
    pub state: SteadyState,
    pub tallies: [Tally; 2],
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Outcome {
    #[serde(skip)]
    pub metrics: Metrics,
    /// Of the slower direction, for most of the time.
    #[serde(skip)]
    pub bottleneck: Bottleneck,
    /// The figures of each part of the trial, at its middle.
    #[serde(skip)]
    pub series: Vec<(Seconds, Metrics)>,
    /// Where these figures deserve less trust.
    #[serde(skip)]
    pub cautions: Vec<&'static str>,
    /// All that were simulated, also while settling.
    pub accesses: u64,
    exposure: Option<Exposure>,
    slices: Vec<Slice>,
}

impl Slice {
    fn goodput(&self, way: usize) -> ByteRate {
        self.state.ways[way].map(|way| way.goodput.into()).unwrap_or_default()
    }

    pub fn per_second(&self, count: impl Fn(&Tally) -> f64) -> f64 {
        [RX, TX]
            .map(|way| self.goodput(way).0 * self.tallies[way].per_byte(count(&self.tallies[way])))
            .iter()
            .sum()
    }

    fn bottleneck(&self) -> Option<Bottleneck> {
        self.state.ways.into_iter().flatten().reduce(Way::or_slower).map(|way| way.bottleneck)
    }
}

impl Outcome {
    /// `length` is the trial's, with its warm-up.
    pub(crate) fn new(
        scenario: &Scenario,
        length: Duration,
        slices: Vec<Slice>,
        exposure: Option<Exposure>,
        accesses: u64,
    ) -> Self {
        let (mut all, mut cautions) = (metrics(scenario, &slices), caution::about(scenario, &slices));
        match exposure {
            Some(seen) if seen.has_peaked() && seen.longest.0 <= length.as_nanos() as f64 => {
                all.insert(column::EXPOSURE_US.into(), rounded(seen.longest.0 / 1e3));
                all.insert(column::EXPOSURE_KIB.into(), seen.peak_bytes as f64 / 1024.0);
            }
            Some(_) => cautions.push(caution::EXPOSURE_UNKNOWN),
            None => {}
        }
        let held = || slices.iter().filter_map(Slice::bottleneck);
        let commonest = held().max_by_key(|one| held().filter(|other| other == one).count());
        Self {
            metrics: all,
            bottleneck: commonest.unwrap_or(Bottleneck::Link),
            series: slices.chunks(1).map(|slice| (slice[0].time_s, metrics(scenario, slice))).collect(),
            cautions,
            accesses,
            exposure,
            slices,
        }
    }
}

/// Nine digits hide the error of the arithmetic, so that an offered rate reads as it was set.
fn rounded(figure: f64) -> f64 {
    format!("{figure:.8e}").parse().unwrap_or(figure)
}

/// The slices are equally long.
fn metrics(scenario: &Scenario, slices: &[Slice]) -> Metrics {
    let mean = |figure: &dyn Fn(&Slice) -> f64| slices.iter().map(figure).sum::<f64>() / slices.len() as f64;
    let rate = |count: &dyn Fn(&Tally) -> f64| mean(&|slice| slice.per_second(count));
    let [rx, tx] = [RX, TX].map(|way| mean(&|slice| slice.goodput(way).0));
    // A forwarded packet counts once.
    let is_tcp = matches!(scenario.traffic, Traffic::Tcp(_));
    let (goodput, passes) = if is_tcp { (rx + tx, 1.0) } else { (tx, 2.0) };
    let per_page = |count: &dyn Fn(&Tally) -> u64| rate(&|tally| count(tally) as f64) * PAGE_BYTES / goodput;
    let walk_misses = |level: usize| per_page(&|tally| tally.work.lookups.walk_cache_misses[level]);
    let gbps = |bytes_per_s| Gbps::from(ByteRate(bytes_per_s)).0;
    let each_way = |bytes_per_s| (is_tcp && rx > 0.0 && tx > 0.0).then(|| gbps(bytes_per_s));

    let misses = rate(&|tally| tally.work.lookups.iotlb_misses as f64);
    let cycles_per_packet = rate(&|tally| tally.work.cycles) * passes / rate(&|tally| tally.packets as f64);
    let figures = [
        (column::THROUGHPUT_GBPS, Some(gbps(goodput))),
        ("rx_gbps", each_way(rx)),
        ("tx_gbps", each_way(tx)),
        (column::MISSES_PER_MIB, Some(misses * MIB / goodput)),
        (column::MEM_READS_PER_PAGE, Some(per_page(&|tally| tally.work.lookups.memory_reads()))),
        (column::MISSES_PER_S, Some(misses)),
        (column::LEVEL_MISSES_PER_PAGE[0], Some(walk_misses(0))),
        (column::LEVEL_MISSES_PER_PAGE[1], Some(walk_misses(1))),
        (column::LEVEL_MISSES_PER_PAGE[2], Some(walk_misses(2))),
        ("acks_per_page", is_tcp.then(|| per_page(&|tally| tally.acks))),
        (column::CYCLES_PER_PACKET, Some(cycles_per_packet)),
        (column::CPU_PCT, Some(100.0 * mean(&|slice| slice.state.cpu_used) / f64::from(scenario.cores))),
        (column::CPU_MAX_CORE_PCT, Some(100.0 * mean(&|slice| slice.state.busiest_core))),
        (column::DROP_PCT, Some(100.0 * mean(&|slice| slice.state.loss.nic))),
        (column::LINK_GBPS, Some(scenario.machine.nic.link_gbps.0)),
    ];
    figures.into_iter().filter_map(|(name, figure)| Some((name.to_owned(), rounded(figure?)))).collect()
}
