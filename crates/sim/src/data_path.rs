//! All queues of the device, taking turns at one IOMMU.

use std::ops::AddAssign;

use fastrand::Rng;
use iommu_lab_types::{Nanos, Seconds};
use serde::Serialize;

use crate::direction::OneWay::{Rx, Tx};
use crate::disk::DiskQueue;
use crate::kernel::{Dma, Work};
use crate::nic::{Forwarder, TcpQueue, Transfer};
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::SteadyState;

/// An address is freed on another core than its own once in so many shuffles. Any figure of this order mixes the
/// rings of a driver without a pool within the warm-up.
const SHUFFLES_PER_TRADE: usize = 10;

/// What was counted for the data of one direction, with its ACKs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct TrafficCounts {
    pub bytes: u64,
    pub packets: u64,
    pub acks: u64,
    #[serde(flatten)]
    pub work: Work,
}

impl TrafficCounts {
    /// Returns `count` for each byte of data, or 0 if there was no data.
    pub fn per_byte(&self, count: f64) -> f64 {
        if self.bytes == 0 { 0.0 } else { count / self.bytes as f64 }
    }
}

impl AddAssign for TrafficCounts {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.packets += other.packets;
        self.acks += other.acks;
        self.work += other.work;
    }
}

enum Queues {
    Tcp(Vec<TcpQueue>),
    Forward(Vec<Forwarder>),
    Disk(Vec<DiskQueue>),
}

pub struct DataPath<'a> {
    scenario: &'a Scenario,
    pub dma: Dma,
    queues: Queues,
    rng: Rng,
    /// When the rings last aged.
    aged_at: Nanos,
}

impl<'a> DataPath<'a> {
    pub fn new(scenario: &'a Scenario, seed: u64) -> Self {
        let cores = scenario.cores as usize;
        let queue_numbers = 0..scenario.queues as usize;
        let mut machine = scenario.machine.clone();
        machine.cycles.invalidate.0 = scenario.invalidation_cycles();
        let mut dma = Dma::new(&machine, scenario.mode, scenario.mechanism, cores);
        let mut rng = Rng::with_seed(seed);
        let queues = match scenario.traffic {
            Traffic::Tcp(tcp) => {
                let mut queues: Vec<_> = (0..scenario.filled_queues as usize)
                    .map(|queue| TcpQueue::new(scenario, tcp, scenario.core_of(queue), &mut dma, &mut rng))
                    .collect();
                // All CPUs fill their rings at the same time, so each ring's addresses are spread over the span of all.
                while queues.iter_mut().all(|queue| queue.set_up_page(&mut dma)) {}
                queues.truncate(scenario.queues as usize);
                Queues::Tcp(queues)
            }
            Traffic::Forward { packet_bytes, page_size } => Queues::Forward(
                queue_numbers.map(|_| Forwarder::new(scenario, packet_bytes, page_size, &mut dma)).collect(),
            ),
            Traffic::Disk(reads) => Queues::Disk(
                queue_numbers.map(|queue| DiskQueue::new(reads, scenario.core_of(queue), &mut dma)).collect(),
            ),
        };
        // Setting up is no part of any traffic.
        dma.take_work();
        Self { scenario, dma, queues, rng, aged_at: Nanos(0.0) }
    }

    /// Runs bursts at the given rates and loss until the NIC has made so many accesses.
    pub fn run(&mut self, accesses: u64, state: &SteadyState) -> [TrafficCounts; 2] {
        let Self { scenario, dma, queues, rng, .. } = self;
        let mut counts = [TrafficCounts::default(); 2];
        let rates = state.limits.map(|limit| limit.map_or(0.0, |limit| limit.goodput.0));
        let time_of = |bytes: u32| Nanos(8.0 * f64::from(bytes) / (rates[Rx] + rates[Tx]));
        while counts.iter().map(|counts| counts.work.lookups.accesses).sum::<u64>() < accesses {
            let bytes = match queues {
                Queues::Tcp(queues) => {
                    let is_rx_behind =
                        counts[Rx].bytes as f64 * rates[Tx] <= counts[Tx].bytes as f64 * rates[Rx];
                    let direction = if rates[Rx] > 0.0 && is_rx_behind { Rx } else { Tx };
                    let queue = &mut queues[scenario.queue_of(rng.u32(scenario.flows(direction)))];
                    let transfer = if direction == Rx {
                        queue.receive(dma, state.loss, rng)
                    } else {
                        queue.send(dma, rng)
                    };
                    add_transfer(&mut counts[direction], transfer, dma)
                }
                Queues::Disk(queues) => {
                    let transfer = queues[rng.usize(..scenario.queues as usize)].read(dma);
                    add_transfer(&mut counts[Rx], transfer, dma)
                }
                Queues::Forward(queues) => {
                    let queue = &mut queues[rng.usize(..scenario.queues as usize)];
                    let received = queue.receive(dma);
                    let received = add_transfer(&mut counts[Rx], received, dma);
                    dma.pass(time_of(received));
                    let sent = queue.send(dma);
                    add_transfer(&mut counts[Tx], sent, dma)
                }
            };
            dma.pass(time_of(bytes));
        }
        counts
    }

    /// Shuffles the rings as `span` more of the traffic since the last call would, without translating.
    pub fn age(&mut self, span: Seconds) {
        let Self { scenario, dma, queues: Queues::Tcp(queues), rng, aged_at } = self else { return };
        if !scenario.mode.translates() || scenario.mechanism.maps_in_order() {
            return;
        }
        let busy = queues.len().min(scenario.all_flows() as usize);
        let mut rings: Vec<_> = queues[..busy].iter_mut().filter_map(TcpQueue::ageing_ring).collect();
        let shuffles: u64 = rings.iter_mut().map(|ring| std::mem::take(&mut ring.shuffles)).sum();
        let elapsed_ns = dma.now().0 - std::mem::replace(aged_at, dma.now()).0;
        let per_queue = (shuffles as f64 / busy as f64 * span.0 * 1e9 / elapsed_ns) as usize;
        for index in 0..rings.len() {
            rings[index].age(dma, per_queue, rng);
            for _ in 0..rings[index].shuffles_that_matter(per_queue / SHUFFLES_PER_TRADE) / 2 {
                let other = rng.usize(..rings.len());
                if let Ok([own, other]) = rings.get_disjoint_mut([index, other]) {
                    own.trade_addresses(other, dma, rng);
                }
            }
        }
        dma.take_work();
    }
}

/// Adds a transfer, and the work that it took, to a direction's counts. Returns its bytes.
fn add_transfer(counts: &mut TrafficCounts, transfer: Transfer, dma: &mut Dma) -> u32 {
    *counts += TrafficCounts {
        bytes: transfer.bytes.into(),
        packets: transfer.packets.into(),
        acks: transfer.acks.into(),
        work: dma.take_work(),
    };
    transfer.bytes
}
