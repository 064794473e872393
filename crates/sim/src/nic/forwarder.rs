//! A pair of rings under DPDK, whose buffers come from one pool that is mapped at the start.

use std::collections::VecDeque;

use iommu_lab_types::Nanos;

use super::Transfer;
use super::control::ControlRings;
use crate::kernel::{Dma, Region};
use crate::scenario::Scenario;
use crate::units::{PAGE_BYTES, PageSize};

const BURST_PACKETS: u32 = 32;
/// An mbuf has the pool's header, its own header and its headroom, and then 2 KiB of data.
const DATA_OFFSET: u32 = 64 + 128 + 128;
const MBUF_BYTES: u32 = DATA_OFFSET + 2048;

pub struct Forwarder {
    pool: Region,
    packet_bytes: u32,
    rx: ControlRings,
    tx: ControlRings,
    /// The numbers of the mbufs that wait in the receive ring.
    posted: VecDeque<u32>,
    /// Those that hold the last burst.
    received: Vec<u32>,
    received_at: Nanos,
}

impl Forwarder {
    pub fn new(scenario: &Scenario, packet_bytes: u32, size: PageSize, dma: &mut Dma) -> Self {
        let driver = scenario.machine.nic.driver;
        Self {
            pool: dma.map_permanently((scenario.rx_ring * MBUF_BYTES).div_ceil(PAGE_BYTES), size),
            packet_bytes,
            rx: ControlRings::new(dma, driver, scenario.rx_ring, size),
            tx: ControlRings::new(dma, driver, scenario.tx_ring, size),
            posted: (0..scenario.rx_ring).collect(),
            received: Vec::new(),
            received_at: Nanos(0.0),
        }
    }

    pub fn receive(&mut self, dma: &mut Dma) -> Transfer {
        self.received.extend(self.posted.drain(..BURST_PACKETS as usize));
        self.received_at = dma.now();
        dma.lend_mapped(u64::from(BURST_PACKETS * MBUF_BYTES));
        dma.spend(f64::from(BURST_PACKETS) * dma.costs.forward.0);
        transfer(dma, &mut self.rx, &self.pool, &self.received, self.packet_bytes)
    }

    /// Sends the burst that came last, as the same pass of the polling loop does.
    pub fn send(&mut self, dma: &mut Dma) -> Transfer {
        let transfer = transfer(dma, &mut self.tx, &self.pool, &self.received, self.packet_bytes);
        dma.take_back_mapped(u64::from(transfer.packets * MBUF_BYTES), self.received_at);
        self.posted.extend(self.received.drain(..));
        transfer
    }
}

/// The NIC writes or reads one packet in each of the mbufs.
fn transfer(
    dma: &mut Dma,
    control: &mut ControlRings,
    pool: &Region,
    mbufs: &[u32],
    packet_bytes: u32,
) -> Transfer {
    for mbuf in mbufs {
        let start = mbuf * MBUF_BYTES + DATA_OFFSET;
        control.fetch_descriptor(dma);
        (start / PAGE_BYTES..=(start + packet_bytes - 1) / PAGE_BYTES)
            .for_each(|page| dma.access(pool.page(page)));
        control.complete(dma);
    }
    let packets = mbufs.len() as u32;
    Transfer { bytes: packets * packet_bytes, packets, acks: 0 }
}
