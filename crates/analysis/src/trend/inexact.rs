//! The zeros and lower bounds that a series leaves out. No percentage describes them, yet they can be the news.

use indexmap::IndexMap;
use iommu_lab_types::catalogue::{self, Better};
use itertools::Itertools;

use super::Run;
use super::series::figures_of;
use crate::{Point, words};

#[derive(Default)]
pub(super) struct Inexact {
    /// The points that began at 0 and have left it, each with the run where that happened.
    pub risen: Vec<String>,
    /// The points that have a lower bound, each with the first such run.
    pub bounded: Vec<String>,
    /// The points that are 0 in every run.
    pub always_zero: Vec<String>,
}

impl Inexact {
    /// Only a cost is looked at. A throughput of zero is a failure, and no level to rise from.
    pub fn add(&mut self, runs: &[Run<'_>], names: &[Vec<String>], metric: &str) {
        if catalogue::metric(metric).is_none_or(|metric| metric.better != Better::Lower) {
            return;
        }
        let mut by_name: IndexMap<&String, Vec<(&Run<'_>, &Point, f64)>> = IndexMap::new();
        for (run, names) in runs.iter().zip(names) {
            for (index, point, figure) in figures_of(run, metric) {
                by_name.entry(&names[index]).or_default().push((run, point, figure));
            }
        }
        for (name, figures) in by_name {
            let subject = format!("{metric} at {name}");
            if let Some((run, ..)) = figures.iter().find(|(_, point, _)| point.is_lower_bound(metric)) {
                self.bounded.push(format!("{subject}, first in {}", run.describe()));
            }
            match figures.iter().find_position(|(.., figure)| *figure > 0.0) {
                Some((1.., (run, point, figure))) => self.risen.push(format!(
                    "{subject} rises from 0 to {}{} in {}",
                    if point.is_lower_bound(metric) { "at least " } else { "" },
                    words::figure(*figure),
                    run.describe()
                )),
                None if figures.len() >= runs.len().max(2) => self.always_zero.push(subject),
                _ => {}
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.risen.is_empty() && self.bounded.is_empty() && self.always_zero.is_empty()
    }
}
