//! Figures that are zero in their baseline, and not elsewhere. No percentage tells of those.

use itertools::Itertools;

use super::contrast::{Contrast, Pair};
use super::{Finding, IOMMU_COUNTS, sentence};
use crate::words::{amount, at, count, figure, noun, within};

/// Returns a sentence about the largest such figure.
pub(super) fn finding(contrast: &Contrast<'_>, metric: &str) -> Option<Finding> {
    let own = |pair: &Pair<'_>| pair.point.median(metric).unwrap_or_default();
    // That translation brings misses goes without saying.
    let is_obvious = |pair: &Pair<'_>| IOMMU_COUNTS.contains(&metric) && pair.baseline.is_untranslated();
    let has_risen =
        |pair: &Pair<'_>| pair.baseline.median(metric) == Some(0.0) && own(pair) > 0.0 && !is_obvious(pair);
    let pairs = contrast.arms.iter().flat_map(|arm| arm.pairs.iter().map(move |pair| (arm, pair)));
    let risen = pairs.filter(|(_, pair)| has_risen(pair)).collect_vec();
    let (arm, pair) = risen.iter().rev().max_by(|a, b| own(a.1).total_cmp(&own(b.1)))?;
    let others = match risen.len() - 1 {
        0 => String::new(),
        more => format!("; it also rises from 0 at {}", count(more, "other point")),
    };
    let clause = format!(
        "{} is {}{}{}{}, against 0 with {}{others}.",
        noun(metric),
        if pair.point.is_lower_bound(metric) { "at least " } else { "" },
        amount(metric, own(pair)),
        within(pair.point.spread(metric)?.interval, figure),
        at(&contrast.load_of(pair)),
        pair.baseline_name(),
    );
    let name = contrast.with_mode(&arm.name);
    Some(Finding::at(metric, sentence(&name, &clause), pair.index))
}
