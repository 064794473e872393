//! Says when a loss that the papers found is absent because the kernel already has their remedy.

use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::{Direction, IommuMode, RxMapping, Value, column};
use itertools::Itertools;

use super::contrast::{Arm, Contrast, Pair};
use super::{Finding, SLIGHT_PCT, sentence};
use crate::Point;

/// A driver that keeps its pages mapped stays below this, acknowledgements included. One that maps each
/// page for one use needs over 0.3 even at an MTU of 1500.
const MAX_MAPS_PER_PACKET_IF_KEPT: f64 = 0.1;
const KEPT_PAGES: &str = "the driver keeps its receive pages mapped, so strict mode has hardly anything to unmap and invalidate on receive";
const HINT: &str = "the kernel's invalidations carry the hint that preserves VT-d's page-table caches, which is one of the three remedies of Fast & Safe";

/// Returns a finding for each mode that differs little from its baseline, where either has a remedy.
pub(super) fn findings(contrast: &Contrast<'_>) -> Vec<Finding> {
    let finding = |arm: &Arm<'_>| {
        let (index, remedies) = arm
            .pairs
            .iter()
            .filter(|pair| shows_no_effect(pair))
            .map(|pair| {
                (
                    pair.index,
                    [pair.point, pair.baseline].into_iter().flat_map(remedies_of).unique().collect_vec(),
                )
            })
            .max_by_key(|(_, remedies)| remedies.len())
            .filter(|(_, remedies)| !remedies.is_empty())?;
        let clause = format!(
            "the effect is small or absent, and this kernel already has a remedy: {}. The papers measured kernels without it, so this run neither repeats nor refutes their losses.",
            remedies.join(", and ")
        );
        Some(Finding::at(column::THROUGHPUT_GBPS, sentence(&arm.name, &clause), index))
    };
    contrast.arms.iter().filter_map(finding).collect()
}

fn shows_no_effect(pair: &Pair<'_>) -> bool {
    pair.point.change_from(pair.baseline, column::THROUGHPUT_GBPS).is_some_and(|change| {
        change.value.abs() < SLIGHT_PCT || Difference::among(change, 1).verdict == Verdict::NoClearChange
    })
}

/// Names the remedies that a point's kernel was seen to have. Only strict mode needs them.
fn remedies_of(point: &Point) -> Vec<&'static str> {
    if point.iommu() != Some(IommuMode::Strict) {
        return Vec::new();
    }
    // The point's own maps are better evidence than those of the trial that stood for its boot.
    let keeps_pages = match point.median(column::MAPS_PER_PACKET) {
        Some(maps) => maps < MAX_MAPS_PER_PACKET_IF_KEPT,
        None => point.named(column::RX_MAPPING) == Some(RxMapping::Kept),
    };
    let is_receiving =
        point.named(column::DIRECTION).is_none_or(|direction: Direction| direction == Direction::Rx);
    let has_hint = point
        .setting(column::INVALIDATION_HINT)
        .is_some_and(|hint| [Value::Bool(true), Value::text(true)].contains(&hint));
    [(keeps_pages && is_receiving, KEPT_PAGES), (has_hint, HINT)]
        .into_iter()
        .filter_map(|(has, remedy)| has.then_some(remedy))
        .collect()
}
