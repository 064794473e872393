//! The one or two sentences that answer an experiment's question.

use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::cost::{CPU, Costs, LATENCY, WORK, first_of};
use super::effect::Effect;
use super::{Finding, exposure, from_zero, gaps, levels, name_of, over_time, sentence, walls};
use crate::summary::Sweep;
use crate::words::{capitalised, figure, noun};

const MAX_SENTENCES: usize = 2;
/// With more modes or kernels than this, one sentence about them all is as much as a headline bears.
const MAX_ARMS_TOLD_TWICE: usize = 3;
/// A cost that is this many times the asked one comes before how that depends on the load.
const FAR_WORSE: f64 = 4.0;

/// The headline is often quoted alone, so it says where its figures come from unless they were measured.
pub(super) fn of(costs: &Costs<'_>, is_emulated: bool) -> Finding {
    let summary = costs.summary;
    let sweep = &summary.sweep;
    let metric = summary.main_metric();
    // A short trial can have too few requests for a high percentile, and still have a median.
    let is_compared = |metric: &&str| Effect::of(costs.main(), metric).is_some();
    let stand_ins = LATENCY.into_iter().filter(|_| LATENCY.contains(&metric));
    let (mut sentences, shown) =
        sentences(costs, chain!([metric], stand_ins).find(is_compared).unwrap_or(metric));
    let shown = shown.unwrap_or_else(|| Finding::plain(metric, ""));
    let mut told_metrics = vec![metric, &shown.metric];
    // An emulator's speed says nothing of hardware, but its misses follow from the real kernel's mappings.
    if is_emulated
        && (WORK.contains(&metric) || LATENCY.contains(&metric))
        && let Some(misses) = levels::finding(sweep, column::MISSES_PER_MIB)
    {
        sentences.insert(sentences.len().min(1), misses.text);
        told_metrics.push(column::MISSES_PER_MIB);
    }
    if let Some(asked) = &summary.context.question.metric
        && asked != metric
        && !walls::are_asked_about(summary)
    {
        let missing = if asked == column::WALL_GBPS { "the wall".into() } else { noun(asked) };
        sentences
            .insert(0, format!("This run has no figure for {missing}, which its experiment asks about."));
    }
    if summary.context.question.is_over_time() && over_time::finding(sweep, metric).is_none() {
        sentences.insert(
            0,
            format!("This run has no time series of {}, so it shows no change over time.", noun(metric)),
        );
    }
    let sources = sweep.sources();
    let mark = match sources[..] {
        [] | [Source::Measured] => String::new(),
        _ => format!("{}: ", capitalised(&sources.iter().join(" and "))),
    };
    let answer = sentences.into_iter().take(MAX_SENTENCES).join(" ");
    let text = format!(
        "{mark}{}.",
        chain!([answer.trim_end_matches('.').to_owned()], gaps::clauses(costs, &told_metrics)).join("; ")
    );
    Finding { text, ..shown }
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
    if metric == column::EXPOSURE_US
        && let Some(findings) = exposure::findings(sweep)
    {
        return led_by_the_first(findings);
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
    let other_metrics = chain!(first_of(sweep, &CPU), LATENCY).filter(|other| *other != metric);
    let other_effects = other_metrics.filter_map(|other| Effect::of(costs.main(), other));
    let other_costs = other_effects.filter(|other| other.stands_out() && other.is_sizeable()).collect_vec();
    let worst = other_costs.into_iter().rev().max_by(|a, b| a.worst_pct().total_cmp(&b.worst_pct()));
    let (closing, shown) = match worst {
        // Where the asked figure hardly moves, the cost that does is the answer.
        Some(cost) if !effect.is_sizeable() && opening.is_none() => {
            (Some(format!("But {}", cost.clause())), cost.overview())
        }
        _ if metric == column::CYCLES_PER_PACKET => (where_the_cycles_go(sweep), overview.clone()),
        cost => {
            let cost = cost.filter(|cost| cost.arm_count() <= MAX_ARMS_TOLD_TWICE);
            let is_far_worse =
                cost.as_ref().is_some_and(|cost| cost.worst_pct() > FAR_WORSE * effect.worst_pct());
            let across_loads = effect.across_loads().filter(|_| !is_far_worse);
            (across_loads.or(cost.map(|cost| capitalised(&cost.clause()))), overview.clone())
        }
    };
    // The overview has only percentages, so without this it would pass over what may be the largest change.
    let rise = from_zero::finding(costs.main(), metric).map(|finding| finding.text);
    let opening = opening.filter(|_| rise.is_none()).map(|finding| finding.text);
    (chain!(opening, [overview.text], rise, closing).collect(), Some(shown))
}

/// Splits the cycles of the point whose packets cost most.
fn where_the_cycles_go(sweep: &Sweep) -> Option<String> {
    let points = sweep.ok_points().filter_map(|(_, point)| Some((point, point.cycles_by_purpose()?)));
    let (point, parts) = points.max_by(|a, b| a.1.iter().sum::<f64>().total_cmp(&b.1.iter().sum()))?;
    let [invalidation, allocator, mapping, rest] = parts.map(figure);
    let clause = format!(
        "{invalidation} of a packet's cycles go to IOTLB invalidation, {allocator} to the IOVA allocator, {mapping} to page tables and other mapping, and {rest} to all else."
    );
    Some(sentence(&name_of(point, &sweep.varying.iter().collect_vec()), &clause))
}
