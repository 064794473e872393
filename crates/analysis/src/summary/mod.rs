//! A dataset by point: each one's medians and intervals, its loss against a baseline, and its bottleneck.
//!
//! A [`Summary`] only holds the parts. Its [`Sweep`] has the points and names them, and its [`Wall`]s say where
//! offered rates stop being delivered. [`tables`] and [`caveats`] put a summary into words.

mod aggregate;
mod baseline;
pub(crate) mod candidate;
pub mod caveats;
mod cpu_load;
mod csv;
pub(crate) mod filter;
mod point;
mod sweep;
pub mod tables;
mod wall;

use iommu_lab_types::column;

use crate::{Dataset, Result, RunContext};
pub use baseline::BaselineName;
pub use csv::to_csv;
pub use filter::Filter;
pub use point::{Limit, Point, RunName, Spread};
pub use sweep::Sweep;
pub use wall::{OfferedRate, Wall};

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub sweep: Sweep,
    pub walls: Vec<Wall>,
    pub context: RunContext,
    pub warnings: Vec<String>,
    /// The setting that `--baseline` chose in place of `iommu`.
    pub(crate) baseline_key: Option<String>,
}

impl Summary {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let context = dataset.context.clone();
        let mut sweep = aggregate::sweep_of(dataset)?;
        baseline::use_untranslated(&mut sweep)?;
        candidate::diagnose(&mut sweep, &context)?;
        caveats::note_missed_precision(&mut sweep, &context);
        let walls = wall::find(&sweep, &context)?;
        Ok(Self { sweep, walls, context, warnings: dataset.warnings.clone(), baseline_key: None })
    }

    /// Sets each point against the one that has `key=value` and is otherwise the same.
    pub fn set_baseline(&mut self, key: &str, value: &str) -> Result<()> {
        baseline::use_chosen(&mut self.sweep, &Filter::new(key, value))?;
        self.baseline_key = Some(key.to_owned());
        Ok(())
    }

    /// Removes every point's baseline, and its drop in throughput with it.
    pub fn clear_baseline(&mut self) {
        baseline::clear(&mut self.sweep);
    }

    /// Whether the run chose this setting's values itself, so that they differ from one line of points to the next.
    pub fn is_searched(&self, setting: &str) -> bool {
        self.context.is_search && setting == column::RATE_GBPS
    }

    /// Returns the points that settings are compared by, with their indices.
    ///
    /// A search tries other rates for each setting. There it is the first rate that fell short, whose
    /// throughput is the most that the setting gives.
    pub(crate) fn comparable_points(&self) -> Vec<(usize, &Point)> {
        if !self.context.is_search {
            return self.sweep.ok_points().collect();
        }
        let settled = self.walls.iter().filter(|wall| wall.is_settled);
        let rates = settled.filter_map(|wall| wall.above.or(wall.below));
        rates.map(|rate| (rate.point, &self.sweep.points[rate.point])).collect()
    }
}
