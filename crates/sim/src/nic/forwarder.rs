//! A pair of rings under DPDK, whose buffers come from one pool that is mapped at the start.

use std::collections::VecDeque;

use super::Moved;
use super::control::Control;
use crate::kernel::{Dma, Region};
use crate::scenario::Scenario;
use crate::units::{PAGE_BYTES, PageSize};

const BURST_PACKETS: u32 = 32;
/// An mbuf: the pool's header, its own and its headroom, then 2 KiB of data.
const DATA_OFFSET: u32 = 64 + 128 + 128;
const MBUF_BYTES: u32 = DATA_OFFSET + 2048;

pub struct Forwarder {
    pool: Region,
    packet_bytes: u32,
    rx: Control,
    tx: Control,
    /// mbufs by number.
    posted: VecDeque<u32>,
    received: Vec<u32>,
}

impl Forwarder {
    pub fn new(scenario: &Scenario, packet_bytes: u32, size: PageSize, dma: &mut Dma) -> Self {
        let driver = scenario.machine.nic.driver;
        Self {
            pool: dma.map_for_good((scenario.rx_ring * MBUF_BYTES).div_ceil(PAGE_BYTES), size),
            packet_bytes,
            rx: Control::new(dma, driver, scenario.rx_ring, size),
            tx: Control::new(dma, driver, scenario.tx_ring, size),
            posted: (0..scenario.rx_ring).collect(),
            received: Vec::new(),
        }
    }

    pub fn receive(&mut self, dma: &mut Dma) -> Moved {
        self.received.extend(self.posted.drain(..BURST_PACKETS as usize));
        dma.spend(f64::from(BURST_PACKETS) * dma.costs.forward.0);
        transfer(dma, &mut self.rx, &self.pool, &self.received, self.packet_bytes)
    }

    /// Sends the burst that came last. Other queues have had their turn since.
    pub fn send(&mut self, dma: &mut Dma) -> Moved {
        let moved = transfer(dma, &mut self.tx, &self.pool, &self.received, self.packet_bytes);
        self.posted.extend(self.received.drain(..));
        moved
    }
}

fn transfer(dma: &mut Dma, control: &mut Control, pool: &Region, mbufs: &[u32], packet_bytes: u32) -> Moved {
    for mbuf in mbufs {
        let start = mbuf * MBUF_BYTES + DATA_OFFSET;
        control.fetch_descriptor(dma);
        (start / PAGE_BYTES..=(start + packet_bytes - 1) / PAGE_BYTES)
            .for_each(|page| dma.access(pool.page(page)));
        control.complete(dma);
    }
    let packets = mbufs.len() as u32;
    Moved { bytes: packets * packet_bytes, packets, acks: 0 }
}
