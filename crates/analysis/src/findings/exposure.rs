//! Where a device's writes still land in memory that is no longer its own.

use iommu_lab_types::{LateWritesLanded, Source, column};
use itertools::Itertools;

use super::{Finding, name_of};
use crate::summary::Sweep;
use crate::words::{amount, listed};

/// With more points than this, naming each would bury the answer.
const MAX_POINTS: usize = 12;

/// Returns a sentence about the points at which late writes landed, and one about those at which none did. Zero
/// and "always" are results of their own here, against which no change in percent can be stated.
pub(super) fn findings(sweep: &Sweep) -> Option<Vec<Finding>> {
    let metric = column::EXPOSURE_US;
    let varying = sweep.varying.iter().collect_vec();
    let tried = sweep.ok_points().filter_map(|(index, point)| {
        let landed = point.late_writes(metric);
        let longest_us = point.spread(metric)?.max;
        let name = name_of(point, &varying);
        Some((index, if name.is_empty() { name } else { format!(" with {name}") }, longest_us, landed))
    });
    let tried = tried.sorted_by(|a, b| a.2.total_cmp(&b.2)).collect_vec();
    if tried.len() > MAX_POINTS || tried.iter().all(|(.., landed)| landed.is_none()) {
        return None;
    }
    let (exposed, safe): (Vec<_>, Vec<_>) = tried
        .iter()
        .partition(|(_, _, longest_us, landed)| *longest_us > 0.0 || *landed > Some(LateWritesLanded::Never));
    let mut findings = Vec::new();
    if let Some((longest, ..)) = exposed.last() {
        let parts = exposed.iter().map(|(index, with, longest_us, landed)| match landed {
            Some(LateWritesLanded::Always) if sweep.points[*index].source == Some(Source::Simulated) => {
                format!("at every delay{with}")
            }
            Some(LateWritesLanded::Always) => format!("at every delay that was tried{with}"),
            _ => format!("for {}{with}", amount(metric, *longest_us)),
        });
        let text = format!(
            "After a driver has given a buffer up, the device's writes still land {}.",
            listed(&parts.collect_vec())
        );
        findings.push(Finding::at(metric, text, *longest));
    }
    if let Some((first, ..)) = safe.first() {
        let names = safe.iter().map(|(_, with, ..)| with.trim_start().to_owned()).collect_vec();
        let clause = format!("No late write landed {}", listed(&names));
        findings.push(Finding::at(metric, format!("{}.", clause.trim_end()), *first));
    }
    Some(findings)
}
