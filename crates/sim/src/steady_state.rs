//! From the work that a byte takes to the rate that the machine then reaches, and what it drops.

use iommu_lab_types::{Bottleneck, ByteRate, Direction, Gbps, PAGE_BYTES};
use serde::Serialize;

use crate::congestion::{self, Loss};
use crate::cpu::{Cores, Demand};
use crate::data_path::Tally;
use crate::scenario::{Scenario, Traffic};

pub const RX: usize = 0;
pub const TX: usize = 1;
/// A share below it counts as none.
const ROUNDING: f64 = 1e-9;

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Way {
    pub goodput: Gbps,
    pub bottleneck: Bottleneck,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct SteadyState {
    /// Rx and Tx, where data goes that way.
    pub ways: [Option<Way>; 2],
    pub loss: Loss,
    /// In cores.
    pub cpu_used: f64,
    pub busiest_core: f64,
}

impl SteadyState {
    /// Empty tallies give the rate of a machine on which nothing costs anything.
    pub fn of(scenario: &Scenario, cores: &Cores, tallies: &[Tally; 2]) -> Self {
        let limits = Limits { scenario, tallies };
        let mut ways = [RX, TX].map(|way| (!scenario.flows(way).is_empty()).then(|| limits.least(way)));
        let is_forwarding = matches!(scenario.traffic, Traffic::Forward { .. });
        if let (true, Some(rx)) = (is_forwarding, &mut ways[RX]) {
            *rx = rx.or_slower(limits.least(TX));
        }
        let demand = |way: usize| {
            ways[way].map_or_else(Demand::default, |Way { goodput, bottleneck }| Demand {
                rate: ByteRate::from(goodput).0,
                is_paced: bottleneck == Bottleneck::Offered,
                core_seconds_per_byte: tallies[way].per_byte(tallies[way].work.cycles)
                    / (scenario.machine.cpu.ghz.0 * 1e9),
            })
        };
        let share = cores.share([RX, TX].map(demand));
        for (way, rate) in ways.iter_mut().zip(share.rates) {
            let goodput = Gbps::from(ByteRate(rate));
            if way.is_some_and(|way| goodput.0 < way.goodput.0 * (1.0 - ROUNDING)) {
                *way = Some(Way { goodput, bottleneck: Bottleneck::Cpu });
            }
        }
        if is_forwarding {
            ways[TX] = ways[RX];
        }
        let loss = ways[RX].map_or_else(Loss::default, |rx| limits.loss(rx.goodput));
        Self { ways, loss, cpu_used: share.used, busiest_core: share.busiest }
    }
}

impl Way {
    pub fn or_slower(self, other: Self) -> Self {
        if other.goodput < self.goodput { other } else { self }
    }
}

struct Limits<'a> {
    scenario: &'a Scenario,
    tallies: &'a [Tally; 2],
}

impl Limits<'_> {
    /// Of the limits that each direction has to itself.
    fn least(&self, way: usize) -> Way {
        let machine = &self.scenario.machine;
        let by_traffic = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                ((way == RX).then(|| congestion::loss_limit(machine, tcp)), Bottleneck::Loss)
            }
            Traffic::Forward { packet_bytes, .. } => (
                machine.nic.forward_mpps.map(|mpps| Gbps(mpps.0 * f64::from(8 * packet_bytes) / 1e3)),
                Bottleneck::Pcie,
            ),
        };
        let dma = if self.scenario.mode.translates() { Bottleneck::Translation } else { Bottleneck::Pcie };
        let others = [(self.offered(), Bottleneck::Offered), (Some(self.ceiling(way)), dma), by_traffic];
        let by_link = Way { goodput: self.link(way), bottleneck: Bottleneck::Link };
        let others =
            others.into_iter().filter_map(|(limit, bottleneck)| Some(Way { goodput: limit?, bottleneck }));
        others.fold(by_link, Way::or_slower)
    }

    fn offered(&self) -> Option<Gbps> {
        let is_split = matches!(self.scenario.traffic, Traffic::Tcp(tcp) if tcp.direction == Direction::Both);
        self.scenario.offered.map(|total| Gbps(total.0 / if is_split { 2.0 } else { 1.0 }))
    }

    fn link(&self, way: usize) -> Gbps {
        let link = Gbps(self.scenario.machine.nic.link_gbps.0);
        match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let kept = if way == RX { 1.0 - tcp.induced_loss } else { 1.0 };
                Gbps(link.tcp_goodput(tcp.mtu.into()).0 * kept)
            }
            Traffic::Forward { packet_bytes, .. } => link.frame_goodput(packet_bytes.into()),
        }
    }

    /// p / (l0 + M·lm).
    fn ceiling(&self, way: usize) -> Gbps {
        let (latency, tally) = (&self.scenario.machine.latency, &self.tallies[way]);
        let (l0, lm) = [(latency.rx_l0_ns, latency.rx_lm_ns), (latency.tx_l0_ns, latency.tx_lm_ns)][way];
        let m = tally.per_byte(tally.work.lookups.memory_reads() as f64) * PAGE_BYTES;
        Gbps(8.0 * PAGE_BYTES / (l0.0 + m * lm.0))
    }

    /// A slow CPU closes TCP's receive window and drops nothing. A packet generator never slows down.
    fn loss(&self, received: Gbps) -> Loss {
        let (link, machine) = (self.link(RX), &self.scenario.machine);
        let (nic, induced) = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                (congestion::nic_loss(machine, tcp, received, self.ceiling(RX), link), tcp.induced_loss)
            }
            Traffic::Forward { .. } => {
                (1.0 - received.0 / self.offered().map_or(link.0, |offered| offered.0.min(link.0)), 0.0)
            }
        };
        Loss { nic: if self.scenario.pause || nic < ROUNDING { 0.0 } else { nic }, induced }
    }
}
