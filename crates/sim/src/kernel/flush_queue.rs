//! Lazy invalidation: unmapped ranges wait, on a queue for each core, for one flush of every cache.

use iommu_lab_types::Nanos;

use crate::machine;
use crate::units::Mapping;

pub struct FlushQueue {
    by_core: Vec<Vec<Mapping>>,
    capacity: usize,
    timeout: Nanos,
    /// When the timer will flush. It runs only while something waits.
    pub due: Option<Nanos>,
    /// When the memory that has waited longest was released.
    pub oldest: Nanos,
}

impl FlushQueue {
    pub fn new(cores: usize, kernel: &machine::Kernel) -> Self {
        Self {
            by_core: vec![Vec::new(); cores],
            capacity: kernel.flush_entries.0 as usize,
            timeout: Nanos(kernel.flush_timeout_ms.0 * 1e6),
            due: None,
            oldest: Nanos(0.0),
        }
    }

    /// Queues an unmapped range. Returns true if that core's queue is now full.
    pub fn push(&mut self, core: usize, mapping: Mapping, released_at: Nanos, now: Nanos) -> bool {
        if self.due.is_none() || released_at < self.oldest {
            self.oldest = released_at;
        }
        self.due.get_or_insert(Nanos(now.0 + self.timeout.0));
        self.by_core[core].push(mapping);
        self.by_core[core].len() >= self.capacity
    }

    pub fn drain(&mut self) -> impl Iterator<Item = (usize, Mapping)> {
        self.due = None;
        let queues = self.by_core.iter_mut().enumerate();
        queues.flat_map(|(core, queue)| queue.drain(..).map(move |mapping| (core, mapping)))
    }
}
