//! Turns the changes in a metric's series into steps and slides. A change that several points share is told once.

use std::ops::RangeInclusive;

use iommu_lab_model::median;
use iommu_lab_model::trend::{self, Change};
use iommu_lab_types::catalogue::{self, Better};
use itertools::{Itertools, chain};
use serde::Serialize;

use super::series::ONLY_POINT;
use super::{MetricTrend, Run, Series};
use crate::words::signed;
use crate::{Comparison, words};

/// Noise can move the place where one point's change is found by so many runs.
const SLACK_RUNS: usize = 2;
/// Where single points change by this much more than the median of all, the change is theirs and not everyone's.
const LOCAL_RATIO: f64 = 1.6;
const MAX_NAMED: usize = 4;

/// A step or a slide. Its field names are the JSON keys.
#[derive(Debug, Clone, Serialize)]
pub struct Shift {
    pub metric: String,
    /// The last run at the old level, and the first at the new one.
    before: String,
    after: String,
    before_label: Option<String>,
    after_label: Option<String>,
    change_pct: f64,
    change_pct_per_run: f64,
    /// It is `None` for a metric that is neither better nor worse when higher.
    is_worse: Option<bool>,
    pub points: Vec<String>,
    /// Whether the runs fit a step about as well as a slide, so that it is listed as both.
    is_ambiguous: bool,
    /// The settings and facts that differ between the two runs.
    also_changed: Vec<String>,
    pub text: String,
    #[serde(skip)]
    pub runs: RangeInclusive<usize>,
    #[serde(skip)]
    pub(super) is_step: bool,
}

/// A change in one series.
struct Found<'a> {
    series: &'a Series,
    change: Change,
    /// The indices of the runs before and after it. They differ from the change's own where the series has gaps.
    runs: RangeInclusive<usize>,
}

impl<'a> Found<'a> {
    fn all_in(series: &'a Series, alpha: f64) -> impl Iterator<Item = Self> {
        trend::changes(&series.values(), alpha).into_iter().map(move |change| Self {
            series,
            change,
            runs: series.figures[change.before].0..=series.figures[change.after].0,
        })
    }

    /// Whether one figure can stand for both changes.
    fn is_about_as_large(&self, other: &Self) -> bool {
        (1.0 / LOCAL_RATIO..LOCAL_RATIO).contains(&(self.change.change_pct / other.change.change_pct))
    }

    /// Whether the two go the same way, no more than `slack` runs apart.
    fn is_near(&self, other: &Self, slack: usize) -> bool {
        self.change.change_pct * other.change.change_pct > 0.0
            && *self.runs.start() < other.runs.end() + slack
            && *other.runs.start() < self.runs.end() + slack
    }
}

/// Returns a metric's steps and slides. Noise alone gives any with a chance below `alpha`.
pub(super) fn find(trend: &MetricTrend, runs: &[Run<'_>], alpha: f64) -> Vec<Shift> {
    let alpha = if trend.overall.is_some() { alpha / 2.0 } else { alpha };
    let of_each = alpha / trend.points.len() as f64;
    let mut single = trend.points.iter().flat_map(|series| Found::all_in(series, of_each)).collect_vec();
    let mut shared = trend.overall.iter().flat_map(|series| Found::all_in(series, alpha)).collect_vec();
    shared.retain(|overall| {
        let sizes = single
            .iter()
            .filter(|own| own.is_near(overall, SLACK_RUNS))
            .map(|own| own.change.change_pct.abs());
        median(sizes).is_none_or(|size| size < LOCAL_RATIO * overall.change.change_pct.abs())
    });
    single.retain(|own| {
        !shared.iter().any(|overall| own.is_near(overall, SLACK_RUNS) && own.is_about_as_large(overall))
    });
    // Where one point shows clearly which of the two it is, another's doubt adds nothing.
    let is_settled = |own: &Found<'_>| {
        let settles = |other: &Found<'_>| !other.change.is_ambiguous && other.is_near(own, 0);
        own.change.is_ambiguous
            && single.iter().any(|other| settles(other) && other.change.is_step() != own.change.is_step())
    };
    let mut groups: Vec<Vec<&Found<'_>>> = Vec::new();
    for own in single.iter().filter(|own| !is_settled(own)) {
        let is_its_group = |group: &&mut Vec<&Found<'_>>| {
            group[0].change.is_step() == own.change.is_step()
                && group[0].is_near(own, 1)
                && group[0].is_about_as_large(own)
                && group.iter().all(|other| other.series.name != own.series.name)
        };
        match groups.iter_mut().find(is_its_group) {
            Some(group) => group.push(own),
            None => groups.push(vec![own]),
        }
    }
    let all = chain!(shared.iter().map(|overall| vec![overall]), groups);
    all.map(|group| Shift::of(&trend.metric, group, runs)).sorted_by_key(|shift| *shift.runs.end()).collect()
}

impl Shift {
    /// `group` has at least one member. The middle one gives the place, and their median the size.
    fn of(metric: &str, mut group: Vec<&Found<'_>>, runs: &[Run<'_>]) -> Self {
        let points = group.iter().map(|found| found.series.name.clone()).collect_vec();
        group.sort_by_key(|found| (*found.runs.start(), *found.runs.end()));
        let middle = group[group.len() / 2];
        let change_pct = median(group.iter().map(|found| found.change.change_pct)).unwrap_or_default();
        let [before, after] = [middle.runs.start(), middle.runs.end()].map(|index| &runs[*index]);
        let is_step = middle.change.is_step();
        let length = if is_step { 1 } else { middle.runs.end() - middle.runs.start() };
        let mut shift = Self {
            metric: metric.to_owned(),
            before: before.name.clone(),
            after: after.name.clone(),
            before_label: before.label.clone(),
            after_label: after.label.clone(),
            change_pct,
            change_pct_per_run: change_pct / length as f64,
            is_worse: match catalogue::metric(metric).map(|metric| metric.better) {
                Some(Better::Higher) => Some(change_pct < 0.0),
                Some(Better::Lower) => Some(change_pct > 0.0),
                Some(Better::Neither) | None => None,
            },
            points,
            is_ambiguous: group.iter().all(|found| found.change.is_ambiguous),
            also_changed: Comparison::of(before.side, after.side, &[])
                .map(|found| found.what_else_differs())
                .unwrap_or_default(),
            text: String::new(),
            runs: middle.runs.clone(),
            is_step,
        };
        shift.text = shift.describe(runs);
        shift
    }

    fn describe(&self, runs: &[Run<'_>]) -> String {
        let [before, after] = [self.runs.start(), self.runs.end()].map(|index| runs[*index].describe());
        let Self { metric, .. } = self;
        let size = signed(self.change_pct);
        let of_several = if self.points.len() > 1 { "a median of " } else { "" };
        let size = format!("{of_several}{size}");
        let points = if self.points == [ONLY_POINT] {
            String::new()
        } else {
            format!(", at {}", words::some_of(&self.points, MAX_NAMED))
        };
        let mut text = if self.is_step {
            format!("{metric} steps by {size}% between {before} and {after}{points}.")
        } else {
            format!(
                "{metric} slides by {size}% from {before} to {after}, or {:+.2}% a run{points}.",
                self.change_pct_per_run
            )
        };
        if self.is_step && self.runs.end() + 1 == runs.len() {
            text += " Only the last run shows it so far.";
        }
        if self.is_ambiguous {
            text +=
                &format!(" A {} fits these runs about as well.", if self.is_step { "slide" } else { "step" });
        }
        if !self.also_changed.is_empty() {
            text +=
                &format!(" The two runs also differ in {}.", words::some_of(&self.also_changed, MAX_NAMED));
        }
        text
    }
}
