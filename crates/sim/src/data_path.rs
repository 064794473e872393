//! All queues of the NIC, taking turns at one IOMMU.

use std::ops::AddAssign;

use fastrand::Rng;
use iommu_lab_types::{Nanos, Seconds};
use serde::Serialize;

use crate::kernel::{Dma, Work};
use crate::nic::{Forwarder, Moved, TcpQueue};
use crate::scenario::{Scenario, Traffic};
use crate::steady_state::{RX, SteadyState, TX};

/// What was counted for the data of one direction, with its ACKs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Tally {
    pub bytes: u64,
    pub packets: u64,
    pub acks: u64,
    #[serde(flatten)]
    pub work: Work,
}

impl Tally {
    pub fn per_byte(&self, count: f64) -> f64 {
        if self.bytes == 0 { 0.0 } else { count / self.bytes as f64 }
    }
}

impl AddAssign for Tally {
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
        let (cores, each) = (scenario.cores as usize, 0..scenario.queues as usize);
        let mut dma = Dma::new(&scenario.machine, scenario.mode, scenario.mechanism, cores);
        let mut rng = Rng::with_seed(seed);
        let queues = match scenario.traffic {
            Traffic::Tcp(tcp) => {
                let mut queues: Vec<_> = each
                    .map(|queue| TcpQueue::new(scenario, tcp, scenario.core_of(queue), &mut dma, &mut rng))
                    .collect();
                // The cores fill their rings at the same time, so their addresses interleave.
                while queues.iter_mut().all(|queue| queue.rx.post_descriptor(&mut dma)) {}
                Queues::Tcp(queues)
            }
            Traffic::Forward { packet_bytes, page_size } => Queues::Forward(
                each.map(|_| Forwarder::new(scenario, packet_bytes, page_size, &mut dma)).collect(),
            ),
        };
        dma.take_work();
        Self { scenario, dma, queues, rng, aged_at: Nanos(0.0) }
    }

    /// Runs bursts at the given rates and loss until the NIC has made so many accesses.
    pub fn run(&mut self, accesses: u64, state: &SteadyState) -> [Tally; 2] {
        let Self { scenario, dma, queues, rng, .. } = self;
        let mut tallies = [Tally::default(); 2];
        let rates = state.ways.map(|way| way.map_or(0.0, |way| way.goodput.0));
        while tallies.iter().map(|tally| tally.work.lookups.accesses).sum::<u64>() < accesses {
            let bytes = match queues {
                Queues::Tcp(queues) => {
                    let is_rx_behind =
                        tallies[RX].bytes as f64 * rates[TX] <= tallies[TX].bytes as f64 * rates[RX];
                    let way = if rates[RX] > 0.0 && is_rx_behind { RX } else { TX };
                    let queue = &mut queues[scenario.queue_of(rng.u32(scenario.flows(way)))];
                    let moved =
                        if way == RX { queue.receive(dma, state.loss, rng) } else { queue.send(dma, rng) };
                    count(&mut tallies[way], moved, dma)
                }
                Queues::Forward(queues) => {
                    let queue = &mut queues[rng.usize(..scenario.queues as usize)];
                    let sent = queue.send(dma);
                    let sent = count(&mut tallies[TX], sent, dma);
                    let received = queue.receive(dma);
                    sent + count(&mut tallies[RX], received, dma)
                }
            };
            dma.pass(Nanos(8.0 * f64::from(bytes) / (rates[RX] + rates[TX])));
        }
        tallies
    }

    /// Shuffles the rings as `span` more of the traffic since the last call would, without translating.
    pub fn age(&mut self, span: Seconds) {
        let Self { scenario, dma, queues: Queues::Tcp(queues), rng, aged_at } = self else { return };
        if !scenario.mode.translates() || scenario.mechanism.maps_in_order() {
            return;
        }
        let busy = queues.len().min(scenario.all_flows() as usize);
        let shuffles: u64 = queues.iter_mut().map(|queue| std::mem::take(&mut queue.rx.shuffles)).sum();
        let seen = dma.now().0 - std::mem::replace(aged_at, dma.now()).0;
        let each = shuffles as f64 / busy as f64 * span.0 * 1e9 / seen;
        queues[..busy].iter_mut().for_each(|queue| queue.rx.age(dma, each as usize, rng));
        dma.take_work();
    }
}

fn count(tally: &mut Tally, moved: Moved, dma: &mut Dma) -> u32 {
    let (bytes, packets, acks) = (moved.bytes.into(), moved.packets.into(), moved.acks.into());
    *tally += Tally { bytes, packets, acks, work: dma.take_work() };
    moved.bytes
}
