//! An NVMe queue that one job keeps full of reads.

use std::collections::VecDeque;

use crate::kernel::{Dma, Region, RingHandle};
use crate::nic::{ControlRings, Transfer};
use crate::scenario::Reads;
use crate::units::{Mapping, PAGE_BYTES, PageSize};

/// Many SSDs take no more in one command, and Linux splits a larger read.
const COMMAND_PAGES: u32 = 32;
/// Linux's depth of a queue, and NVMe's sizes of a command and of a completion.
const QUEUE_ENTRIES: u32 = 1024;
const COMMAND_BYTES: u32 = 64;
const COMPLETION_BYTES: u32 = 16;
/// A command names this many pages itself. Any more are in a list, which the disk reads.
const PAGES_IN_A_COMMAND: u32 = 2;

pub struct DiskQueue {
    handle: RingHandle,
    control: ControlRings,
    /// The pool that the lists come from, which stays mapped.
    lists: Region,
    command_bytes: u32,
    cycles_per_command: f64,
    in_flight: VecDeque<Mapping>,
}

impl DiskQueue {
    pub fn new(reads: Reads, core: usize, dma: &mut Dma) -> Self {
        let commands_each = reads.block_bytes.div_ceil(COMMAND_PAGES * PAGE_BYTES);
        let command_bytes = reads.block_bytes / commands_each;
        let depth = (reads.depth * commands_each).min(QUEUE_ENTRIES - 1);
        let handle = dma.add_ring(core, depth + 1);
        Self {
            handle,
            control: ControlRings::with_sizes(
                dma,
                QUEUE_ENTRIES,
                COMMAND_BYTES,
                Some(COMPLETION_BYTES),
                PageSize::Small,
            ),
            lists: dma.map_permanently(1, PageSize::Small),
            command_bytes,
            cycles_per_command: dma.costs.disk_request.0 / f64::from(commands_each)
                + dma.costs.disk_kib.0 * f64::from(command_bytes) / 1024.0,
            in_flight: (0..depth).map(|_| dma.map(handle, command_bytes.div_ceil(PAGE_BYTES))).collect(),
        }
    }

    /// The disk serves the oldest command, and the job submits another.
    pub fn read(&mut self, dma: &mut Dma) -> Transfer {
        let Some(buffer) = self.in_flight.pop_front() else { return Transfer::default() };
        self.control.fetch_descriptor(dma);
        if buffer.pages > PAGES_IN_A_COMMAND {
            dma.access(self.lists.page(0));
        }
        dma.access(buffer);
        self.control.complete(dma);
        dma.unmap(self.handle, buffer);
        dma.end_batch(self.handle);
        dma.spend(self.cycles_per_command);
        self.in_flight.push_back(dma.map(self.handle, buffer.pages));
        Transfer { bytes: self.command_bytes, packets: 1, acks: 0 }
    }
}
