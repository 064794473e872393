//! From the work that a byte takes to the rate that the machine then reaches, and what it drops.

use iommu_lab_types::{Bottleneck, ByteRate, Direction, Gbps, PAGE_BYTES};
use serde::Serialize;

use crate::congestion::{self, Loss};
use crate::data_path::Tally;
use crate::scenario::{Scenario, Traffic};

pub const RX: usize = 0;
pub const TX: usize = 1;
/// The preamble and the gap between frames.
const WIRE_OVERHEAD_BYTES: f64 = 20.0;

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
    /// How many cores the work would fill.
    pub cores_used: f64,
}

impl SteadyState {
    /// Empty tallies give the rate of a machine that nothing costs anything.
    pub fn of(scenario: &Scenario, tallies: &[Tally; 2]) -> Self {
        let limits = Limits { scenario, tallies };
        let mut ways = [RX, TX].map(|way| limits.carries(way).then(|| limits.least(way)));
        if let (Traffic::Forward { .. }, [Some(rx), Some(tx)]) = (scenario.traffic, ways) {
            ways = [Some(if tx.goodput < rx.goodput { tx } else { rx }); 2];
        }
        let cores = |(way, tally): (&Option<Way>, &Tally)| {
            let bytes_per_s = way.map_or(0.0, |way| ByteRate::from(way.goodput).0);
            bytes_per_s * tally.per_byte(tally.work.cycles) / (scenario.machine.cpu.ghz.0 * 1e9)
        };
        let wanted: f64 = ways.iter().zip(tallies).map(cores).sum();
        let cores_used = wanted.min(scenario.busy_cores().into());
        for way in ways.iter_mut().flatten().filter(|_| cores_used < wanted) {
            *way = Way { goodput: Gbps(way.goodput.0 * cores_used / wanted), bottleneck: Bottleneck::Cpu };
        }
        Self { ways, loss: ways[RX].map_or_else(Loss::default, |rx| limits.loss(rx.goodput)), cores_used }
    }
}

struct Limits<'a> {
    scenario: &'a Scenario,
    tallies: &'a [Tally; 2],
}

impl Limits<'_> {
    fn carries(&self, way: usize) -> bool {
        match self.scenario.traffic {
            Traffic::Tcp(tcp) => tcp.direction != [Direction::Tx, Direction::Rx][way],
            Traffic::Forward { .. } => true,
        }
    }

    /// Of the limits that each direction has to itself.
    fn least(&self, way: usize) -> Way {
        let by_loss = match self.scenario.traffic {
            Traffic::Tcp(tcp) if way == RX => Some(congestion::loss_limit(&self.scenario.machine, tcp)),
            _ => None,
        };
        let dma = if self.scenario.mode.translates() { Bottleneck::Translation } else { Bottleneck::Pcie };
        let others = [
            (self.offered(), Bottleneck::Offered),
            (Some(self.ceiling(way)), dma),
            (by_loss, Bottleneck::Loss),
        ];
        let by_link = Way { goodput: self.link(way), bottleneck: Bottleneck::Link };
        let others =
            others.into_iter().filter_map(|(limit, bottleneck)| Some(Way { goodput: limit?, bottleneck }));
        others.fold(by_link, |least, next| if next.goodput < least.goodput { next } else { least })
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
            Traffic::Forward { packet_bytes, .. } => {
                Gbps(link.0 / (1.0 + WIRE_OVERHEAD_BYTES / f64::from(packet_bytes)))
            }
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
        Loss { nic: if self.scenario.pause { 0.0 } else { nic }, induced }
    }
}
