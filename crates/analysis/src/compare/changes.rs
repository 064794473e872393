//! How each metric changed in each pair, and whether that is more than noise.

use iommu_lab_model::{Difference, Estimate, Movement, Verdict};
use iommu_lab_types::catalogue::{self, Use};
use iommu_lab_types::{Settings, column};
use itertools::Itertools;
use serde::Serialize;

use super::differences::Discrepancy;
use super::pairs::{Matching, Pair};
use crate::{Point, words};

/// Its field names are the JSON keys.
#[derive(Debug, Serialize)]
pub(super) struct Change {
    pub point: String,
    settings: Settings,
    pub metric: String,
    pub a: f64,
    pub b: f64,
    #[serde(flatten)]
    pub difference: Difference,
}

impl Change {
    /// Whether B has moved this way from A by more than noise, and by more than `limit_pct`.
    pub fn is_regression(&self, feared: Movement, limit_pct: f64) -> bool {
        let is_worse = matches!(
            (feared, self.difference.verdict),
            (Movement::Fall, Verdict::Lower) | (Movement::Rise, Verdict::Higher)
        );
        is_worse && self.difference.change_pct.abs() > limit_pct
    }
}

/// A change before it is judged among the others.
struct RawChange<'a> {
    pair: &'a Pair<'a>,
    metric: &'a str,
    a: f64,
    b: f64,
    change_pct: Estimate,
}

impl<'a> RawChange<'a> {
    fn of(metric: &'a str, pair: &'a Pair<'a>) -> Option<Self> {
        let a = estimate(metric, pair.a, pair.b)?;
        let b = estimate(metric, pair.b, pair.a)?;
        if !pair.is_comparable_in(metric) || pair.has_lower_bound(metric) {
            return None;
        }
        Some(Self { pair, metric, a: a.value, b: b.value, change_pct: b.change_from(a)? })
    }
}

/// Against a paper, a run's own spread still says something. Between two papers nothing does.
fn estimate(metric: &str, point: &Point, other: &Point) -> Option<Estimate> {
    let own = point.estimate(metric)?;
    Some(if point.is_published() && !other.is_published() { Estimate::exact(own.value) } else { own })
}

/// Returns the metrics that are compared: the usual ones, those that the experiments ask about, and the `gated` ones.
pub(super) fn metrics<'a>(matching: &Matching<'a>, gated: &[&'a str]) -> Vec<&'a str> {
    let usual = catalogue::metrics_for(Use::Compare).map(|metric| metric.name).collect_vec();
    let asked = [&matching.a, &matching.b].map(|side| side.summary.context.question.metric.as_deref());
    usual.into_iter().chain(asked.into_iter().flatten()).chain(gated.iter().copied()).unique().collect()
}

/// Returns the figures that differ, and of which no percentage can be stated: A's is zero, or one is a lower bound.
pub(super) fn without_percentage(pairs: &[Pair<'_>], metrics: &[&str]) -> Vec<Discrepancy> {
    let discrepancy = |(metric, pair): (&&str, &Pair<'_>)| {
        let (a, b) = pair.a.median(metric).zip(pair.b.median(metric))?;
        let is_listed = (a == 0.0 && b != 0.0) || pair.has_lower_bound(metric);
        (is_listed && pair.is_comparable_in(metric)).then(|| {
            let [a, b] = [(pair.a, a), (pair.b, b)].map(|(point, median)| {
                format!("{}{}", if point.is_lower_bound(metric) { ">" } else { "" }, words::figure(median))
            });
            Discrepancy { name: format!("{}, {metric}", pair.name), a, b }
        })
    };
    metrics.iter().cartesian_product(pairs).filter_map(discrepancy).collect()
}

/// Returns the changes by metric, and then by pair. `gated` are the metrics that a gate judges, if there is one.
pub(super) fn of(pairs: &[Pair<'_>], metrics: &[&str], gated: &[&str]) -> Vec<Change> {
    let cases = metrics.iter().copied().cartesian_product(pairs);
    let changes = cases.filter_map(|(metric, pair)| RawChange::of(metric, pair)).collect_vec();
    // Of the 5% chance of a false alarm, half goes to the metrics that matter most, and half to the others together.
    let main = if gated.is_empty() { &[column::THROUGHPUT_GBPS] } else { gated };
    let is_main = |change: &RawChange<'_>| main.contains(&change.metric);
    let noisy = changes.iter().filter(|change| change.change_pct.error.is_some_and(|error| error.size > 0.0));
    let family_sizes = noisy.counts_by(is_main);
    let judge = |change: &RawChange<'_>| {
        let tests = family_sizes.get(&is_main(change)).map_or(1, |size| size * family_sizes.len());
        Change {
            point: change.pair.name.clone(),
            settings: change.pair.settings.clone(),
            metric: change.metric.to_owned(),
            a: change.a,
            b: change.b,
            difference: Difference::among(change.change_pct, tests),
        }
    };
    changes.iter().map(judge).collect()
}
