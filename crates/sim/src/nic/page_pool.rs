//! Linux's page pool, which keeps pages mapped from one use to the next.

use std::collections::VecDeque;

use super::pool::PageState;
use crate::kernel::{Dma, RingHandle};
use crate::units::Mapping;

const CACHE_PAGES: usize = 128;
const REFILL_PAGES: usize = 64;

pub struct PagePool {
    /// Last in, first out; for pages that the driver itself returns.
    cache: Vec<Mapping>,
    /// First in, first out; for pages that the reader returns, and the cache's overflow.
    ring: VecDeque<Mapping>,
    ring_pages: usize,
    /// Pages that the reader still has, and that will reach the ring before the next poll.
    being_read: Vec<Mapping>,
    /// Whether a page that the kernel holds for long still finds its way back, as in Linux 6.12.
    waits_for_pages: bool,
}

impl PagePool {
    pub fn new(ring_pages: u32, waits_for_pages: bool) -> Self {
        Self {
            cache: Vec::new(),
            ring: VecDeque::new(),
            ring_pages: ring_pages as usize,
            being_read: Vec::new(),
            waits_for_pages,
        }
    }

    #[inline(always)]
    pub fn take(&mut self, dma: &mut Dma, rx_ring: RingHandle) -> Mapping {
        loop {
            match self.cache.pop() {
                Some(page) => return page,
                None => self.refill(dma, rx_ring),
            }
        }
    }

    #[cold]
    fn refill(&mut self, dma: &mut Dma, rx_ring: RingHandle) {
        match self.ring.len().min(REFILL_PAGES) {
            0 => self.cache.extend((0..REFILL_PAGES).map(|_| dma.map(rx_ring, 1))),
            pages => self.cache.extend(self.ring.drain(..pages)),
        }
    }

    /// Takes a page back. Returns true if it leaks: the pool cannot wait for it, and will map another.
    #[inline(always)]
    pub fn release(&mut self, dma: &mut Dma, rx_ring: RingHandle, page: Mapping, state: PageState) -> bool {
        let has_room = self.ring.len() + self.being_read.len() < self.ring_pages;
        match state {
            PageState::Read if self.cache.len() < CACHE_PAGES => self.cache.push(page),
            PageState::Read if has_room => self.ring.push_back(page),
            PageState::BeingRead if has_room => self.being_read.push(page),
            _ if has_room && self.waits_for_pages => self.being_read.push(page),
            _ => {
                dma.unmap(rx_ring, page);
                return true;
            }
        }
        false
    }

    /// Takes back the pages that the reader has finished with.
    pub fn collect(&mut self) {
        self.ring.extend(self.being_read.drain(..));
    }
}
