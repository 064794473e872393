//! The rings through which a driver and its NIC talk. They stay mapped, and compete for the IOTLB.

use crate::kernel::{Dma, Region};
use crate::machine::Driver;
use crate::units::{Mapping, PAGE_BYTES, PageSize};

struct Ring {
    memory: Region,
    /// Where in `memory` the ring begins.
    first_page: u32,
    entry_bytes: u32,
    bytes: u32,
    offset: u32,
    /// The page that `offset` is in.
    page: Mapping,
}

impl Ring {
    fn new(dma: &mut Dma, entries: u32, entry_bytes: u32, size: PageSize) -> Self {
        let bytes = entries * entry_bytes;
        let (memory, first_page) = dma.map_ring(bytes.div_ceil(PAGE_BYTES), size);
        Self { page: memory.page(first_page), memory, first_page, entry_bytes, bytes, offset: 0 }
    }

    /// The NIC touches the next entry.
    #[inline(always)]
    fn advance(&mut self, dma: &mut Dma) {
        dma.access(Mapping { pages: 1, ..self.page });
        self.offset += self.entry_bytes;
        if self.offset == self.bytes {
            self.offset = 0;
        }
        if self.offset.is_multiple_of(PAGE_BYTES) {
            self.page = self.memory.page(self.first_page + self.offset / PAGE_BYTES);
        }
    }
}

pub struct ControlRings {
    descriptors: Ring,
    /// ice and e1000e have no such ring, since they write a completion back into its descriptor.
    completions: Option<Ring>,
}

impl ControlRings {
    pub fn new(dma: &mut Dma, driver: Driver, entries: u32, size: PageSize) -> Self {
        match driver {
            Driver::Mlx5 | Driver::Mlx4 => Self::with_sizes(dma, entries, 64, Some(64), size),
            Driver::Ice => Self::with_sizes(dma, entries, 32, None, size),
            Driver::E1000e => Self::with_sizes(dma, entries, 16, None, size),
        }
    }

    pub fn with_sizes(
        dma: &mut Dma,
        entries: u32,
        descriptor_bytes: u32,
        completion_bytes: Option<u32>,
        size: PageSize,
    ) -> Self {
        Self {
            descriptors: Ring::new(dma, entries, descriptor_bytes, size),
            completions: completion_bytes.map(|bytes| Ring::new(dma, entries, bytes, size)),
        }
    }

    pub fn fetch_descriptor(&mut self, dma: &mut Dma) {
        self.descriptors.advance(dma);
    }

    #[inline(always)]
    pub fn complete(&mut self, dma: &mut Dma) {
        if let Some(completions) = &mut self.completions {
            completions.advance(dma);
        }
    }
}
