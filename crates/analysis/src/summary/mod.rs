//! A dataset by point: each one's medians and intervals, its loss against a baseline, and its bottleneck.
//!
//! A [`Summary`] only holds the parts. Its [`Sweep`] has the points and names them, and its [`Wall`]s say where
//! offered rates stop being delivered. [`tables`] and [`caveats`] put a summary into words.

mod aggregate;
pub(crate) mod baseline;
mod batches;
pub(crate) mod candidate;
pub mod caveats;
mod cpu_load;
mod data;
mod equal_work;
pub(crate) mod filter;
mod late_writes;
mod point;
mod sweep;
pub mod tables;
mod wall;

use iommu_lab_types::{Source, column, did_you_mean};
use itertools::Itertools;

use crate::{AnalysisError, Dataset, Result, RunContext};
pub use baseline::BaselineName;
pub use data::data;
pub use filter::Filter;
pub use point::{Limit, Point, RunName, Spread};
pub use sweep::Sweep;
pub use wall::{Ceiling, OfferedRate, Wall};

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub sweep: Sweep,
    pub walls: Vec<Wall>,
    pub context: RunContext,
    pub warnings: Vec<String>,
    /// Whether the slowdowns are against the points that `--baseline` chose.
    pub(crate) has_chosen_baseline: bool,
}

impl Summary {
    pub fn of(dataset: &Dataset) -> Result<Self> {
        let context = dataset.context.clone();
        let mut sweep = aggregate::sweep_of(dataset)?;
        baseline::use_untranslated(&mut sweep)?;
        candidate::diagnose(&mut sweep, &context)?;
        caveats::note_missed_precision(&mut sweep, &context);
        let walls = wall::find(&sweep, &context)?;
        let warnings = dataset.warnings.iter().cloned().chain(batches::warning(&sweep)).collect();
        Ok(Self { sweep, walls, context, warnings, has_chosen_baseline: false })
    }

    /// Sets each point against the one that has `key=value` and is otherwise the same.
    pub fn set_baseline(&mut self, key: &str, value: &str) -> Result<()> {
        // The start of a trial is no other point, so the slowdowns stay as they are.
        let is_the_start = key == column::TIME_S && value == "0" && !self.sweep.is_varying(key);
        if !is_the_start {
            baseline::use_chosen(&mut self.sweep, &Filter::new(key, value))?;
            self.has_chosen_baseline = true;
        }
        self.context.question.baseline = Some((key.to_owned(), value.to_owned()));
        Ok(())
    }

    /// Refuses a metric that no point has. `flag` is the option that named it.
    pub fn check_metric(&self, flag: &str, metric: &str) -> Result<()> {
        let mut known = self
            .sweep
            .metrics
            .iter()
            .map(String::as_str)
            .filter(|name| self.sweep.has_metric(name))
            .collect_vec();
        if !self.walls.is_empty() {
            known.push(column::WALL_GBPS);
        }
        if !known.contains(&metric) {
            let hint = match did_you_mean(metric, &known) {
                Some(name) => format!("did you mean `{name}`?"),
                None => format!("the metrics here are {}", known.join(", ")),
            };
            return Err(AnalysisError::Input(format!("{flag} {metric}: no point has such a figure; {hint}")));
        }
        Ok(())
    }

    /// Removes every point's baseline, and its drop in throughput with it.
    pub fn clear_baseline(&mut self) {
        baseline::clear(&mut self.sweep);
    }

    /// Returns the metric that the experiment asks about, if the points have it, or else the workload's main one.
    pub fn main_metric(&self) -> &str {
        let sweep = &self.sweep;
        let all_have = |metric: &str| {
            sweep.has_results() && sweep.ok_points().all(|(_, point)| point.has_metric(metric))
        };
        let is_about_latency = sweep.ok_points().all(|(_, point)| point.has_setting(column::BULK_FLOWS));
        match self.context.question.metric.as_deref() {
            Some(asked) if sweep.has_metric(asked) => asked,
            _ if is_about_latency && all_have(column::LATENCY_P50_US) => column::LATENCY_P50_US,
            _ if all_have(column::REQUESTS_PER_S) => column::REQUESTS_PER_S,
            _ if sweep.has_metric(column::THROUGHPUT_GBPS) => column::THROUGHPUT_GBPS,
            _ => sweep
                .metrics
                .iter()
                .find(|name| sweep.has_metric(name))
                .map_or(column::THROUGHPUT_GBPS, String::as_str),
        }
    }

    /// Whether every figure comes from this source.
    pub fn is_all(&self, source: Source) -> bool {
        self.sweep.has_results() && self.sweep.ok_points().all(|(_, point)| point.source == Some(source))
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
