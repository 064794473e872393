//! Linux's IOVA allocator: the highest free range, behind a cache of freed ranges for each core.

use std::collections::BinaryHeap;
use std::mem;

use crate::units::Iova;

/// Sizes are powers of two, up to 2 MiB. Each range is aligned to its size.
const ORDERS: usize = 10;
// These three are as in drivers/iommu/iova.c.
const CACHED_ORDERS: usize = 6;
const MAGAZINE: usize = 127;
const DEPOT_MAGAZINES: usize = 32;
/// The end of a 48-bit address space, in pages.
pub const TOP: u64 = 1 << 36;

/// Where a range came from or went to, which decides what that cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Store {
    Cache,
    Tree,
}

#[derive(Default, Clone)]
struct Magazines {
    loaded: Vec<Iova>,
    previous: Vec<Iova>,
}

pub struct IovaAllocator {
    /// No address below this has been used.
    floor: u64,
    /// Freed ranges are not merged, so that an address never changes its page size.
    free: [BinaryHeap<Iova>; ORDERS],
    /// Each core's caches. It is empty for a kernel that has none.
    by_core: Vec<[Magazines; CACHED_ORDERS]>,
    depots: [Vec<Vec<Iova>>; CACHED_ORDERS],
    /// The most magazines that a depot takes.
    depot_limit: usize,
}

fn order(pages: u32) -> usize {
    pages.next_power_of_two().trailing_zeros() as usize
}

impl IovaAllocator {
    pub fn new(caching_cores: usize) -> Self {
        let by_core = vec![Default::default(); caching_cores];
        Self {
            floor: TOP,
            free: Default::default(),
            by_core,
            depots: Default::default(),
            depot_limit: DEPOT_MAGAZINES,
        }
    }

    /// Linux 6.12 takes any number, and gives back only what has lain there for 100 ms.
    pub fn with_unbounded_depot(self) -> Self {
        Self { depot_limit: usize::MAX, ..self }
    }

    #[inline(always)]
    pub fn allocate(&mut self, core: usize, pages: u32) -> (Iova, Store) {
        let order = order(pages);
        if let Some(iova) = self.take_cached(core, order) {
            return (iova, Store::Cache);
        }
        (self.free[order].pop().unwrap_or_else(|| self.extend(order)), Store::Tree)
    }

    #[inline(always)]
    pub fn free(&mut self, core: usize, iova: Iova, pages: u32) -> Store {
        let order = order(pages);
        let Some(Magazines { loaded, previous }) =
            self.by_core.get_mut(core).and_then(|all| all.get_mut(order))
        else {
            self.free[order].push(iova);
            return Store::Tree;
        };
        if loaded.len() == MAGAZINE {
            if previous.len() < MAGAZINE {
                mem::swap(loaded, previous);
            } else if self.depots[order].len() < self.depot_limit {
                self.depots[order].push(mem::replace(loaded, Vec::with_capacity(MAGAZINE)));
            } else {
                self.free[order].extend(loaded.drain(..));
            }
        }
        loaded.push(iova);
        Store::Cache
    }

    #[inline(always)]
    fn take_cached(&mut self, core: usize, order: usize) -> Option<Iova> {
        let Magazines { loaded, previous } = self.by_core.get_mut(core)?.get_mut(order)?;
        if loaded.is_empty() {
            if previous.is_empty() {
                *loaded = self.depots[order].pop()?;
            } else {
                mem::swap(loaded, previous);
            }
        }
        loaded.pop()
    }

    /// Takes a new range below the floor. The addresses that its alignment skips are free for smaller ranges.
    fn extend(&mut self, order: usize) -> Iova {
        while (self.floor.trailing_zeros() as usize) < order {
            let gap = self.floor.trailing_zeros() as usize;
            self.floor -= 1 << gap;
            self.free[gap].push(Iova(self.floor));
        }
        self.floor -= 1 << order;
        Iova(self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_are_aligned_and_packed_from_the_top() {
        let mut allocator = IovaAllocator::new(0);
        assert_eq!([1, 3, 1, 2].map(|pages| TOP - allocator.allocate(0, pages).0.0), [1, 8, 2, 4]);
    }

    #[test]
    fn a_core_gets_back_what_it_freed_last_and_others_only_its_overflow() {
        let mut allocator = IovaAllocator::new(2);
        let iovas: Vec<Iova> = (0..=2 * MAGAZINE).map(|_| allocator.allocate(0, 1).0).collect();
        iovas[1..].iter().for_each(|iova| _ = allocator.free(0, *iova, 1));
        assert_eq!(allocator.allocate(1, 1).1, Store::Tree);
        allocator.free(0, iovas[0], 1);
        assert_eq!(allocator.allocate(1, 1), (iovas[2 * MAGAZINE], Store::Cache));
        assert_eq!(allocator.allocate(0, 1), (iovas[0], Store::Cache));
    }
}
