//! From the work that a byte takes to the rate that the machine then reaches, and what it drops.

use iommu_lab_types::{Bottleneck, ByteRate, Gbps};
use serde::Serialize;

use crate::congestion::Loss;
use crate::cpu::{Cores, CpuShare, Demand};
use crate::data_path::TrafficCounts;
use crate::direction::DIRECTIONS;
use crate::direction::OneWay::{self, Rx, Tx};
use crate::invalidation_queue;
use crate::limits::{Limit, LimitModel, ROUNDING};
use crate::scenario::Scenario;

/// How often the rates of two directions are worked out in turn, each from the other's.
const DUPLEX_ROUNDS: u32 = 8;
/// Full cores are held back by the invalidation queue if they spend this share of their time waiting at it.
const WAITING_SHARE: f64 = 0.2;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct SteadyState {
    /// The limit of each direction that carries data.
    #[serde(rename = "ways")]
    pub limits: [Option<Limit>; 2],
    pub loss: Loss,
    /// The load of all cores together, where 1 is one full core.
    pub cpu_used: f64,
    pub busiest_core: f64,
    /// The cycles for which each invalidation waits for those of other cores.
    pub invalidation_wait: f64,
}

impl SteadyState {
    /// Returns the state that follows from what was counted in each direction.
    /// Empty counts give the rate of a machine on which nothing costs anything.
    pub fn of(scenario: &Scenario, cores: &Cores, counts: &[TrafficCounts; 2]) -> Self {
        let mut model = LimitModel { scenario, counts, rates: [ByteRate(0.0); 2] };
        let mut state = Self::within(&model, cores);
        if scenario.mode.translates() && state.limits.iter().all(Option::is_some) {
            for _ in 0..DUPLEX_ROUNDS {
                // Going halfway keeps two directions that hold each other back from swinging.
                model.rates = DIRECTIONS
                    .map(|direction| ByteRate(model.rates[direction].0.midpoint(state.goodput(direction).0)));
                state = Self::within(&model, cores);
            }
        }
        state
    }

    pub fn goodput(&self, direction: OneWay) -> ByteRate {
        self.limits[direction].map(|limit| limit.goodput.into()).unwrap_or_default()
    }

    fn within(model: &LimitModel<'_>, cores: &Cores) -> Self {
        let LimitModel { scenario, counts, .. } = *model;
        let mut limits = DIRECTIONS
            .map(|direction| (!scenario.flows(direction).is_empty()).then(|| model.lowest_limit(direction)));
        // Where what is sent follows from what is received, the two count as one load.
        let ratio = scenario.traffic.sent_per_received();
        let scaled = |limit: Limit, by: f64| Limit { goodput: Gbps(limit.goodput.0 * by), ..limit };
        if let Some(ratio) = ratio {
            limits = [limits[Rx].map(|rx| rx.or_slower(scaled(model.lowest_limit(Tx), 1.0 / ratio))), None];
        }
        let per_byte = |direction: OneWay, count: fn(&TrafficCounts) -> f64| {
            let own = |direction: OneWay| counts[direction].per_byte(count(&counts[direction]));
            own(direction) + ratio.map_or(0.0, |ratio| ratio * own(Tx))
        };
        let invalidations =
            DIRECTIONS.map(|direction| per_byte(direction, |counts| counts.work.invalidations as f64));
        let hertz = scenario.machine.cpu.ghz.0 * 1e9;
        let service = scenario.invalidation_cycles();
        let share_at = |wait: f64| {
            cores.share(DIRECTIONS.map(|direction| {
                limits[direction].map_or_else(Demand::default, |Limit { goodput, bottleneck }| Demand {
                    rate: ByteRate::from(goodput).0,
                    is_paced: bottleneck == Bottleneck::Offered,
                    core_seconds_per_byte: (per_byte(direction, |counts| counts.work.cycles)
                        + invalidations[direction] * wait * service)
                        / hertz,
                })
            }))
        };
        let queue_load = |share: CpuShare| {
            (share.rates[Rx] * invalidations[Rx] + share.rates[Tx] * invalidations[Tx]) * service / hertz
        };
        let wait = invalidation_queue::wait(cores.busy(), |wait| queue_load(share_at(wait)));
        let share = share_at(wait);

        let is_waiting = wait * queue_load(share) > WAITING_SHARE * share.used;
        for (limit, rate) in limits.iter_mut().zip(share.rates) {
            let goodput = Gbps::from(ByteRate(rate));
            if limit.is_some_and(|limit| goodput.0 < limit.goodput.0 * (1.0 - ROUNDING)) {
                *limit = Some(Limit {
                    goodput,
                    bottleneck: if is_waiting { Bottleneck::Invalidation } else { Bottleneck::Cpu },
                });
            }
        }
        if let Some(ratio) = ratio {
            limits[Tx] = limits[Rx].map(|rx| scaled(rx, ratio));
        }
        let loss = limits[Rx].map_or_else(Loss::default, |rx| model.loss(rx.goodput));
        Self {
            limits,
            loss,
            cpu_used: share.used,
            busiest_core: share.busiest,
            invalidation_wait: wait * service,
        }
    }
}
