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

/// Frame numbers start again here, so that they fit an entry of the page table.
const FRAMES: u32 = 1 << 30;

/// A ring that maps buffers, and the core that runs it.
#[derive(Debug, Clone, Copy)]
pub struct Lane {
    core: usize,
    ring: usize,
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

#[derive(Default)]
struct Ledger {
    now: Nanos,
    work: Work,
    exposure: Exposure,
}

/// Explicitly tagged, since each access matches on it.
#[repr(u8)]
#[expect(clippy::large_enum_variant, reason = "there is one, and a box would cost each access a load")]
enum Translation {
    None { cycles_per_call: f64 },
    Paged(Paging),
    Rings { iommu: RingIommu, cycles_per_call: f64, batch: Option<(Iova, u64)> },
}

pub struct Dma {
    translation: Translation,
    ledger: Ledger,
    pub costs: Cycles,
    lanes: usize,
    next_frame: u32,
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
        Self { translation, ledger: Ledger::default(), costs, lanes: 0, next_frame: 0, faults: 0 }
    }

    /// For a ring that has at most `mappings` at once.
    pub fn lane(&mut self, core: usize, mappings: u32) -> Lane {
        self.lanes += 1;
        match &mut self.translation {
            Translation::Rings { iommu, .. } => Lane { core, ring: iommu.add_table(mappings) },
            _ => Lane { core, ring: self.lanes - 1 },
        }
    }

    /// Memory that stays mapped, such as a descriptor ring, in pieces of up to 2 MiB.
    pub fn map_for_good(&mut self, pages: u32, size: PageSize) -> Region {
        let pages = if size == PageSize::Huge { pages.next_multiple_of(HUGE_PAGES) } else { pages };
        let piece = |start: u32| {
            let pages = (pages - start).min(HUGE_PAGES);
            let frame = self.frames(pages);
            match &mut self.translation {
                Translation::None { .. } => untranslated(frame, pages),
                Translation::Paged(paging) => paging.map_for_good(frame, pages, size),
                Translation::Rings { iommu, .. } => {
                    let table = iommu.add_table(1);
                    Mapping { iova: iommu.map(table, frame, pages), frame, pages }
                }
            }
        };
        Region((0..pages).step_by(HUGE_PAGES as usize).map(piece).collect())
    }

    /// Maps fresh memory: up to 64 pages, or 512 as one hugepage.
    #[inline(always)]
    pub fn map(&mut self, lane: Lane, pages: u32) -> Mapping {
        let frame = self.frames(pages);
        let ledger = &mut self.ledger;
        ledger.work.maps += 1;
        match &mut self.translation {
            Translation::None { cycles_per_call } => {
                ledger.work.cycles += *cycles_per_call;
                untranslated(frame, pages)
            }
            Translation::Paged(paging) => paging.map(lane, frame, pages, ledger),
            Translation::Rings { iommu, cycles_per_call, .. } => {
                ledger.work.cycles += *cycles_per_call;
                Mapping { iova: iommu.map(lane.ring, frame, pages), frame, pages }
            }
        }
    }

    /// Gives memory back to the kernel. `end_batch` must follow a run of these.
    #[inline(always)]
    pub fn unmap(&mut self, lane: Lane, mapping: Mapping) {
        self.give_up(mapping.pages);
        self.unmap_given_up(lane, mapping, self.now());
    }

    /// Gives back pages of a mapping that has to stay for its others.
    pub fn give_up(&mut self, pages: u32) {
        if !matches!(self.translation, Translation::None { .. }) {
            self.ledger.exposure.open(u64::from(pages * PAGE_BYTES));
        }
    }

    /// For a mapping whose pages were all given up, the first of them at `since`.
    #[inline(always)]
    pub fn unmap_given_up(&mut self, lane: Lane, mapping: Mapping, since: Nanos) {
        match &mut self.translation {
            Translation::None { cycles_per_call } => self.ledger.work.cycles += *cycles_per_call,
            Translation::Paged(paging) => paging.unmap(lane, mapping, since, &mut self.ledger),
            Translation::Rings { iommu, cycles_per_call, batch } => {
                iommu.unmap(mapping.iova);
                self.ledger.work.cycles += *cycles_per_call;
                batch.get_or_insert((mapping.iova, 0)).1 += mapping.bytes();
            }
        }
    }

    /// Where invalidations are batched, this makes them.
    pub fn end_batch(&mut self, lane: Lane) {
        let ledger = &mut self.ledger;
        match &mut self.translation {
            Translation::None { .. } => {}
            Translation::Paged(paging) => paging.end_batch(lane, ledger),
            Translation::Rings { iommu, batch, .. } => {
                let Some((iova, bytes)) = batch.take() else { return };
                iommu.invalidate(iova);
                ledger.work.invalidations += 1;
                ledger.work.cycles += self.costs.invalidate.0;
                ledger.exposure.close(bytes, ledger.now, ledger.now);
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
        let lookups = &mut self.ledger.work.lookups;
        lookups.accesses += 1;
        match &mut self.translation {
            Translation::None { .. } => Some(Frame(iova.0 as u32)),
            Translation::Paged(paging) => paging.iommu.translate(iova, lookups),
            Translation::Rings { iommu, .. } => iommu.translate(iova, lookups),
        }
    }

    pub fn spend(&mut self, cycles: f64) {
        self.ledger.work.cycles += cycles;
    }

    pub fn now(&self) -> Nanos {
        self.ledger.now
    }

    pub fn pass(&mut self, time: Nanos) {
        self.ledger.exposure.sample();
        self.ledger.now.0 += time.0;
        if let Translation::Paged(paging) = &mut self.translation {
            paging.run_timer(&mut self.ledger);
        }
    }

    /// What was done since the last call.
    pub fn take_work(&mut self) -> Work {
        mem::take(&mut self.ledger.work)
    }

    /// Flushes what waits, so that no earlier unmap counts as exposure.
    pub fn start_exposure(&mut self) {
        if let Translation::Paged(paging) = &mut self.translation {
            paging.flush(self.ledger.now, &mut self.ledger);
        }
        self.ledger.exposure.restart();
    }

    /// Since `start_exposure`. `None` without translation, when the device reaches all memory at all times.
    pub fn exposure(&self) -> Option<Exposure> {
        let mut exposure = self.ledger.exposure;
        match &self.translation {
            Translation::None { .. } => return None,
            Translation::Paged(paging) => {
                exposure.longest.0 =
                    exposure.longest.0.max(paging.longest_wait(self.now()).unwrap_or_default().0)
            }
            Translation::Rings { .. } => {}
        }
        Some(exposure)
    }

    fn frames(&mut self, pages: u32) -> Frame {
        let first = self.next_frame;
        self.next_frame = (first + pages) % FRAMES;
        Frame(first)
    }
}

fn untranslated(frame: Frame, pages: u32) -> Mapping {
    Mapping { iova: Iova(frame.0.into()), frame, pages }
}

/// Memory from `Dma::map_for_good`.
pub struct Region(Vec<Mapping>);

impl Region {
    pub fn page(&self, index: u32) -> Mapping {
        self.0[(index / HUGE_PAGES) as usize].page(index % HUGE_PAGES)
    }
}
