//! What is missing from the figures. A mode that hangs the NIC leaves only its good runs behind, and those look fine.

use iommu_lab_types::{Implementation, KernelVariant, Status, column};
use itertools::Itertools;

use super::cost::Costs;
use super::{Finding, IOMMU_COUNTS};
use crate::summary::{Sweep, caveats};
use crate::words::{capitalised, count, listed, noun, setting};
use crate::{Point, Summary};

fn has_failed(point: &Point) -> bool {
    point.status != Status::Unsupported
        && point.lost_runs > 0
        && (point.status == Status::Failed || point.reason.is_some())
}

/// Says how many points ran well and yet have no figure for a metric that others have. They can be the worst ones.
fn empty_points(sweep: &Sweep, metric: &str) -> Option<String> {
    let needs_translation =
        IOMMU_COUNTS.contains(&metric) || [column::EXPOSURE_US, column::EXPOSURE_KIB].contains(&metric);
    let points = sweep.ok_points().map(|(_, point)| point);
    let points = points.filter(|point| !(needs_translation && point.is_untranslated())).collect_vec();
    let empty = points.iter().filter(|point| !point.has_metric(metric)).count();
    (empty > 0 && empty < points.len()).then(|| {
        format!("there is no figure for {} at {empty} of {}", noun(metric), count(points.len(), "point"))
    })
}

/// A finding is often quoted alone, so it says itself if some runs lack its metric.
pub(super) fn qualify_finding(finding: &mut Finding, sweep: &Sweep) {
    if let Some(clause) = caveats::from_only_some_runs(sweep, &finding.metric) {
        finding.text += &format!(" {}.", capitalised(&clause));
    }
}

/// Returns what a headline must add, if anything, as clauses. `metrics` are those that it tells of.
pub(super) fn clauses(costs: &Costs<'_>, metrics: &[&str]) -> Vec<String> {
    let Summary { sweep, context, .. } = costs.summary;
    let failed = sweep.points.iter().filter(|point| has_failed(point)).count();
    let mut clauses = Vec::new();
    if let Some((key, value)) = &context.question.baseline
        && costs.chosen.is_none()
        && !context.question.is_over_time()
    {
        clauses.push(format!(
            "these points allow no comparison with {}, which the experiment asks for",
            setting(key, value)
        ));
    }
    if sweep.has_unswept_modes() {
        let modes = sweep.ok_points().filter_map(|(_, point)| point.iommu()).unique();
        let modes = listed(&modes.map(|mode| mode.to_string()).collect_vec());
        clauses.push(format!(
            "the points also differ in their mode ({modes}), since the experiment sets no `iommu`"
        ));
    }
    if failed > 0 {
        clauses.push(format!("failed runs at {} are left out", count(failed, "point")));
    }
    for metric in metrics.iter().unique() {
        clauses.extend(empty_points(sweep, metric));
        clauses.extend(caveats::from_only_some_runs(sweep, metric));
    }
    if context.is_unfinished {
        clauses.push("the run is unfinished".into());
    }
    // Its gain has a price that no figure of speed or of misses shows.
    if sweep.is_varying(column::KERNEL)
        && sweep.ok_points().any(|(_, point)| point.named(column::KERNEL) == Some(KernelVariant::Hpa))
    {
        clauses.push("hpa leaves used buffers open to the device".into());
    }
    for (implementation, whose) in [
        (Implementation::IommuLab, "iommu-lab's implementation, not the papers' own code"),
        (Implementation::Patched, "patched from iommu-lab's implementation of the papers"),
    ] {
        let points = sweep
            .ok_points()
            .filter(|(_, point)| point.named(column::KERNEL_IMPLEMENTATION) == Some(implementation));
        let kernels = points
            .filter_map(|(_, point)| Some(point.text(column::KERNEL)?.to_owned()))
            .unique()
            .collect_vec();
        if !kernels.is_empty() {
            clauses.push(format!(
                "{} {} {whose}",
                listed(&kernels),
                if kernels.len() == 1 { "is" } else { "are" }
            ));
        }
    }
    clauses
}

/// Names the first point that has failed runs, or else the first that is unsupported.
pub(super) fn finding(Summary { sweep, .. }: &Summary) -> Option<Finding> {
    let failed = sweep.points.iter().filter(|point| has_failed(point)).collect_vec();
    let unsupported = sweep.points.iter().filter(|point| point.status == Status::Unsupported).collect_vec();
    let (points, what) = if failed.is_empty() {
        (unsupported, "The testbed could not run")
    } else {
        (failed, "Runs failed at")
    };
    let first = points.first()?;
    let text = format!(
        "{what} {} of {}, such as {}: {}.",
        points.len(),
        count(sweep.points.len(), "point"),
        sweep.label(first),
        first.reason.as_deref().unwrap_or_default().trim_end_matches('.')
    );
    Some(Finding::plain(column::STATUS, text))
}
