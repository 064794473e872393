//! What differs between two inputs besides their points' figures.

use std::collections::HashSet;

use iommu_lab_types::column;
use itertools::Itertools;

use super::{Pair, Unlike, WallChange, shared_factors};
use crate::summary::Wall;
use crate::{Origin, Point, Summary};

/// They differ between any two runs, or only restate what the constants say.
const UNREMARKABLE_FACTS: [&str; 2] = ["started", "overrides"];

pub(super) fn walls(a: &Summary, b: &Summary, chosen_in_a: &[&Point]) -> Vec<WallChange> {
    let names = shared_factors(&[a, b]).into_iter().filter(|name| name != column::RATE_GBPS).collect_vec();
    let line = |summary: &Summary, wall: &Wall| summary.points[wall.members[0]].describe(&names);
    let chosen: HashSet<String> = chosen_in_a.iter().map(|point| point.describe(&names)).collect();
    let in_b = b.walls.iter().into_group_map_by(|wall| line(b, wall));
    let change = |old: &Wall| {
        let name = chosen.get(&line(a, old))?;
        let sides = [(a, old), (b, *in_b.get(name)?.iter().exactly_one().ok()?)];
        let [a, b] = sides.map(|(summary, wall)| summary.bracket_text(wall));
        let brackets = sides.map(|(summary, wall)| [wall.below, wall.above].map(|at| summary.rate_of(at)));
        let brackets = Some(brackets).filter(|_| sides.iter().all(|(_, wall)| wall.is_settled));
        Some(WallChange { text: Unlike { name: name.clone(), a, b }, brackets })
    };
    a.walls.iter().filter_map(change).collect()
}

/// Settings that were not matched on, and differ in some pair. One that only one side asked for counts.
pub(super) fn constants(pairs: &[Pair<'_>], a: &Summary, b: &Summary, matched_on: &[String]) -> Vec<Unlike> {
    let unlike = |name: &String| {
        let [in_a, in_b] = [0, 1].map(|side| {
            let cells = pairs.iter().filter_map(|(_, a, b)| [a, b][side].cells.get(name));
            cells.map(ToString::to_string).unique().take(8).join(", ")
        });
        let is_asked = a.key.contains(name) || b.key.contains(name);
        let shown = |values: String| if values.is_empty() { "not stated".into() } else { values };
        (in_a != in_b && (is_asked || !(in_a.is_empty() || in_b.is_empty()))).then(|| Unlike {
            name: name.clone(),
            a: shown(in_a),
            b: shown(in_b),
        })
    };
    a.settings
        .iter()
        .chain(&b.settings)
        .unique()
        .filter(|name| !matched_on.contains(name))
        .filter_map(unlike)
        .collect()
}

pub(super) fn facts(a: &Origin, b: &Origin) -> Vec<Unlike> {
    let mut unlike = Vec::new();
    for (heading, (in_a, in_b)) in
        a.facts.iter().filter_map(|(heading, facts)| Some((heading, (facts, b.facts.get(heading)?))))
    {
        for name in in_a
            .keys()
            .chain(in_b.keys())
            .unique()
            .filter(|name| !UNREMARKABLE_FACTS.contains(&name.as_str()))
        {
            let [a, b] = [in_a, in_b].map(|facts| facts.get(name).cloned().unwrap_or("not stated".into()));
            let host = heading.split(',').next().unwrap_or_default();
            unlike.extend((a != b).then(|| Unlike { name: format!("{host}: {name}"), a, b }));
        }
    }
    unlike
}
