//! The translation ceiling, T = p / (l0 + M·lm).

use iommu_lab_types::{Gbps, Nanos};

/// A point that the model is fitted to.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sample {
    /// Memory reads by page walks, per `page_bytes` of goodput.
    pub m: f64,
    pub throughput: Gbps,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Ceiling {
    pub page_bytes: f64,
    /// The time for one page's DMA when translation needs no memory read.
    pub l0: Nanos,
    /// The time that each memory read adds.
    pub lm: Nanos,
}

impl Ceiling {
    pub fn predict(&self, m: f64) -> Gbps {
        Gbps(8.0 * self.page_bytes / (self.l0.0 + m * self.lm.0))
    }

    /// Returns the relative error, which is positive when the prediction is too high.
    pub fn error_pct(&self, sample: &Sample) -> f64 {
        100.0 * (self.predict(sample.m).0 / sample.throughput.0 - 1.0)
    }

    pub fn mean_error_pct(&self, samples: &[Sample]) -> f64 {
        samples.iter().map(|sample| self.error_pct(sample).abs()).sum::<f64>() / samples.len() as f64
    }

    /// Returns the constants that meet both points exactly. They can be negative.
    pub(crate) fn through(first: &Sample, second: &Sample, page_bytes: f64) -> Self {
        let page_time = |sample: &Sample| 8.0 * page_bytes / sample.throughput.0;
        let lm = (page_time(second) - page_time(first)) / (second.m - first.m);
        Self { page_bytes, l0: Nanos(page_time(first) - first.m * lm), lm: Nanos(lm) }
    }
}
