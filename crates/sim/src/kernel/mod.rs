//! The kernel's DMA interface, as a driver sees it, with the IOMMU behind it.

mod chunks;
mod exposure;
mod flush_queue;
mod iova;
mod mechanism;
mod paging;
#[cfg(test)]
mod tests;

use std::mem;
use std::ops::AddAssign;

use iommu_lab_types::{IommuMode, Nanos};
use serde::Serialize;

use crate::iommu::{Lookups, RingIommu};
use crate::machine::{Cycles, Machine};
use crate::units::{Frame, HUGE_PAGES, Iova, Mapping, PAGE_BYTES, PageSize};
pub use exposure::Exposure;
pub use mechanism::Mechanism;
use paging::Paging;

/// Frame numbers wrap around here, so that they fit an entry of the page table.
const FRAMES: u32 = 1 << 30;

/// A ring that maps buffers, and the core that runs it.
#[derive(Debug, Clone, Copy)]
pub struct RingHandle {
    core: usize,
    index: usize,
}

impl RingHandle {
    /// Returns the ring as another core sees it, which then takes and frees IOVAs through its own cache.
    pub fn on_core_of(self, other: Self) -> Self {
        Self { core: other.core, ..self }
    }
}

/// What the IOMMU and the CPUs did for some traffic.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Work {
    #[serde(flatten)]
    pub lookups: Lookups,
    pub maps: u64,
    pub invalidations: u64,
    pub cycles: f64,
}

impl AddAssign for Work {
    fn add_assign(&mut self, other: Self) {
        self.lookups += other.lookups;
        self.maps += other.maps;
        self.invalidations += other.invalidations;
        self.cycles += other.cycles;
    }
}

/// The simulated time, and what has been counted.
#[derive(Default)]
struct Accounts {
    now: Nanos,
    work: Work,
    exposure: Exposure,
    /// The pages that stay mapped while the kernel works on their data.
    recycled: Exposure,
}

/// How addresses are translated. The explicit tag makes the match in each access quicker.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "there is one, and a box would cost each access a load")]
enum Translation {
    None { cycles_per_call: f64 },
    Paged(Paging),
    Rings { iommu: RingIommu, cycles_per_call: f64, batch: Option<(Iova, u64)> },
}

pub struct Dma {
    translation: Translation,
    accounts: Accounts,
    pub costs: Cycles,
    ring_count: usize,
    next_frame: u32,
    /// The hugepage that rings are being placed in, and how many of its pages they have taken.
    ring_memory: Option<(Region, u32)>,
    /// Accesses that did not arrive at their buffer. Any is a fault of the simulator.
    pub faults: u64,
}

impl Dma {
    pub fn new(machine: &Machine, mode: IommuMode, mechanism: Mechanism, cores: usize) -> Self {
        let costs = machine.cycles;
        let translation = match mode {
            IommuMode::Off => Translation::None { cycles_per_call: 0.0 },
            IommuMode::Passthrough => Translation::None { cycles_per_call: costs.passthrough.0 },
            _ if mechanism.has_ring_tables() => {
                let flush = if mechanism == Mechanism::RiommuNoncoherent { costs.ring_flush.0 } else { 0.0 };
                let cycles_per_call = costs.ring_entry.0 + flush;
                Translation::Rings { iommu: RingIommu::default(), cycles_per_call, batch: None }
            }
            _ => Translation::Paged(Paging::new(machine, mode, mechanism, cores)),
        };
        Self {
            translation,
            accounts: Accounts::default(),
            costs,
            ring_count: 0,
            next_frame: 0,
            ring_memory: None,
            faults: 0,
        }
    }

    /// Registers a ring that has at most `mappings` at once.
    pub fn add_ring(&mut self, core: usize, mappings: u32) -> RingHandle {
        self.ring_count += 1;
        match &mut self.translation {
            Translation::Rings { iommu, .. } => RingHandle { core, index: iommu.add_table(mappings) },
            _ => RingHandle { core, index: self.ring_count - 1 },
        }
    }

    /// Maps memory that stays mapped, such as a descriptor ring, in pieces of up to 2 MiB.
    pub fn map_permanently(&mut self, pages: u32, size: PageSize) -> Region {
        let pages = if size == PageSize::Huge { pages.next_multiple_of(HUGE_PAGES) } else { pages };
        let piece = |start: u32| {
            let pages = (pages - start).min(HUGE_PAGES);
            let frame = self.frames(pages);
            match &mut self.translation {
                Translation::None { .. } => untranslated(frame, pages),
                Translation::Paged(paging) => paging.map_permanently(frame, pages, size),
                Translation::Rings { iommu, .. } => {
                    let table = iommu.add_table(1);
                    Mapping { iova: iommu.map(table, frame, pages), frame, pages }
                }
            }
        };
        Region((0..pages).step_by(HUGE_PAGES as usize).map(piece).collect())
    }

    /// Maps a ring of descriptors or completions. With hugepages, the rings of all queues share them.
    pub fn map_ring(&mut self, pages: u32, size: PageSize) -> (Region, u32) {
        if size == PageSize::Small {
            return (self.map_permanently(pages, size), 0);
        }
        let has_room = |(_, used): &(Region, u32)| used + pages <= HUGE_PAGES;
        let (region, used) = self
            .ring_memory
            .take()
            .filter(has_room)
            .unwrap_or_else(|| (self.map_permanently(pages, size), 0));
        self.ring_memory = Some((region.clone(), used + pages));
        (region, used)
    }

    /// Maps fresh memory: up to 64 pages, or 512 as one hugepage.
    #[inline(always)]
    pub fn map(&mut self, ring: RingHandle, pages: u32) -> Mapping {
        let frame = self.frames(pages);
        let accounts = &mut self.accounts;
        accounts.work.maps += 1;
        match &mut self.translation {
            Translation::None { cycles_per_call } => {
                accounts.work.cycles += *cycles_per_call;
                untranslated(frame, pages)
            }
            Translation::Paged(paging) => paging.map(ring, frame, pages, accounts),
            Translation::Rings { iommu, cycles_per_call, .. } => {
                accounts.work.cycles += *cycles_per_call;
                Mapping { iova: iommu.map(ring.index, frame, pages), frame, pages }
            }
        }
    }

    /// Gives memory back to the kernel. `end_batch` must follow a run of these.
    #[inline(always)]
    pub fn unmap(&mut self, ring: RingHandle, mapping: Mapping) {
        self.release_pages(mapping.pages);
        self.unmap_released(ring, mapping, self.now());
    }

    /// Gives back some pages of a mapping, which has to stay because its other pages are in use.
    pub fn release_pages(&mut self, pages: u32) {
        if !matches!(self.translation, Translation::None { .. }) {
            self.accounts.exposure.open(u64::from(pages * PAGE_BYTES));
        }
    }

    /// Hands the kernel pages that stay mapped, so that the device can change what the kernel reads.
    pub fn lend_mapped(&mut self, bytes: u64) {
        self.accounts.recycled.open(bytes);
    }

    /// Ends that for pages which were lent at `since`.
    pub fn take_back_mapped(&mut self, bytes: u64, since: Nanos) {
        self.accounts.recycled.close(bytes, since, self.accounts.now);
    }

    /// Unmaps a mapping whose pages have all been released, the first of them at `since`.
    #[inline(always)]
    pub fn unmap_released(&mut self, ring: RingHandle, mapping: Mapping, since: Nanos) {
        match &mut self.translation {
            Translation::None { cycles_per_call } => self.accounts.work.cycles += *cycles_per_call,
            Translation::Paged(paging) => paging.unmap(ring, mapping, since, &mut self.accounts),
            Translation::Rings { iommu, cycles_per_call, batch } => {
                iommu.unmap(mapping.iova);
                self.accounts.work.cycles += *cycles_per_call;
                batch.get_or_insert((mapping.iova, 0)).1 += mapping.bytes();
            }
        }
    }

    /// Makes the invalidations that are due, if the mechanism batches them.
    pub fn end_batch(&mut self, ring: RingHandle) {
        let accounts = &mut self.accounts;
        match &mut self.translation {
            Translation::None { .. } => {}
            Translation::Paged(paging) => paging.end_batch(ring, accounts),
            Translation::Rings { iommu, batch, .. } => {
                let Some((iova, bytes)) = batch.take() else { return };
                iommu.invalidate(iova);
                accounts.work.invalidations += 1;
                accounts.work.cycles += self.costs.invalidate.0;
                accounts.exposure.close(bytes, accounts.now, accounts.now);
            }
        }
    }

    /// The device reads or writes each page of a buffer.
    #[inline(always)]
    pub fn access(&mut self, buffer: Mapping) {
        for page in 0..buffer.pages {
            if self.translate(buffer.iova + page) != Some(buffer.frame + page) {
                self.faults += 1;
            }
        }
    }

    #[inline(always)]
    fn translate(&mut self, iova: Iova) -> Option<Frame> {
        let lookups = &mut self.accounts.work.lookups;
        lookups.accesses += 1;
        match &mut self.translation {
            Translation::None { .. } => Some(Frame(iova.0 as u32)),
            Translation::Paged(paging) => paging.iommu.translate(iova, lookups),
            Translation::Rings { iommu, .. } => iommu.translate(iova, lookups),
        }
    }

    /// Counts CPU work.
    pub fn spend(&mut self, cycles: f64) {
        self.accounts.work.cycles += cycles;
    }

    pub fn now(&self) -> Nanos {
        self.accounts.now
    }

    /// Lets time pass, which may run the timer of lazy mode.
    pub fn pass(&mut self, time: Nanos) {
        self.accounts.exposure.sample();
        self.accounts.recycled.sample();
        self.accounts.now.0 += time.0;
        if let Translation::Paged(paging) = &mut self.translation {
            paging.run_timer(&mut self.accounts);
        }
    }

    /// Returns the work that was done since the last call.
    pub fn take_work(&mut self) -> Work {
        mem::take(&mut self.accounts.work)
    }

    /// Flushes what waits, so that no earlier unmap counts as exposure.
    pub fn start_exposure(&mut self) {
        if let Translation::Paged(paging) = &mut self.translation {
            paging.flush(self.accounts.now, &mut self.accounts);
        }
        self.accounts.exposure.restart();
        self.accounts.recycled.restart();
    }

    /// Returns the exposure since `start_exposure`. It is `None` without translation, when the device reaches all memory at all times.
    pub fn exposure(&self) -> Option<Exposure> {
        let mut exposure = self.accounts.exposure;
        match &self.translation {
            Translation::None { .. } => return None,
            Translation::Paged(paging) => {
                exposure.longest.0 =
                    exposure.longest.0.max(paging.longest_wait(self.now()).unwrap_or_default().0)
            }
            Translation::Rings { .. } => {}
        }
        Some(exposure.with_recycled(self.accounts.recycled))
    }

    /// Returns the first of `pages` new frames.
    fn frames(&mut self, pages: u32) -> Frame {
        let first = self.next_frame;
        self.next_frame = (first + pages) % FRAMES;
        Frame(first)
    }
}

fn untranslated(frame: Frame, pages: u32) -> Mapping {
    Mapping { iova: Iova(frame.0.into()), frame, pages }
}

/// Memory from `Dma::map_permanently`.
#[derive(Clone)]
pub struct Region(Vec<Mapping>);

impl Region {
    pub fn page(&self, index: u32) -> Mapping {
        self.0[(index / HUGE_PAGES) as usize].page(index % HUGE_PAGES)
    }
}
