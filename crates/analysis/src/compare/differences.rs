//! What differs between two inputs besides their points' figures: walls, constant settings and testbeds.

use std::collections::HashSet;

use iommu_lab_types::column;
use itertools::{Itertools, chain};
use serde::Serialize;

use super::pairs::Matching;
use crate::summary::Wall;
use crate::{Origin, Point, Summary};

/// These differ between any two runs, or only restate what the constants say.
const IGNORED_FACTS: [&str; 3] = ["started", "batches", "overrides"];
const MAX_VALUES_LISTED: usize = 8;
const NOT_STATED: &str = "not stated";

/// Something that A and B each have a value of. Its field names are the JSON keys.
#[derive(Debug, Clone, Serialize)]
pub(super) struct Discrepancy {
    pub name: String,
    pub a: String,
    pub b: String,
}

#[derive(Debug, Serialize)]
pub(super) struct WallChange {
    #[serde(flatten)]
    pub text: Discrepancy,
    /// For A and for B, the highest rate that was delivered and the next. `None` unless both walls are settled.
    pub brackets_gbps: Option<[[Option<f64>; 2]; 2]>,
}

/// Says so if the two count a rate as delivered by different shares. Their walls are then not compared.
pub(super) fn of_thresholds(matching: &Matching<'_>) -> Option<String> {
    let [a, b] = [matching.a.summary, matching.b.summary];
    let [in_a, in_b] = [a, b].map(|summary| summary.context.delivered_pct());
    (in_a != in_b && !a.walls.is_empty() && !b.walls.is_empty())
        .then(|| format!("`delivered` is {in_a}% in A and {in_b}% in B, so their walls cannot be compared; run both with one"))
}

/// Returns each wall of A's chosen points beside the wall of B that has the same settings.
pub(super) fn walls(matching: &Matching<'_>) -> Vec<WallChange> {
    let [a, b] = [matching.a.summary, matching.b.summary];
    if a.walls.is_empty() || of_thresholds(matching).is_some() {
        return Vec::new();
    }
    let line_of = |summary: &Summary, wall: &Wall| matching.line_of(&summary.sweep.points[wall.points[0]]);
    let chosen_lines: HashSet<String> =
        matching.a.chosen_points().map(|point| matching.line_of(point)).collect();
    let walls_of_b = b.walls.iter().into_group_map_by(|wall| line_of(b, wall));
    let change = |in_a: &Wall| {
        let name = chosen_lines.get(&line_of(a, in_a))?;
        let [in_b] = walls_of_b.get(name)?[..] else { return None };
        let are_settled = in_a.is_settled && in_b.is_settled;
        Some(WallChange {
            text: Discrepancy { name: name.clone(), a: in_a.describe_bracket(), b: in_b.describe_bracket() },
            brackets_gbps: are_settled.then(|| [in_a.bracket_gbps(), in_b.bracket_gbps()]),
        })
    };
    a.walls.iter().filter_map(change).collect()
}

/// Returns the settings that were not matched on, and that differ between the sides.
pub(super) fn constants(matching: &Matching<'_>, origins: [&Origin; 2]) -> Vec<Discrepancy> {
    let [a, b] = [&matching.a.summary.sweep, &matching.b.summary.sweep];
    let discrepancy = |name: &String| {
        // A run has its machine among its facts, and not as a setting of each point.
        let of_run = |origin: &Origin| {
            Some(origin.testbed()).filter(|testbed| name == column::MACHINE_NAME && !testbed.is_empty())
        };
        let in_a = list_values(name, matching.pairs.iter().map(|pair| pair.a)).or_else(|| of_run(origins[0]));
        let in_b = list_values(name, matching.pairs.iter().map(|pair| pair.b)).or_else(|| of_run(origins[1]));
        // A setting that only one side states counts if that side's experiment asked for it.
        let counts = (in_a.is_some() && in_b.is_some()) || a.key.contains(name) || b.key.contains(name);
        if in_a == in_b || !counts {
            return None;
        }
        let [a, b] = [in_a, in_b].map(|values| values.unwrap_or_else(|| NOT_STATED.into()));
        Some(Discrepancy { name: name.clone(), a, b })
    };
    let unmatched =
        chain!(&a.settings, &b.settings).unique().filter(|name| !matching.matched_on.contains(name));
    unmatched.filter_map(discrepancy).collect()
}

/// Lists the values that these points have for a setting, or returns `None` if they have none.
fn list_values<'a>(name: &str, points: impl Iterator<Item = &'a Point>) -> Option<String> {
    let values = points.filter_map(|point| point.setting(name)).dedup().map(|value| value.to_string());
    Some(values.unique().take(MAX_VALUES_LISTED).join(", ")).filter(|listed| !listed.is_empty())
}

/// Returns the facts that differ under the headings that both inputs have.
pub(super) fn facts(a: &Origin, b: &Origin) -> Vec<Discrepancy> {
    let mut discrepancies = Vec::new();
    for (heading, in_a) in &a.facts {
        let Some(in_b) = b.facts.get(heading) else { continue };
        // A heading reads `DUT, as found`.
        let host = heading.split(',').next().unwrap_or_default();
        for name in
            chain!(in_a.keys(), in_b.keys()).unique().filter(|name| !IGNORED_FACTS.contains(&name.as_str()))
        {
            let [a, b] = [in_a, in_b].map(|facts| facts.get(name).map_or(NOT_STATED, String::as_str));
            if a != b {
                discrepancies.push(Discrepancy { name: format!("{host}: {name}"), a: a.into(), b: b.into() });
            }
        }
    }
    discrepancies
}
