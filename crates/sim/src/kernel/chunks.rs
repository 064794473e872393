//! Fast & Safe's contiguous IOVAs: a ring maps its buffers one after the other into 256 KiB ranges.

use super::iova::TOP;
use crate::units::Iova;

pub const CHUNK_PAGES: u32 = 64;

#[derive(Default)]
pub struct Chunks {
    /// Each ring's chunk in use, and the pages taken of it.
    open: Vec<Option<(Iova, u32)>>,
    /// For each chunk from the top down: its live mappings, and one more while it is open.
    references: Vec<u8>,
}

impl Chunks {
    /// Takes the next pages of the ring's chunk, if they fit.
    pub fn take(&mut self, ring: usize, pages: u32) -> Option<Iova> {
        let (chunk, used) =
            self.open.get_mut(ring)?.as_mut().filter(|(_, used)| used + pages <= CHUNK_PAGES)?;
        let iova = *chunk + std::mem::replace(used, *used + pages);
        *self.references_of(iova) += 1;
        Some(iova)
    }

    /// Gives a ring a new chunk with its first `pages` taken. Returns the old one if it is out of use.
    pub fn replace(&mut self, ring: usize, chunk: Iova, pages: u32) -> Option<Iova> {
        self.open.resize(self.open.len().max(ring + 1), None);
        *self.references_of(chunk) = 2;
        let (old, _) = self.open[ring].replace((chunk, pages))?;
        self.release(old)
    }

    /// Returns the chunk around `iova` if that was its last use.
    pub fn release(&mut self, iova: Iova) -> Option<Iova> {
        let references = self.references_of(iova);
        *references -= 1;
        (*references == 0).then_some(Iova(iova.0 - iova.0 % u64::from(CHUNK_PAGES)))
    }

    fn references_of(&mut self, iova: Iova) -> &mut u8 {
        let index = ((TOP - 1 - iova.0) / u64::from(CHUNK_PAGES)) as usize;
        if index >= self.references.len() {
            self.references.resize(index + 1, 0);
        }
        &mut self.references[index]
    }
}
