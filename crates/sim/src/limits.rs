//! What holds one direction back, apart from the CPU.

use iommu_lab_types::{Bottleneck, ByteRate, Direction, Gbps, PAGE_BYTES};
use serde::Serialize;

use crate::congestion::{self, Loss};
use crate::data_path::TrafficCounts;
use crate::direction::OneWay::{self, Rx, Tx};
use crate::pcie;
use crate::scenario::{Scenario, Tcp, Traffic};

/// A share below this is an error of rounding, and counts as none.
pub const ROUNDING: f64 = 1e-9;
/// However busy the other direction keeps the page walker, it leaves this share of its time.
const LEAST_WALKER_SHARE: f64 = 0.05;

/// One direction's goodput, and what holds it there.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Limit {
    pub goodput: Gbps,
    pub bottleneck: Bottleneck,
}

impl Limit {
    pub fn or_slower(self, other: Self) -> Self {
        if other.goodput < self.goodput { other } else { self }
    }
}

pub struct LimitModel<'a> {
    pub scenario: &'a Scenario,
    pub counts: &'a [TrafficCounts; 2],
    /// What each direction is taken to move, and so to take of the page walker from the other.
    pub rates: [ByteRate; 2],
}

impl LimitModel<'_> {
    /// Returns a direction's lowest limit, leaving out the CPU, which both directions share.
    pub fn lowest_limit(&self, direction: OneWay) -> Limit {
        let machine = &self.scenario.machine;
        let of_the_device = |goodput, bottleneck| Limit { goodput, bottleneck };
        let (device, by_traffic) = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let limit = if direction == Rx { Some(congestion::loss_limit(machine, tcp)) } else { None };
                (of_the_device(self.link(direction), Bottleneck::Link), (limit, Bottleneck::Loss))
            }
            Traffic::Forward { packet_bytes, .. } => {
                let limit =
                    machine.nic.forward_mpps.map(|mpps| Gbps(mpps.0 * f64::from(8 * packet_bytes) / 1e3));
                (of_the_device(self.link(direction), Bottleneck::Link), (limit, Bottleneck::Pcie))
            }
            Traffic::Disk(reads) => {
                let by_requests = ByteRate(machine.disk.requests_per_s.0 * f64::from(reads.block_bytes));
                (
                    of_the_device(Gbps(machine.disk.read_gbps.0), Bottleneck::Disk),
                    (Some(by_requests.into()), Bottleneck::Disk),
                )
            }
        };
        let others = [
            (self.offered(direction), Bottleneck::Offered),
            (self.pcie(direction), Bottleneck::Pcie),
            (self.ceiling(direction), Bottleneck::Translation),
            by_traffic,
        ];
        let others =
            others.into_iter().filter_map(|(limit, bottleneck)| Some(Limit { goodput: limit?, bottleneck }));
        others.fold(device, Limit::or_slower)
    }

    /// Returns the rate that is offered in a direction. A client offers its requests in flight once in the time that one takes.
    fn offered(&self, direction: OneWay) -> Option<Gbps> {
        let machine = &self.scenario.machine;
        let counts = &self.counts[direction];
        let cpu_s_per_byte = counts.per_byte(counts.work.cycles) / (machine.cpu.ghz.0 * 1e9);
        let in_flight = |bytes: f64, wait_us: f64, request_bytes: u32| {
            Gbps::from(ByteRate(bytes / (wait_us / 1e6 + cpu_s_per_byte * f64::from(request_bytes))))
        };
        match self.scenario.traffic {
            Traffic::Tcp(Tcp { requests: Some(requests), flows, .. }) => {
                let share =
                    if direction == Rx { requests.received_share } else { 1.0 - requests.received_share };
                let bytes = f64::from(flows) * f64::from(requests.batch_bytes()) * share;
                // A long message is read while it arrives, so only its last segment adds to the wait.
                Some(in_flight(
                    bytes,
                    machine.network.rtt_us.0,
                    requests.message_bytes.min(crate::nic::SEGMENT_BYTES),
                ))
            }
            Traffic::Disk(reads) => {
                let bytes = f64::from(reads.jobs * reads.depth) * f64::from(reads.block_bytes);
                Some(in_flight(bytes, machine.disk.latency_us.0, reads.block_bytes))
            }
            Traffic::Tcp(Tcp { direction: Direction::Both, .. }) => {
                self.scenario.offered.map(|total| Gbps(total.0 / 2.0))
            }
            Traffic::Tcp(_) | Traffic::Forward { .. } => self.scenario.offered,
        }
    }

    fn link(&self, direction: OneWay) -> Gbps {
        let link = Gbps(self.scenario.machine.nic.link_gbps.0);
        match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let kept = if direction == Rx { 1.0 - tcp.induced_loss } else { 1.0 };
                Gbps(link.tcp_goodput(tcp.mtu.into()).0 * kept)
            }
            Traffic::Forward { packet_bytes, .. } => link.frame_goodput(packet_bytes.into()),
            Traffic::Disk(_) => link,
        }
    }

    /// A disk's link is part of its `read_gbps`. With LRO or TSO, one descriptor serves many packets.
    fn pcie(&self, direction: OneWay) -> Option<Gbps> {
        let counts = &self.counts[direction];
        let is_merged = match self.scenario.traffic {
            Traffic::Tcp(tcp) => [tcp.lro, tcp.tso][direction],
            Traffic::Forward { .. } => false,
            Traffic::Disk(_) => return None,
        };
        Some(pcie::limit(
            &self.scenario.machine,
            if is_merged { 0.0 } else { counts.per_byte(counts.packets as f64) },
        ))
    }

    /// Returns the most that DMA through the IOMMU can move: p / (l0 + M·lm), a page in the time that it takes to
    /// translate. Each of the other direction's reads takes lm of that time too.
    fn ceiling(&self, direction: OneWay) -> Option<Gbps> {
        if !self.scenario.mode.translates() {
            return None;
        }
        let latency = &self.scenario.machine.latency;
        let (l0, lm) =
            [(latency.rx_l0_ns, latency.rx_lm_ns), (latency.tx_l0_ns, latency.tx_lm_ns)][direction];
        let reads_per_byte = |direction: OneWay| {
            let counts = &self.counts[direction];
            counts.per_byte(counts.work.lookups.memory_reads() as f64)
        };
        let other = if direction == Rx { Tx } else { Rx };
        let taken_by_other = self.rates[other].0 * reads_per_byte(other) * lm.0 / 1e9;
        let m = reads_per_byte(direction) * PAGE_BYTES;
        Some(Gbps(8.0 * PAGE_BYTES / (l0.0 + m * lm.0) * (1.0 - taken_by_other).max(LEAST_WALKER_SHARE)))
    }

    /// A slow CPU closes TCP's receive window and drops nothing. A packet generator never slows down.
    pub fn loss(&self, received: Gbps) -> Loss {
        let link = self.link(Rx);
        let (nic, induced) = match self.scenario.traffic {
            Traffic::Tcp(tcp) => {
                let by_dma = self
                    .ceiling(Rx)
                    .into_iter()
                    .chain(self.pcie(Rx))
                    .fold(link.0, |least, limit| limit.0.min(least));
                (
                    congestion::nic_loss(&self.scenario.machine, tcp, received, Gbps(by_dma), link),
                    tcp.induced_loss,
                )
            }
            Traffic::Forward { .. } => {
                (1.0 - received.0 / self.offered(Rx).map_or(link.0, |offered| offered.0.min(link.0)), 0.0)
            }
            Traffic::Disk(_) => (0.0, 0.0),
        };
        Loss { nic: if self.scenario.pause || nic < ROUNDING { 0.0 } else { nic }, induced }
    }
}
