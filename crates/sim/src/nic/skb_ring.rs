//! e1000e's receive ring, after drivers/net/ethernet/intel/e1000e/netdev.c. Each descriptor has buffers of its
//! own, which are mapped for one packet.

use std::collections::VecDeque;

use super::control::ControlRings;
use super::tcp::HEADER_BYTES;
use crate::kernel::{Dma, RingHandle};
use crate::scenario::{Scenario, Tcp};
use crate::units::{Mapping, PAGE_BYTES, PageSize};

/// The driver posts buffers again once this many are used.
const REFILL_AFTER: usize = 16;
/// A jumbo frame's header goes to a small buffer, and its payload to up to this many pages.
const MOST_PAGES: usize = 3;
const SPLIT_HEADER_BYTES: u32 = 128;
const STANDARD_MTU: u32 = 1500;
const STANDARD_BUFFER_BYTES: u32 = 1522;
/// The kernel cuts buffers from the end of a 32 KiB page downwards. Each has padding before it, and `skb_shared_info` behind.
const FRAGMENT_PAGE_BYTES: u32 = 32 * 1024;
const HEADROOM_BYTES: u32 = 64;
const SHARED_INFO_BYTES: u32 = 320;
const CACHE_LINE_BYTES: u32 = 64;

struct Descriptor {
    head: Mapping,
    /// Where in its first page the head buffer begins.
    offset: u32,
    /// A page that a packet does not reach stays mapped for the next.
    pages: [Option<Mapping>; MOST_PAGES],
}

pub struct SkbRing {
    handle: RingHandle,
    control: ControlRings,
    size: usize,
    head_bytes: u32,
    pages_each: usize,
    posted: VecDeque<Descriptor>,
    /// The descriptors that the NIC has written to, each with the number of pages that it used.
    written: Vec<(Descriptor, usize)>,
    /// The pages that used descriptors have kept.
    kept: VecDeque<[Option<Mapping>; MOST_PAGES]>,
    fragment_offset: u32,
}

impl SkbRing {
    pub fn new(scenario: &Scenario, tcp: Tcp, core: usize, dma: &mut Dma) -> Self {
        let is_split = tcp.mtu > STANDARD_MTU;
        Self {
            handle: dma.add_ring(core, 0),
            control: ControlRings::with_sizes(
                dma,
                scenario.rx_ring,
                if is_split { 32 } else { 16 },
                None,
                PageSize::Small,
            ),
            size: scenario.rx_ring as usize,
            head_bytes: if is_split { SPLIT_HEADER_BYTES } else { STANDARD_BUFFER_BYTES },
            pages_each: if is_split { (tcp.mtu.div_ceil(PAGE_BYTES) as usize).min(MOST_PAGES) } else { 0 },
            posted: VecDeque::new(),
            written: Vec::new(),
            kept: VecDeque::new(),
            fragment_offset: 0,
        }
    }

    /// Gives the NIC one more descriptor. Returns false if the ring is full already.
    pub fn post_descriptor(&mut self, dma: &mut Dma) -> bool {
        if self.posted.len() + self.written.len() >= self.size {
            return false;
        }
        let mut pages = self.kept.pop_front().unwrap_or_default();
        for page in &mut pages[..self.pages_each] {
            page.get_or_insert_with(|| dma.map(self.handle, 1));
        }
        let taken = (HEADROOM_BYTES + self.head_bytes).next_multiple_of(CACHE_LINE_BYTES) + SHARED_INFO_BYTES;
        self.fragment_offset = self.fragment_offset.checked_sub(taken).unwrap_or(FRAGMENT_PAGE_BYTES - taken);
        let offset = (self.fragment_offset + HEADROOM_BYTES) % PAGE_BYTES;
        let head = dma.map(self.handle, (offset + self.head_bytes).div_ceil(PAGE_BYTES));
        self.posted.push_back(Descriptor { head, offset, pages });
        true
    }

    /// The NIC writes frames of one size. A ring holds more than the longest burst.
    pub fn receive(&mut self, dma: &mut Dma, frames: u32, frame_bytes: u32) {
        let in_head = if self.pages_each > 0 { HEADER_BYTES } else { frame_bytes };
        let used = (frame_bytes - in_head).div_ceil(PAGE_BYTES) as usize;
        for descriptor in self.posted.drain(..frames as usize) {
            self.control.fetch_descriptor(dma);
            let pages = (descriptor.offset + in_head).div_ceil(PAGE_BYTES).min(descriptor.head.pages);
            dma.access(Mapping { pages, ..descriptor.head });
            descriptor.pages.iter().take(used).flatten().for_each(|page| dma.access(*page));
            self.written.push((descriptor, used));
        }
    }

    /// Unmaps what was written, and posts new buffers as it goes.
    pub fn release(&mut self, dma: &mut Dma) {
        for (index, (mut descriptor, used)) in std::mem::take(&mut self.written).into_iter().enumerate() {
            dma.unmap(self.handle, descriptor.head);
            descriptor
                .pages
                .iter_mut()
                .take(used)
                .filter_map(Option::take)
                .for_each(|page| dma.unmap(self.handle, page));
            self.kept.push_back(descriptor.pages);
            if (index + 1).is_multiple_of(REFILL_AFTER) {
                (0..REFILL_AFTER).for_each(|_| _ = self.post_descriptor(dma));
            }
        }
        dma.end_batch(self.handle);
    }
}
