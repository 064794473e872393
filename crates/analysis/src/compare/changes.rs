//! How each metric changed in each pair, and whether that is more than noise.

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::catalogue::{self, Better, Metric, Use};
use iommu_lab_types::{Settings, column};
use itertools::Itertools;
use serde::Serialize;

use super::pairs::Pair;
use crate::Point;

/// Its field names are the JSON keys.
#[derive(Debug, Serialize)]
pub(super) struct Change {
    pub point: String,
    settings: Settings,
    pub metric: &'static str,
    pub a: f64,
    pub b: f64,
    #[serde(flatten)]
    pub difference: Difference,
    #[serde(skip)]
    better: Better,
}

impl Change {
    /// Whether B is worse than A by more than noise, and by more than `limit_pct`.
    pub fn is_regression(&self, limit_pct: f64) -> bool {
        let is_worse = matches!(
            (self.better, self.difference.verdict),
            (Better::Higher, Verdict::Lower) | (Better::Lower, Verdict::Higher)
        );
        is_worse && self.difference.change_pct.abs() > limit_pct
    }
}

/// A change before it is judged among the others.
struct RawChange<'a> {
    pair: &'a Pair<'a>,
    metric: &'static Metric,
    a: f64,
    b: f64,
    change_pct: Estimate,
}

impl<'a> RawChange<'a> {
    fn of(metric: &'static Metric, pair: &'a Pair<'a>) -> Option<Self> {
        let a = estimate(metric, pair.a, pair.b)?;
        let b = estimate(metric, pair.b, pair.a)?;
        if metric.name == column::MEM_READS_PER_PAGE && !pair.counts_m_alike() {
            return None;
        }
        Some(Self { pair, metric, a: a.value, b: b.value, change_pct: b.change_from(a)? })
    }

    fn is_throughput(&self) -> bool {
        self.metric.name == column::THROUGHPUT_GBPS
    }
}

/// Against a paper, a run's own spread still says something. Between two papers nothing does.
fn estimate(metric: &Metric, point: &Point, other: &Point) -> Option<Estimate> {
    let own = point.estimate(metric.name)?;
    Some(if point.is_published() && !other.is_published() { Estimate::exact(own.value) } else { own })
}

/// Returns the changes by metric, and then by pair.
pub(super) fn of(pairs: &[Pair<'_>]) -> Vec<Change> {
    let cases = catalogue::metrics_for(Use::Compare).cartesian_product(pairs);
    let changes = cases.filter_map(|(metric, pair)| RawChange::of(metric, pair)).collect_vec();
    // Of the 5% chance of a false alarm, half goes to throughput, and half to the other metrics together.
    let noisy = changes.iter().filter(|change| change.change_pct.error.is_some_and(|error| error.size > 0.0));
    let family_sizes = noisy.counts_by(RawChange::is_throughput);
    let judge = |change: &RawChange<'_>| {
        let tests = family_sizes.get(&change.is_throughput()).map_or(1, |size| size * family_sizes.len());
        Change {
            point: change.pair.name.clone(),
            settings: change.pair.settings.clone(),
            metric: change.metric.name,
            a: change.a,
            b: change.b,
            difference: Difference::among(change.change_pct, tests),
            better: change.metric.better,
        }
    };
    changes.iter().map(judge).collect()
}
