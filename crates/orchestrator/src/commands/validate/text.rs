//! The tables of `iommu-lab validate`.

use iommu_lab_analysis::DisplayTable;
use iommu_lab_types::{describe, significant};
use itertools::Itertools;

use super::score::{Comparison, Score, TARGETS, error_pct};
use crate::base::ui;
use crate::commands::published::Role;

pub fn render(comparisons: &[Comparison], scores: &[Score]) -> String {
    let sweeps = comparisons.chunk_by(|a, b| {
        (&a.published.experiment, &a.published.preset) == (&b.published.experiment, &b.published.preset)
    });
    let (each, all): (Vec<_>, Vec<_>) = scores.iter().partition(|score| score.experiment.is_some());
    format!(
        "{}\n\nError by experiment, on the held-out points\n{}\n\nError of all published points of iperf and DPDK together\n{}\n\n{}",
        sweeps.map(sweep).join("\n\n"),
        errors(each.into_iter().filter(|score| score.role == Role::HeldOut)),
        errors(all.into_iter()),
        "The constant is, for each experiment, the median of the published figures that it is scored on."
    )
}

fn sweep(points: &[Comparison]) -> String {
    let shown = TARGETS
        .iter()
        .filter(|target| points.iter().any(|point| point.pair(target.metric).is_some()))
        .collect_vec();
    let source = points.first().map(|point| point.published.source.to_string()).unwrap_or_default();
    let headings = shown
        .iter()
        .flat_map(|target| [format!("simulated {}", target.heading), source.clone(), "error %".into()]);
    let row = |point: &Comparison| {
        let time = point.published.time_s.map(|time| format!(" at {} s", time.0)).unwrap_or_default();
        let figures = shown.iter().flat_map(|target| match point.pair(target.metric) {
            Some((simulated, published)) => [
                significant(simulated, 4),
                significant(published, 4),
                format!("{:+.1}", error_pct(simulated, published)),
            ],
            None => Default::default(),
        });
        [describe(&point.published.settings) + &time, point.published.role.to_string()]
            .into_iter()
            .chain(figures)
            .collect()
    };
    let header = ["point", "role"].map(String::from).into_iter().chain(headings).collect();
    let title = points
        .first()
        .map(|point| format!("{}, {source} for {}", point.published.experiment, point.published.preset));
    format!(
        "{}\n{}\nfrom {}",
        title.unwrap_or_default(),
        ui::table(&DisplayTable { header, rows: points.iter().map(row).collect() }),
        points.iter().map(|point| &point.published.reference).unique().join("; "),
    )
}

fn errors<'a>(scores: impl Iterator<Item = &'a Score>) -> String {
    let row = |score: &Score| {
        let target = TARGETS.iter().find(|target| target.metric == score.metric);
        let verdict = target.filter(|_| score.role == Role::HeldOut).map(|target| {
            format!(
                "{}% {}",
                target.most_pct,
                if score.median_error_pct <= target.most_pct { "met" } else { "missed" }
            )
        });
        let names = [
            score.experiment.clone().unwrap_or_else(|| score.role.to_string()),
            target.map_or(score.metric, |target| target.heading).to_owned(),
            score.points.to_string(),
        ];
        let errors = [score.median_error_pct, score.worst_error_pct, score.constant_error_pct];
        names
            .into_iter()
            .chain(errors.map(|pct| format!("{pct:.1}")))
            .chain([verdict.unwrap_or_default()])
            .collect()
    };
    let header = ["", "metric", "points", "median %", "worst %", "a constant's median %", "target"];
    ui::table(&DisplayTable { header: header.map(Into::into).into(), rows: scores.map(row).collect() })
}
