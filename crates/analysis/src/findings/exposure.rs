//! Where a device can still write to memory that is no longer its own.

use iommu_lab_types::column;
use itertools::Itertools;

use super::{Finding, name_of};
use crate::summary::Sweep;
use crate::words::{amount, listed};

/// With more points than this, naming each would bury the answer.
const MAX_POINTS: usize = 12;

/// Returns a sentence about the points that expose memory, and one about those that do not. Zero is a result of
/// its own here, against which no change in percent can be stated.
pub(super) fn findings(sweep: &Sweep) -> Option<Vec<Finding>> {
    let metric = column::EXPOSURE_US;
    let varying = sweep.varying.iter().collect_vec();
    let points = sweep
        .ok_points()
        .filter_map(|(index, point)| Some((index, name_of(point, &varying), point.median(metric)?)));
    let points = points.sorted_by(|a, b| a.2.total_cmp(&b.2)).collect_vec();
    if !(2..=MAX_POINTS).contains(&points.len()) {
        return None;
    }
    let (exposed, safe): (Vec<_>, Vec<_>) = points.iter().partition(|(_, _, us)| *us > 0.0);
    let mut findings = Vec::new();
    if let Some((longest, ..)) = exposed.last() {
        let parts = exposed
            .iter()
            .map(|(_, name, us)| format!("{} later with {name}", amount(metric, *us)))
            .collect_vec();
        let text = format!(
            "Once a driver has given a buffer up, the device can still write to it {}.",
            listed(&parts)
        );
        findings.push(Finding::at(metric, text, *longest));
    }
    if let Some((first, ..)) = safe.first() {
        let names = safe.iter().map(|(_, name, _)| name.clone()).collect_vec();
        findings.push(Finding::at(metric, format!("No late write lands with {}.", listed(&names)), *first));
    }
    Some(findings)
}
