//! Where the wall is: the rate at which the misses step up and delivery falls behind.

use std::collections::HashMap;

use iommu_lab_types::column;
use itertools::Itertools;

use super::cost::Costs;
use super::{Finding, gbps, limits, name_of, sentence};
use crate::Summary;
use crate::summary::{Ceiling, Limit, OfferedRate, Sweep, Wall};
use crate::words::{figure, listed};

const MAX_NAMED: usize = 6;

/// Whether the wall is the run's question. It is, unless the experiment names another, wherever one was found.
pub(super) fn are_asked_about(Summary { walls, context, .. }: &Summary) -> bool {
    let is_found = context.is_search || walls.iter().any(|wall| wall.ceiling == Ceiling::Wall);
    let question = &context.question;
    !walls.is_empty()
        && (question.asks_about(column::WALL_GBPS)
            || (is_found && question.metric.is_none() && question.baseline.is_none()))
}

/// Returns a finding for each line of rates, those with a wall first.
pub(super) fn findings(Summary { sweep, walls, .. }: &Summary) -> Vec<Finding> {
    let rank = |wall: &&Wall| (wall.ceiling != Ceiling::Wall, sweep.points[wall.points[0]].is_untranslated());
    let finding = |wall: &Wall| at_wall(wall, sentence(&name(sweep, wall), &describe(sweep, wall)));
    walls.iter().sorted_by_key(rank).filter_map(finding).collect()
}

/// Says what the first wall's bracket rests on, if there is a wall.
pub(super) fn highest_rate(Summary { sweep, walls, context, .. }: &Summary) -> Option<Finding> {
    let wall = walls.iter().find(|wall| wall.ceiling == Ceiling::Wall && wall.is_settled)?;
    let (below, above) = wall.below.zip(wall.above)?;
    let point = &sweep.points[above.point];
    let clause = format!(
        "{} Gbps is the highest rate of which {}% arrives. At {} Gbps the limit is {} ({}).",
        below.gbps,
        context.delivered_pct(),
        above.gbps,
        limits::name_of(&point.limit()),
        point.diagnosis.evidence
    );
    at_wall(wall, sentence(&name(sweep, wall), &clause))
}

/// Returns a sentence about the lines that have a wall, and one about those that have none.
pub(super) fn overview(Summary { sweep, walls, .. }: &Summary) -> Vec<Finding> {
    let (found, others): (Vec<_>, Vec<_>) =
        walls.iter().partition(|wall| wall.ceiling == Ceiling::Wall || !wall.is_settled);
    let of_several = |walls: &[&Wall], opening: &str| {
        let part = |wall: &&Wall| {
            let open = if wall.is_settled { "" } else { " (not settled)" };
            format!("{}{open} with {}", wall.describe_bracket(), name(sweep, wall))
        };
        let mut parts = walls.iter().take(MAX_NAMED).map(part).collect_vec();
        if walls.len() > MAX_NAMED {
            parts.push(format!("{} more in the table", walls.len() - MAX_NAMED));
        }
        format!("{opening} {}.", listed(&parts))
    };
    let finding = |(walls, opening): (Vec<&Wall>, &str)| match walls[..] {
        [] => None,
        [wall] => at_wall(wall, sentence(&name(sweep, wall), &in_brief(sweep, wall))),
        [first, ..] => Some(at_wall(first, of_several(&walls, opening))?.charted_by(column::WALL_GBPS)),
    };
    [(found, "The wall is at"), (others, "With no IOTLB wall, delivery reaches")]
        .into_iter()
        .filter_map(finding)
        .collect()
}

fn at_wall(wall: &Wall, text: String) -> Option<Finding> {
    Some(Finding::at(column::WALL_GBPS, text, wall.nearest_point()?).charted_by(column::THROUGHPUT_GBPS))
}

fn name(sweep: &Sweep, wall: &Wall) -> String {
    name_of(&sweep.points[wall.points[0]], &sweep.varying_without(&[column::RATE_GBPS]))
}

fn describe(sweep: &Sweep, wall: &Wall) -> String {
    let mut text = in_brief(sweep, wall);
    if wall.is_ragged {
        text += " Some lower rates fell short too.";
    }
    text
}

/// Returns one sentence, without its capital.
fn in_brief(sweep: &Sweep, wall: &Wall) -> String {
    if !wall.is_settled {
        return format!(
            "the wall is not settled, since rates near it have no result; so far it is at {}.",
            wall.describe_bracket()
        );
    }
    let misses = |rate: OfferedRate| {
        let point = &sweep.points[rate.point];
        point.median(column::MISSES_PER_MIB).filter(|_| !point.is_untranslated()).map(figure)
    };
    let level = wall.above.or(wall.below).and_then(misses);
    let level = level.map(|misses| format!(", at {misses} misses per MiB")).unwrap_or_default();
    let Some(above) = wall.above else {
        return format!(
            "there is no wall up to {} Gbps, the highest rate tried{level}.",
            wall.below.map_or(0.0, |rate| rate.gbps)
        );
    };
    let point = &sweep.points[above.point];
    let arrives = format!("only {} Gbps arrive", figure(gbps(point)));
    let place = match wall.below {
        Some(below) => format!("between {} and {} Gbps", below.gbps, above.gbps),
        None => format!("below {} Gbps, the lowest rate tried", above.gbps),
    };
    match (wall.ceiling, wall.step) {
        (Ceiling::FullLink { gbps }, _) => {
            format!("there is no wall: the link is full at {} Gbps{level}.", figure(gbps))
        }
        (Ceiling::Wall, Some([lower, higher])) => format!(
            "the wall is {place}, where {arrives}; the misses step up from {} to {} per MiB between {} and {} Gbps.",
            misses(lower).unwrap_or_default(),
            misses(higher).unwrap_or_default(),
            lower.gbps,
            higher.gbps
        ),
        (Ceiling::Wall, None) => format!("the wall is {place}, where {arrives}{level}."),
        (Ceiling::Other | Ceiling::NotReached, _) => {
            let cause = match point.diagnosis.limit {
                Some(limit) => {
                    format!("the limit is {}, so that is no IOTLB wall", limits::name_of(&Limit::One(limit)))
                }
                None if point.is_untranslated() => "nothing is translated, so that is no IOTLB wall".into(),
                None if level.is_empty() => {
                    "without a count of misses, it is not known whether that is an IOTLB wall".into()
                }
                None => "the misses do not step up, so nothing shows an IOTLB wall".into(),
            };
            format!("delivery falls behind {place}, where {arrives}; {cause}.")
        }
    }
}

/// A search tries other rates for each mode, so there a mode's cost is how far its highest rate moves.
pub(super) fn shifts(costs: &Costs<'_>) -> Vec<Finding> {
    let Summary { sweep, walls, context, .. } = costs.summary;
    if !context.is_search {
        return Vec::new();
    }
    let settled = walls.iter().filter(|wall| wall.is_settled);
    let wall_of_point: HashMap<usize, &Wall> =
        settled.clone().flat_map(|wall| wall.points.iter().map(move |index| (*index, wall))).collect();
    let pair_of_point: HashMap<usize, _> = costs.main().pairs().map(|pair| (pair.index, pair)).collect();
    let finding = |wall: &Wall| {
        let pair = wall.points.iter().find_map(|index| pair_of_point.get(index))?;
        let baseline = wall_of_point.get(&pair.baseline_index)?;
        let clause = format!(
            "the highest rate delivered is {}, against {} with {}: {}.",
            wall.describe_bracket(),
            baseline.describe_bracket(),
            pair.baseline_name(),
            describe_shift(wall, baseline)
        );
        Some(at_wall(wall, sentence(&name(sweep, wall), &clause))?.charted_by(column::WALL_GBPS))
    };
    settled.filter_map(finding).collect()
}

/// Says how far a wall lies from its baseline's. Where either lies beyond the rates tried, only a bound is known.
fn describe_shift(wall: &Wall, baseline: &Wall) -> String {
    let lower_pct = |own: f64, theirs: f64| 100.0 * (1.0 - own / theirs);
    match (wall.bracket_gbps(), baseline.bracket_gbps()) {
        ([Some(own), Some(_)], [Some(theirs), Some(_)]) if own == theirs => {
            "the same, to the search's step".into()
        }
        ([Some(own), Some(_)], [Some(theirs), Some(_)]) => {
            format!(
                "about {:.0}% {}",
                lower_pct(own, theirs).abs(),
                if own < theirs { "lower" } else { "higher" }
            )
        }
        ([_, Some(own)], [Some(theirs), _]) if own < theirs => {
            format!("at least {:.0}% lower", lower_pct(own, theirs).floor())
        }
        ([Some(own), _], [_, Some(theirs)]) if own > theirs => {
            format!("at least {:.0}% higher", (-lower_pct(own, theirs)).floor())
        }
        _ => "these rates cannot show the cost, so search a wider range".into(),
    }
}
