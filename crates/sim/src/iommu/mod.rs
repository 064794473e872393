//! The hardware that translates the device's addresses.

mod cache;
mod page_table;
mod paged;
mod rings;

use std::ops::AddAssign;

use serde::Serialize;

pub use cache::{Cache, WAYS};
pub use page_table::prefix;
pub use paged::{PagedIommu, WalkCaches};
pub use rings::RingIommu;

/// What an IOMMU's performance counters would show.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Lookups {
    /// One for each page that a DMA touches, whether or not it is translated.
    pub accesses: u64,
    pub iotlb_misses: u64,
    /// The misses of each page-table cache, from L1, which holds the root's entries, to L3.
    pub walk_cache_misses: [u64; 3],
}

impl Lookups {
    pub fn memory_reads(&self) -> u64 {
        self.iotlb_misses + self.walk_cache_misses.iter().sum::<u64>()
    }
}

impl AddAssign for Lookups {
    fn add_assign(&mut self, other: Self) {
        self.accesses += other.accesses;
        self.iotlb_misses += other.iotlb_misses;
        for (sum, more) in self.walk_cache_misses.iter_mut().zip(other.walk_cache_misses) {
            *sum += more;
        }
    }
}
