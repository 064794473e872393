//! A receive ring.

use std::collections::VecDeque;

use fastrand::Rng;
use iommu_lab_types::Nanos;

use super::control::ControlRings;
use super::layout::Layout;
use super::pool::{PageState, Pool};
use crate::kernel::{Dma, RingHandle};
use crate::scenario::{Scenario, Tcp};
use crate::units::{Frame, Iova, Mapping, PAGE_BYTES};

/// After so many replacements for each of its pages, a ring is as shuffled as it gets.
const SHUFFLED_AFTER: usize = 3;

/// A moment in a queue's life, as the count of its bursts so far.
pub type Turn = u32;
pub const NEVER: Turn = Turn::MAX;

struct Page {
    iova: Iova,
    frame: Frame,
    /// When its data will have been read.
    read_at: Turn,
}

impl Page {
    fn new(Mapping { iova, frame, .. }: Mapping) -> Self {
        Self { iova, frame, read_at: 0 }
    }

    fn mapping(&self) -> Mapping {
        Mapping { iova: self.iova, frame: self.frame, pages: 1 }
    }
}

/// Data that the kernel has yet to read, in pages that stay mapped.
struct Unread {
    bytes: u64,
    since: Nanos,
    read_at: Turn,
}

pub struct RxRing {
    handle: RingHandle,
    layout: Layout,
    control: ControlRings,
    pool: Pool,
    stuck_share: f64,
    /// It is drawn ahead, which is quicker than a draw for each page.
    pages_until_stuck: u64,
    posted: VecDeque<Page>,
    unread: VecDeque<Unread>,
    /// The page that the NIC writes next, and how far into it.
    filled: usize,
    offset: u32,
    /// The count of events that moved a page or its address out of order.
    pub shuffles: u64,
}

/// Draws how many pages pass until the next of a `share` of them, which is geometric and at least 1.
fn pages_until(share: f64, rng: &mut Rng) -> u64 {
    if share > 0.0 { 1 + ((1.0 - rng.f64()).ln() / (-share).ln_1p()).min(1e18) as u64 } else { u64::MAX }
}

impl RxRing {
    pub fn new(scenario: &Scenario, tcp: Tcp, core: usize, dma: &mut Dma, rng: &mut Rng) -> Self {
        let layout = Layout::of(scenario, tcp);
        let stuck_share = scenario.machine.kernel.stuck_pct.0 / 100.0;
        Self {
            handle: dma.add_ring(core, layout.pages),
            layout,
            control: ControlRings::new(
                dma,
                scenario.machine.nic.driver,
                scenario.rx_ring,
                scenario.mechanism.ring_pages(),
            ),
            pool: Pool::of(scenario, tcp, layout.pages, dma),
            stuck_share,
            pages_until_stuck: pages_until(stuck_share, rng),
            posted: VecDeque::with_capacity(layout.pages as usize),
            unread: VecDeque::new(),
            filled: 0,
            offset: 0,
            shuffles: 0,
        }
    }

    /// Adds one page to a ring that is being set up. Returns false if it is full already.
    pub fn post_page(&mut self, dma: &mut Dma) -> bool {
        let has_room = self.posted.len() < self.layout.pages as usize;
        if has_room {
            self.posted.push_back(Page::new(self.pool.take(dma, self.handle)));
        }
        has_room
    }

    /// Gives the NIC one more descriptor of pages. Returns false if the ring is full already.
    pub fn post_descriptor(&mut self, dma: &mut Dma) -> bool {
        let has_room = self.posted.len() < self.layout.pages as usize;
        if has_room {
            let pages =
                (0..self.layout.descriptor_pages).map(|_| Page::new(self.pool.take(dma, self.handle)));
            self.posted.extend(pages);
        }
        has_room
    }

    /// The NIC writes frames of one size. A ring holds more than the longest burst.
    pub fn receive(&mut self, dma: &mut Dma, frames: u32, frame_bytes: u32, read_at: Turn) {
        let first = self.filled;
        let taken_bytes = self.layout.packing.taken_by(frame_bytes);
        for _ in 0..frames {
            let mut left = taken_bytes;
            while left > 0 {
                let piece = left.min(PAGE_BYTES - self.offset);
                self.write(dma, piece);
                left -= piece;
            }
            self.control.complete(dma);
        }
        let written = self.posted.range_mut(first..self.filled + usize::from(self.offset > 0));
        written.for_each(|page| page.read_at = page.read_at.max(read_at));
        if self.pool.recycles() && self.filled > first {
            let bytes = (self.filled - first) as u64 * u64::from(PAGE_BYTES);
            dma.lend_mapped(bytes);
            // How long a timeout takes is not simulated, so such data counts as read at once.
            self.unread.push_back(Unread {
                bytes,
                since: dma.now(),
                read_at: if read_at == NEVER { 0 } else { read_at },
            });
        }
    }

    #[inline(always)]
    fn write(&mut self, dma: &mut Dma, bytes: u32) {
        if self.offset == 0 && self.pages_into_descriptor() == 0 {
            self.control.fetch_descriptor(dma);
        }
        dma.access(self.posted[self.filled].mapping());
        self.offset += bytes;
        if self.offset == PAGE_BYTES {
            self.filled += 1;
            self.offset = 0;
        }
    }

    fn pages_into_descriptor(&self) -> usize {
        self.filled & (self.layout.descriptor_pages as usize - 1)
    }

    /// Gives the pages of each full descriptor back.
    pub fn release(&mut self, dma: &mut Dma, now: Turn, rng: &mut Rng) {
        if let Pool::Pages(pool) = &mut self.pool {
            pool.collect();
        }
        while let Some(read) = self.unread.pop_front_if(|data| data.read_at <= now) {
            dma.take_back_mapped(read.bytes, read.since);
        }
        let done = self.filled - self.pages_into_descriptor();
        for page in self.posted.drain(..done) {
            let mapping = page.mapping();
            let read_at = page.read_at;
            self.pages_until_stuck -= 1;
            let is_stuck = self.pages_until_stuck == 0;
            if is_stuck {
                self.pages_until_stuck = pages_until(self.stuck_share, rng);
            }
            let state = match read_at.saturating_sub(now) {
                _ if is_stuck || read_at == NEVER => PageState::Stuck,
                0 => PageState::Read,
                1 => PageState::BeingRead,
                _ => PageState::Reordering,
            };
            self.shuffles += u64::from(self.pool.release(dma, self.handle, mapping, state, rng));
        }
        dma.end_batch(self.handle);
        self.filled -= done;
        // The next ACK takes one of the freed addresses, and leaves another in its place.
        self.shuffles += u64::from(done > 0 && matches!(self.pool, Pool::None));
    }

    /// Lets a page of each ring be freed on the other's core, whose cache then hands that address to its own ring.
    pub fn trade_addresses(&mut self, other: &mut Self, dma: &mut Dma, rng: &mut Rng) {
        if !matches!(self.pool, Pool::None | Pool::Pages(_)) {
            return;
        }
        let [own, others] = [rng.usize(..self.posted.len()), rng.usize(..other.posted.len())];
        dma.unmap(self.handle.on_core_of(other.handle), self.posted[own].mapping());
        dma.unmap(other.handle.on_core_of(self.handle), other.posted[others].mapping());
        self.posted[own] = Page::new(dma.map(self.handle, 1));
        other.posted[others] = Page::new(dma.map(other.handle, 1));
    }

    /// Returns how many of some `shuffles` can still add to its disorder.
    pub fn shuffles_that_matter(&self, shuffles: usize) -> usize {
        shuffles.min(SHUFFLED_AFTER * self.posted.len())
    }

    /// Brings the ring to where so many more `shuffles` would, without the traffic between them.
    pub fn age(&mut self, dma: &mut Dma, shuffles: usize, rng: &mut Rng) {
        match &mut self.pool {
            Pool::FreshHugepages(_) => {}
            Pool::Hugepages(pool) => pool.age(shuffles, rng),
            Pool::None | Pool::Pages(_) => {
                let pages = self.posted.len();
                // Two at a time, since the allocator would hand a single page its own address again.
                for _ in 0..self.shuffles_that_matter(shuffles) / 2 {
                    let first = rng.usize(..pages);
                    let pair = [first, (first + rng.usize(1..pages)) % pages];
                    pair.iter().for_each(|index| dma.unmap(self.handle, self.posted[*index].mapping()));
                    pair.iter().for_each(|index| self.posted[*index] = Page::new(dma.map(self.handle, 1)));
                }
            }
        }
    }
}
