//! Linux's page pool, which keeps pages mapped from one use to the next.

use std::collections::VecDeque;

use super::pool::Hold;
use crate::kernel::{Dma, Lane};
use crate::units::Mapping;

const CACHE_PAGES: usize = 128;
const REFILL_PAGES: usize = 64;

pub struct PagePool {
    /// Last in, first out; for pages that the driver itself returns.
    cache: Vec<Mapping>,
    /// First in, first out; for pages that the reader returns, and the cache's overflow.
    ring: VecDeque<Mapping>,
    ring_pages: usize,
    /// They reach the ring before the next poll.
    being_read: Vec<Mapping>,
}

impl PagePool {
    pub fn new(ring_pages: u32) -> Self {
        Self {
            cache: Vec::new(),
            ring: VecDeque::new(),
            ring_pages: ring_pages as usize,
            being_read: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn take(&mut self, dma: &mut Dma, lane: Lane) -> Mapping {
        loop {
            match self.cache.pop() {
                Some(page) => return page,
                None => self.refill(dma, lane),
            }
        }
    }

    #[cold]
    fn refill(&mut self, dma: &mut Dma, lane: Lane) {
        match self.ring.len().min(REFILL_PAGES) {
            0 => self.cache.extend((0..REFILL_PAGES).map(|_| dma.map(lane, 1))),
            pages => self.cache.extend(self.ring.drain(..pages)),
        }
    }

    /// True if the page leaks: the pool cannot wait for it, and will map another.
    #[inline(always)]
    pub fn release(&mut self, dma: &mut Dma, lane: Lane, page: Mapping, hold: Hold) -> bool {
        let has_room = self.ring.len() + self.being_read.len() < self.ring_pages;
        match hold {
            Hold::Read if self.cache.len() < CACHE_PAGES => self.cache.push(page),
            Hold::Read if has_room => self.ring.push_back(page),
            Hold::BeingRead if has_room => self.being_read.push(page),
            _ => {
                dma.unmap(lane, page);
                return true;
            }
        }
        false
    }

    pub fn collect(&mut self) {
        self.ring.extend(self.being_read.drain(..));
    }
}
