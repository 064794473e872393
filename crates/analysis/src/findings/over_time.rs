//! How a metric changes from the start of a trial to its end.

use iommu_lab_model::median;
use itertools::Itertools;

use super::{Finding, Indexed, name_of};
use crate::summary::Sweep;
use crate::words::{amount, figure, listed, noun};

/// A trial's start and its end are each this share of its samples.
const ENDS_IN: usize = 20;
/// A smaller change is called none.
const LEAST_CHANGE: f64 = 0.05;
const MAX_NAMED: usize = 5;

struct Course<'a> {
    point: Indexed<'a>,
    start: f64,
    end: f64,
    seconds: f64,
}

impl<'a> Course<'a> {
    /// Takes the medians of the point's runs.
    fn of(point: Indexed<'a>, metric: &str) -> Option<Self> {
        let runs =
            point.1.traces.iter().map(|(_, traces)| traces.series(metric)).filter(|series| series.len() > 1);
        let ends = runs.filter_map(|series| {
            let values = || series.iter().map(|(_, value)| *value);
            let count = series.len().div_ceil(ENDS_IN);
            Some((median(values().take(count))?, median(values().rev().take(count))?, series.last()?.0))
        });
        let (starts, ends, lengths): (Vec<_>, Vec<_>, Vec<_>) = ends.multiunzip();
        Some(Self { point, start: median(starts)?, end: median(ends)?, seconds: median(lengths)? })
    }

    fn change(&self) -> f64 {
        (self.end - self.start).abs() / self.start.abs().max(f64::MIN_POSITIVE)
    }
}

/// Returns `None` if no trial has a time series of the metric.
pub(super) fn finding(sweep: &Sweep, metric: &str) -> Option<Finding> {
    let courses = sweep.ok_points().filter_map(|point| Course::of(point, metric));
    let courses = courses.sorted_by(|a, b| b.change().total_cmp(&a.change())).take(MAX_NAMED).collect_vec();
    let largest = courses.first()?;
    let names = sweep.varying.iter().collect_vec();
    let part = |(position, course): (usize, &Course<'_>)| {
        let end = if position == 0 { amount(metric, course.end) } else { figure(course.end) };
        let name = name_of(course.point.1, &names);
        let with = if name.is_empty() { name } else { format!(" with {name}") };
        if course.change() < LEAST_CHANGE {
            format!("stays at about {end}{with}")
        } else {
            format!(
                "{} from {} to {end}{with}",
                if course.end > course.start { "rises" } else { "falls" },
                figure(course.start)
            )
        }
    };
    let parts = courses.iter().enumerate().map(part).collect_vec();
    let text = format!("Within {:.0} s of a trial, {} {}.", largest.seconds, noun(metric), listed(&parts));
    Some(Finding::at(metric, text, largest.point.0))
}
