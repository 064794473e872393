//! What is missing from the figures. A mode that hangs the NIC leaves only its good runs behind, and those look fine.

use iommu_lab_types::{Implementation, KernelVariant, Status, column};
use itertools::Itertools;

use super::Finding;
use super::cost::Costs;
use crate::words::{count, listed, setting};
use crate::{Point, Summary};

fn has_failed(point: &Point) -> bool {
    point.status != Status::Unsupported
        && point.lost_runs > 0
        && (point.status == Status::Failed || point.reason.is_some())
}

/// Returns what a headline must add, if anything, as clauses.
pub(super) fn clauses(costs: &Costs<'_>) -> Vec<String> {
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
