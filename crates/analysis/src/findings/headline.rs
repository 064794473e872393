//! The one or two sentences that answer an experiment's question.

use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::cost::{CPU, Costs, TAIL_LATENCY, first_of};
use super::effect::Effect;
use super::{Finding, IOMMU_COUNTS, levels, over_time, walls};
use crate::words::{capitalised, noun};

const MAX_SENTENCES: usize = 2;
/// With more modes or kernels than this, one sentence about them all is as much as a headline bears.
const MAX_ARMS_TOLD_TWICE: usize = 3;

/// The headline is often quoted alone, so it says where its figures come from unless they were measured.
pub(super) fn of(costs: &Costs<'_>, is_emulated: bool) -> Finding {
    let summary = costs.summary;
    let sweep = &summary.sweep;
    let metric = summary.main_metric();
    let (mut sentences, mut shown) = sentences(costs, metric);
    // An emulator's speed says nothing of hardware, but its misses follow from the real kernel's mappings.
    if is_emulated
        && !IOMMU_COUNTS.contains(&metric)
        && let Some(misses) = levels::finding(sweep, column::MISSES_PER_MIB)
    {
        sentences.insert(0, misses.text.clone());
        shown = Some(misses);
    }
    if let Some(asked) = &summary.context.question.metric
        && asked != metric
        && !walls::are_asked_about(summary)
    {
        let missing = if asked == column::WALL_GBPS { "the wall".into() } else { noun(asked) };
        sentences
            .insert(0, format!("This run has no figure for {missing}, which its experiment asks about."));
    }
    let sources = sweep.ok_points().filter_map(|(_, point)| point.source).unique().collect_vec();
    let mark = match sources[..] {
        [] | [Source::Measured] => String::new(),
        _ => format!("{}: ", capitalised(&sources.iter().join(" and "))),
    };
    let text = mark + &sentences.into_iter().take(MAX_SENTENCES).join(" ");
    Finding { text, ..shown.unwrap_or_else(|| Finding::plain(metric, "")) }
}

/// Returns the sentences, the most needed first, and the finding whose chart shows them.
fn sentences(costs: &Costs<'_>, metric: &str) -> (Vec<String>, Option<Finding>) {
    let summary = costs.summary;
    let sweep = &summary.sweep;
    let led_by_the_first = |findings: Vec<Finding>| {
        (findings.iter().map(|finding| finding.text.clone()).collect(), findings.into_iter().next())
    };
    if walls::are_asked_about(summary) {
        return led_by_the_first(walls::overview(summary));
    }
    if summary.context.question.is_over_time()
        && let Some(course) = over_time::finding(sweep, metric)
    {
        return led_by_the_first(vec![course]);
    }
    let steps = levels::steps(sweep, metric);
    let Some(effect) = Effect::of(costs.main(), metric) else {
        let level = levels::finding(sweep, metric);
        let level = level.unwrap_or_else(|| {
            Finding::plain(metric, format!("No point has a figure above zero for {}.", noun(metric)))
        });
        return led_by_the_first(chain!([level], steps).collect());
    };
    let overview = effect.overview();
    // What a remedy wins back means little without the loss that it is a remedy for.
    let loss = Effect::of(&costs.modes_at_baseline, metric).filter(|_| costs.chosen.is_some());
    let opening = steps.or_else(|| Some(loss?.overview()));
    let other_metrics = [&CPU[..], &TAIL_LATENCY].into_iter().filter_map(|kind| first_of(sweep, kind));
    let other_cost = other_metrics
        .filter(|other| *other != metric)
        .filter_map(|other| Effect::of(costs.main(), other))
        .find(|other| other.stands_out() && other.is_sizeable());
    let (closing, shown) = match other_cost {
        // Where the asked figure hardly moves, the cost that does is the answer.
        Some(cost) if !effect.is_sizeable() && opening.is_none() => {
            (Some(format!("But {}", cost.clause())), cost.overview())
        }
        cost => {
            let brief = cost
                .filter(|cost| cost.arm_count() <= MAX_ARMS_TOLD_TWICE)
                .map(|cost| capitalised(&cost.clause()));
            (effect.across_loads().or(brief), overview.clone())
        }
    };
    (chain!(opening.map(|finding| finding.text), [overview.text], closing).collect(), Some(shown))
}
