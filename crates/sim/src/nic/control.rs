//! The rings through which a driver and its NIC talk. They stay mapped, and compete for the IOTLB.

use crate::kernel::{Dma, Region};
use crate::machine::Driver;
use crate::units::{Mapping, PAGE_BYTES, PageSize};

struct Ring {
    memory: Region,
    entry_bytes: u32,
    bytes: u32,
    offset: u32,
    /// The page that `offset` is in.
    page: Mapping,
}

impl Ring {
    fn new(dma: &mut Dma, entries: u32, entry_bytes: u32, size: PageSize) -> Self {
        let bytes = entries * entry_bytes;
        let memory = dma.map_permanently(bytes.div_ceil(PAGE_BYTES), size);
        Self { page: memory.page(0), memory, entry_bytes, bytes, offset: 0 }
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
            self.page = self.memory.page(self.offset / PAGE_BYTES);
        }
    }
}

pub struct ControlRings {
    descriptors: Ring,
    /// ice has no such ring, since it writes a completion back into its descriptor.
    completions: Option<Ring>,
}

impl ControlRings {
    pub fn new(dma: &mut Dma, driver: Driver, entries: u32, size: PageSize) -> Self {
        let has_completions = driver != Driver::Ice;
        Self {
            descriptors: Ring::new(dma, entries, if has_completions { 64 } else { 32 }, size),
            completions: has_completions.then(|| Ring::new(dma, entries, 64, size)),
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
