//! Memory that the driver has handed on or released, and that the device can still reach.

use iommu_lab_types::{LateWritesLanded, Nanos};
use serde::Serialize;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Exposure {
    #[serde(skip)]
    open_bytes: u64,
    /// All that has been made unreachable again.
    pub closed_bytes: u64,
    /// The most that was exposed at one time.
    pub peak_bytes: u64,
    /// The longest that any of it stayed exposed.
    pub longest: Nanos,
    /// The most that recycled pages add to the peak.
    pub recycled_bytes: u64,
}

impl Exposure {
    pub fn open(&mut self, bytes: u64) {
        self.open_bytes += bytes;
    }

    pub fn close(&mut self, bytes: u64, since: Nanos, now: Nanos) {
        self.open_bytes -= bytes;
        self.closed_bytes += bytes;
        self.longest.0 = self.longest.0.max(now.0 - since.0);
    }

    /// Updates the peak, and is called whenever time passes. Memory that is opened and closed within one step of
    /// the driver was never reused meanwhile, and so does not count.
    pub fn sample(&mut self) {
        self.peak_bytes = self.peak_bytes.max(self.open_bytes);
    }

    /// Whether memory has stopped piling up. Until then the figures are only lower bounds.
    pub fn has_peaked(self) -> bool {
        self.closed_bytes >= self.peak_bytes / 2
    }

    /// Adds the pages that a pool keeps mapped. They stay out of `peak_bytes`, since they never pile up.
    pub fn with_recycled(self, recycled: Self) -> Self {
        Self {
            recycled_bytes: recycled.peak_bytes,
            longest: Nanos(self.longest.0.max(recycled.longest.0)),
            ..self
        }
    }

    /// A pool's page stays mapped when it goes back to the device, so no delay keeps a write from landing there.
    pub fn late_writes(self) -> LateWritesLanded {
        if self.recycled_bytes > 0 {
            LateWritesLanded::Always
        } else if self.longest.0 > 0.0 {
            LateWritesLanded::Briefly
        } else {
            LateWritesLanded::Never
        }
    }

    pub fn restart(&mut self) {
        *self = Self { open_bytes: self.open_bytes, ..Self::default() };
    }
}
