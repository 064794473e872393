//! A transmit ring. Every buffer is mapped for one packet, unless the buffers come from a hugepage.

use iommu_lab_types::Nanos;

use super::control::ControlRings;
use crate::kernel::{Dma, Mechanism, Region, RingHandle};
use crate::scenario::Scenario;
use crate::units::{HUGE_PAGES, Mapping, PAGE_BYTES, PageSize};

/// A socket copies its data into compound pages of this size.
const FRAGMENT_BYTES: u32 = 32 * 1024;
/// A packet has a buffer for its header, and up to three for 64 KiB that start anywhere in a fragment.
const MAX_BUFFERS_PER_PACKET: u32 = 4;

/// A hugepage that stays mapped, and whose pages a queue's packets take in turn.
struct BufferPool {
    memory: Region,
    next_page: u32,
    /// When the first of the buffers in flight was taken.
    since: Nanos,
}

pub struct TxRing {
    handle: RingHandle,
    control: ControlRings,
    pool: Option<BufferPool>,
    capacity: u32,
    packets: u32,
    in_flight: Vec<Mapping>,
    /// For each packet that the NIC has yet to read, where its buffers end in `in_flight`.
    unsent: Vec<usize>,
    /// How many buffers of `in_flight` the NIC has read.
    sent: usize,
    fragment_offset: u32,
}

impl TxRing {
    pub fn new(scenario: &Scenario, core: usize, dma: &mut Dma) -> Self {
        Self {
            handle: dma.add_ring(core, scenario.tx_ring * MAX_BUFFERS_PER_PACKET),
            control: ControlRings::new(
                dma,
                scenario.machine.nic.driver,
                scenario.tx_ring,
                scenario.mechanism.ring_pages(),
            ),
            pool: (scenario.mechanism == Mechanism::HpaAll).then(|| BufferPool {
                memory: dma.map_permanently(HUGE_PAGES, PageSize::Huge),
                next_page: 0,
                since: Nanos(0.0),
            }),
            capacity: scenario.tx_ring,
            packets: 0,
            in_flight: Vec::new(),
            unsent: Vec::new(),
            sent: 0,
            fragment_offset: 0,
        }
    }

    /// Queues one packet, or one segment for the NIC to cut up. An inline header is part of the descriptor.
    pub fn send(&mut self, dma: &mut Dma, payload_bytes: u32, is_header_inline: bool) {
        if self.packets == self.capacity {
            self.reap(dma);
        }
        self.packets += 1;
        if !is_header_inline {
            self.add_buffer(dma, 1);
        }
        let mut left = payload_bytes;
        while left > 0 {
            let piece = left.min(FRAGMENT_BYTES - self.fragment_offset);
            let pages = (self.fragment_offset % PAGE_BYTES + piece).div_ceil(PAGE_BYTES);
            self.add_buffer(dma, pages);
            self.fragment_offset = (self.fragment_offset + piece) % FRAGMENT_BYTES;
            left -= piece;
        }
        self.unsent.push(self.in_flight.len());
    }

    #[inline(always)]
    fn add_buffer(&mut self, dma: &mut Dma, pages: u32) {
        let Some(pool) = &mut self.pool else { return self.in_flight.push(dma.map(self.handle, pages)) };
        if self.in_flight.is_empty() {
            pool.since = dma.now();
        }
        let first = if pool.next_page + pages <= HUGE_PAGES { pool.next_page } else { 0 };
        pool.next_page = first + pages;
        let buffer = Mapping { pages, ..pool.memory.page(first) };
        dma.lend_mapped(buffer.bytes());
        self.in_flight.push(buffer);
    }

    /// The NIC reads what was queued since the last call.
    pub fn transmit(&mut self, dma: &mut Dma) {
        for end in self.unsent.drain(..) {
            self.control.fetch_descriptor(dma);
            self.in_flight[self.sent..end].iter().for_each(|buffer| dma.access(*buffer));
            self.control.complete(dma);
            self.sent = end;
        }
    }

    /// Unmaps what has been sent.
    pub fn reap(&mut self, dma: &mut Dma) {
        self.transmit(dma);
        for buffer in self.in_flight.drain(..) {
            match &self.pool {
                Some(pool) => dma.take_back_mapped(buffer.bytes(), pool.since),
                None => dma.unmap(self.handle, buffer),
            }
        }
        dma.end_batch(self.handle);
        self.packets = 0;
        self.sent = 0;
    }
}
