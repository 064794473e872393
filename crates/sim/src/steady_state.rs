//! From the work that a byte takes to the rate that the machine then reaches, and what it drops.

use iommu_lab_types::{Bottleneck, ByteRate, Direction, Gbps, PAGE_BYTES};
use serde::Serialize;

use crate::congestion::{self, Loss};
use crate::cpu::{Cores, Demand};
use crate::data_path::TrafficCounts;
use crate::direction::DIRECTIONS;
use crate::direction::OneWay::{self, Rx, Tx};
use crate::scenario::{Scenario, Traffic};

/// A share below this is an error of rounding, and counts as none.
const ROUNDING: f64 = 1e-9;

/// One direction's goodput, and what holds it there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Limit {
    pub goodput: Gbps,
    pub bottleneck: Bottleneck,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct SteadyState {
    /// The limit of each direction that carries data.
    #[serde(rename = "ways")]
    pub limits: [Option<Limit>; 2],
    pub loss: Loss,
    /// The load of all cores together, where 1 is one full core.
    pub cpu_used: f64,
    pub busiest_core: f64,
}

impl SteadyState {
    /// Returns the state that follows from what was counted in each direction.
    /// Empty counts give the rate of a machine on which nothing costs anything.
    pub fn of(scenario: &Scenario, cores: &Cores, counts: &[TrafficCounts; 2]) -> Self {
        let model = LimitModel { scenario, counts };
        let mut limits = DIRECTIONS
            .map(|direction| (!scenario.flows(direction).is_empty()).then(|| model.lowest_limit(direction)));
        let is_forwarding = matches!(scenario.traffic, Traffic::Forward { .. });
        // A forwarder receives no faster than it can send.
        if is_forwarding && let Some(rx) = &mut limits[Rx] {
            *rx = rx.or_slower(model.lowest_limit(Tx));
        }
        let demand = |direction: OneWay| {
            limits[direction].map_or_else(Demand::default, |Limit { goodput, bottleneck }| Demand {
                rate: ByteRate::from(goodput).0,
                is_paced: bottleneck == Bottleneck::Offered,
                core_seconds_per_byte: counts[direction].per_byte(counts[direction].work.cycles)
                    / (scenario.machine.cpu.ghz.0 * 1e9),
            })
        };
        let share = cores.share(DIRECTIONS.map(demand));
        for (limit, rate) in limits.iter_mut().zip(share.rates) {
            let goodput = Gbps::from(ByteRate(rate));
            if limit.is_some_and(|limit| goodput.0 < limit.goodput.0 * (1.0 - ROUNDING)) {
                *limit = Some(Limit { goodput, bottleneck: Bottleneck::Cpu });
            }
        }
        if is_forwarding {
            limits[Tx] = limits[Rx];
        }
        let loss = limits[Rx].map_or_else(Loss::default, |rx| model.loss(rx.goodput));
        Self { limits, loss, cpu_used: share.used, busiest_core: share.busiest }
    }
}

impl Limit {
    pub fn or_slower(self, other: Self) -> Self {
        if other.goodput < self.goodput { other } else { self }
    }
}

struct LimitModel<'a> {
    scenario: &'a Scenario,
    counts: &'a [TrafficCounts; 2],
}

impl LimitModel<'_> {
    /// Returns a direction's lowest limit, leaving out the CPU, which both directions share.
    fn lowest_limit(&self, direction: OneWay) -> Limit {
        let machine = &self.scenario.machine;
        let by_traffic = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let limit = if direction == Rx { Some(congestion::loss_limit(machine, tcp)) } else { None };
                (limit, Bottleneck::Loss)
            }
            Traffic::Forward { packet_bytes, .. } => (
                machine.nic.forward_mpps.map(|mpps| Gbps(mpps.0 * f64::from(8 * packet_bytes) / 1e3)),
                Bottleneck::Pcie,
            ),
        };
        let dma = if self.scenario.mode.translates() { Bottleneck::Translation } else { Bottleneck::Pcie };
        let others =
            [(self.offered(), Bottleneck::Offered), (Some(self.ceiling(direction)), dma), by_traffic];
        let by_link = Limit { goodput: self.link(direction), bottleneck: Bottleneck::Link };
        let others =
            others.into_iter().filter_map(|(limit, bottleneck)| Some(Limit { goodput: limit?, bottleneck }));
        others.fold(by_link, Limit::or_slower)
    }

    /// Returns the rate that is offered in each direction.
    fn offered(&self) -> Option<Gbps> {
        let is_split = matches!(self.scenario.traffic, Traffic::Tcp(tcp) if tcp.direction == Direction::Both);
        self.scenario.offered.map(|total| Gbps(total.0 / if is_split { 2.0 } else { 1.0 }))
    }

    fn link(&self, direction: OneWay) -> Gbps {
        let link = Gbps(self.scenario.machine.nic.link_gbps.0);
        match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let kept = if direction == Rx { 1.0 - tcp.induced_loss } else { 1.0 };
                Gbps(link.tcp_goodput(tcp.mtu.into()).0 * kept)
            }
            Traffic::Forward { packet_bytes, .. } => link.frame_goodput(packet_bytes.into()),
        }
    }

    /// Returns the most that DMA can move: p / (l0 + M·lm), a page in the time that it takes to translate.
    fn ceiling(&self, direction: OneWay) -> Gbps {
        let latency = &self.scenario.machine.latency;
        let counts = &self.counts[direction];
        let (l0, lm) =
            [(latency.rx_l0_ns, latency.rx_lm_ns), (latency.tx_l0_ns, latency.tx_lm_ns)][direction];
        let m = counts.per_byte(counts.work.lookups.memory_reads() as f64) * PAGE_BYTES;
        Gbps(8.0 * PAGE_BYTES / (l0.0 + m * lm.0))
    }

    /// A slow CPU closes TCP's receive window and drops nothing. A packet generator never slows down.
    fn loss(&self, received: Gbps) -> Loss {
        let link = self.link(Rx);
        let machine = &self.scenario.machine;
        let (nic, induced) = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                (congestion::nic_loss(machine, tcp, received, self.ceiling(Rx), link), tcp.induced_loss)
            }
            Traffic::Forward { .. } => {
                (1.0 - received.0 / self.offered().map_or(link.0, |offered| offered.0.min(link.0)), 0.0)
            }
        };
        Loss { nic: if self.scenario.pause || nic < ROUNDING { 0.0 } else { nic }, induced }
    }
}
