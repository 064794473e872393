//! All queues of the NIC, taking turns at one IOMMU.

use std::ops::AddAssign;

use fastrand::Rng;
use iommu_lab_types::{Nanos, Seconds};
use serde::Serialize;

use crate::direction::OneWay::{Rx, Tx};
use crate::kernel::{Dma, Work};
use crate::nic::{Forwarder, TcpQueue, Transfer};
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::SteadyState;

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
        let mut dma = Dma::new(&scenario.machine, scenario.mode, scenario.mechanism, cores);
        let mut rng = Rng::with_seed(seed);
        let queues = match scenario.traffic {
            Traffic::Tcp(tcp) => {
                let mut queues: Vec<_> = queue_numbers
                    .map(|queue| TcpQueue::new(scenario, tcp, scenario.core_of(queue), &mut dma, &mut rng))
                    .collect();
                // The cores fill their rings at the same time, so their addresses interleave.
                while queues.iter_mut().all(|queue| queue.rx.post_descriptor(&mut dma)) {}
                Queues::Tcp(queues)
            }
            Traffic::Forward { packet_bytes, page_size } => Queues::Forward(
                queue_numbers.map(|_| Forwarder::new(scenario, packet_bytes, page_size, &mut dma)).collect(),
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
                Queues::Forward(queues) => {
                    let queue = &mut queues[rng.usize(..scenario.queues as usize)];
                    let sent = queue.send(dma);
                    let sent = add_transfer(&mut counts[Tx], sent, dma);
                    let received = queue.receive(dma);
                    sent + add_transfer(&mut counts[Rx], received, dma)
                }
            };
            dma.pass(Nanos(8.0 * f64::from(bytes) / (rates[Rx] + rates[Tx])));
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
        let shuffles: u64 = queues.iter_mut().map(|queue| std::mem::take(&mut queue.rx.shuffles)).sum();
        let elapsed_ns = dma.now().0 - std::mem::replace(aged_at, dma.now()).0;
        let per_queue = shuffles as f64 / busy as f64 * span.0 * 1e9 / elapsed_ns;
        for queue in &mut queues[..busy] {
            queue.rx.age(dma, per_queue as usize, rng);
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
