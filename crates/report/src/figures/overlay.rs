//! Lays several inputs over each other.

use iommu_lab_types::{Value, column};
use itertools::Itertools;

use super::layout::Layout;
use super::{Galleries, sweeps};
use crate::Summary;
use crate::compare::shared_factors;

/// The setting that says which input a point is from.
pub(super) const INPUT: &str = "report.input";

/// Only the charts that show more than one input. Each is given with its name.
pub(crate) fn overlay(inputs: &[(&str, &Summary)]) -> Galleries {
    let summaries = inputs.iter().map(|(_, summary)| *summary).collect_vec();
    let swept = summaries.iter().flat_map(|summary| summary.varying.iter().cloned());
    let key =
        shared_factors(&summaries).into_iter().chain(swept).chain([INPUT.into()]).unique().collect_vec();
    let all = || summaries.iter().flat_map(|summary| summary.good().map(move |(_, point)| (summary, point)));
    let with_m = all().filter(|(_, point)| point.metrics.contains_key(column::MEM_READS_PER_PAGE));
    let counts_m_alike =
        matches!({ with_m }.map(|(summary, point)| summary.page_bytes(point)).all_equal_value(), Ok(Some(_)));

    let mut points = Vec::new();
    for (name, summary) in inputs {
        for mut point in summary.good().map(|(_, point)| point.clone()) {
            point.cells.insert(INPUT.into(), Value::text(name));
            point.metrics.retain(|metric, _| counts_m_alike || metric != column::MEM_READS_PER_PAGE);
            points.push(point);
        }
    }
    let gathered = Summary::gathering(key, points);
    let mut all = sweeps::galleries(&Layout::of(&gathered, None));
    for gallery in &mut all {
        gallery
            .figures
            .retain(|figure| !figure.points.iter().map(|at| gathered.points[*at].text(INPUT)).all_equal());
    }
    all.retain(|gallery| !gallery.figures.is_empty());
    Galleries { prefix: "overlay".into(), all }
}
