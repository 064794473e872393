//! What a metric's figures are, where there is nothing to set them against.

use indexmap::IndexMap;
use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::catalogue::{self, Better, Unit};
use iommu_lab_types::column;
use itertools::{Itertools, chain};

use super::{Finding, IOMMU_COUNTS, Indexed, MODE, name_of};
use crate::summary::Sweep;
use crate::words::{amount, at, capitalised, count, figure, listed, noun, within};

/// A sentence has no more parts than this.
const MAX_PARTS: usize = 4;
/// Figures that lie within this share of each other are given as one.
const FLAT: f64 = 0.015;
/// With fewer values of a setting, a step cannot be told from the trend.
const LEAST_VALUES_FOR_STEPS: usize = 12;
const LEAST_STEP_PCT: f64 = 2.5;

/// Returns `None` if no point has the metric.
pub(super) fn finding(sweep: &Sweep, metric: &str) -> Option<Finding> {
    let points = counted(sweep, metric);
    let axis = axis_of(sweep, &points);
    let all_but_the_axis = sweep.varying.iter().filter(|name| Some(*name) != axis).collect_vec();
    let modes = sweep.varying.iter().filter(|name| MODE.contains(&name.as_str())).collect_vec();
    // Values that are no numbers have no order to go along, so each is named if they are few.
    let is_along_numbers = axis.is_some_and(|axis| {
        points.iter().all(|(_, point)| point.setting(axis).is_some_and(|value| value.as_f64().is_some()))
    });
    let all = if is_along_numbers { all_but_the_axis.clone() } else { sweep.varying.iter().collect_vec() };
    let (held, groups) = [all, all_but_the_axis, modes, Vec::new()]
        .into_iter()
        .map(|held| (grouped(&points, &held), held))
        .find_map(|(groups, held)| (groups.len() <= MAX_PARTS).then_some((held, groups)))?;
    let others = sweep.varying.iter().filter(|name| !held.contains(name)).collect_vec();
    let median = |(_, point): &Indexed<'_>| point.median(metric).unwrap_or_default();

    let mut parts = Vec::new();
    for (name, members) in &groups {
        // The unit is said once, unless it is only a sign.
        let is_percent = catalogue::unit(metric) == Some(Unit::Percent);
        let again = |point| if is_percent { amount(metric, median(point)) } else { figure(median(point)) };
        let shown = |point| if parts.is_empty() { amount(metric, median(point)) } else { again(point) };
        let (least, most) = members.iter().minmax_by(|a, b| median(a).total_cmp(&median(b))).into_option()?;
        let level = if let [(_, only)] = members[..] {
            shown(most) + &within(only.spread(metric)?.interval.filter(|_| groups.len() == 1), figure)
        } else if median(most) == median(least) {
            shown(most)
        } else if median(most) - median(least) <= FLAT * median(most).abs() {
            format!("about {}", shown(&members[members.len() / 2]))
        } else {
            let [first, last] = if least.0 < most.0 { [least, most] } else { [most, least] };
            // The sweep's own ends are named where they are as good as the extremes.
            let is_like = |extreme: &Indexed<'_>, other: &Indexed<'_>| {
                (median(other) - median(extreme)).abs() <= FLAT / 2.0 * median(extreme).abs()
            };
            let first = members.iter().find(|other| is_like(first, other)).unwrap_or(first);
            let last = members.iter().rfind(|other| is_like(last, other)).unwrap_or(last);
            // Where the extremes lie within a line, its ends are named too, or a peak would read as a trend.
            let is_apart = |end: &&Indexed<'_>, extreme: &Indexed<'_>| {
                is_along_numbers
                    && others.len() == 1
                    && (median(end) - median(extreme)).abs() > (median(most) - median(least)) / 4.0
            };
            let start = members.first().filter(|start| is_apart(start, first));
            let end = members.last().filter(|end| is_apart(end, last));
            let stop = |(position, point): (usize, _)| {
                let figure = if position == 0 { shown(point) } else { again(point) };
                figure + &at(&point.1.describe(others.iter().copied()))
            };
            format!("from {}", chain!(start, [first, last], end).enumerate().map(stop).join(" to "))
        };
        parts.push(if name.is_empty() { level } else { format!("{level} with {name}") });
    }
    let verb = if parts.iter().all(|part| part.starts_with("from")) { "goes" } else { "is" };
    let text = format!("{} {verb} {}.", capitalised(&noun(metric)), listed(&parts));
    Some(Finding::at(metric, text, points.iter().max_by(|a, b| median(a).total_cmp(&median(b)))?.0))
}

/// Gives the highest figure with its interval.
pub(super) fn highest(sweep: &Sweep, metric: &str) -> Option<Finding> {
    let points = counted(sweep, metric)
        .into_iter()
        .filter_map(|(index, point)| Some((index, point, point.spread(metric)?)))
        .collect_vec();
    let (index, point, spread) = *points.iter().max_by(|a, b| a.2.median.total_cmp(&b.2.median))?;
    let is_highest = points.iter().any(|(.., other)| other.median < spread.median);
    let runs = if point.is_published() {
        String::new()
    } else {
        format!(", from {}", count(point.runs_with(metric), "run"))
    };
    let figure = amount(metric, spread.median) + &within(spread.interval, figure);
    let clause =
        format!("{} is {}{figure}{runs}.", noun(metric), if is_highest { "highest, at " } else { "" });
    Some(Finding::at(
        metric,
        super::sentence(&name_of(point, &sweep.varying.iter().collect_vec()), &clause),
        index,
    ))
}

/// Says where a finely swept setting makes the metric jump against its trend, as a driver's buffer sizes do.
pub(super) fn steps(sweep: &Sweep, metric: &str) -> Option<Finding> {
    let points = counted(sweep, metric);
    // An offered rate has a wall, and no such steps.
    let axis = axis_of(sweep, &points).filter(|name| *name != column::RATE_GBPS)?;
    let held = sweep.varying.iter().filter(|name| *name != axis).collect_vec();
    let sign = if catalogue::metric(metric)?.better == Better::Lower { 1.0 } else { -1.0 };
    let steps_of = |(name, members): (String, Vec<Indexed<'_>>)| {
        let line = members
            .iter()
            .filter_map(|(index, point)| Some((point.setting(axis)?.as_f64()?, *index, *point)));
        let line = line.sorted_by(|a, b| a.0.total_cmp(&b.0)).collect_vec();
        let trend = line.last()?.2.pooled_change_from(line.first()?.2, metric)?;
        if line.len() < LEAST_VALUES_FOR_STEPS || sign * trend.value > 0.0 {
            return None;
        }
        let setbacks = line.iter().tuple_windows().filter_map(|(from, to)| {
            let change = to.2.pooled_change_from(from.2, metric)?;
            let is_clear =
                matches!(Difference::among(change, line.len()).verdict, Verdict::Lower | Verdict::Higher);
            (is_clear && sign * change.value >= LEAST_STEP_PCT).then_some((change.value.abs(), *from, *to))
        });
        let setbacks = setbacks.collect_vec();
        let (size, from, to) = *setbacks.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
        let places = setbacks.iter().take(2 * MAX_PARTS).map(|(_, from, _)| from.0.to_string()).collect_vec();
        let clause = format!(
            "{} steps {} as {axis} grows past {}: most from {} at {} to {} at {}.",
            noun(metric),
            if sign < 0.0 { "down" } else { "up" },
            listed(&places),
            amount(metric, from.2.median(metric)?),
            from.0,
            figure(to.2.median(metric)?),
            to.0,
        );
        Some((size, Finding::at(metric, super::sentence(&name, &clause), to.1)))
    };
    let lines = grouped(&points, &held).into_iter().filter_map(steps_of);
    lines.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, finding)| finding)
}

/// Returns the points that have the metric. Without translation there are no misses to speak of.
fn counted<'a>(sweep: &'a Sweep, metric: &str) -> Vec<Indexed<'a>> {
    let is_count = IOMMU_COUNTS.contains(&metric);
    let mut points = sweep.ok_points().filter(|(_, point)| point.has_metric(metric)).collect_vec();
    points.retain(|(_, point)| !point.is_lower_bound(metric));
    if is_count {
        points.retain(|(_, point)| !point.is_untranslated() || point.median(metric) != Some(0.0));
    }
    points
}

/// Returns the swept setting that has the most values, other than the mode.
fn axis_of<'a>(sweep: &'a Sweep, points: &[Indexed<'_>]) -> Option<&'a String> {
    let values = |name: &&String| {
        points.iter().filter_map(|(_, point)| Some(point.setting(name)?.to_string())).unique().count()
    };
    sweep.varying_without(&MODE).into_iter().rev().max_by_key(values)
}

fn grouped<'a>(points: &[Indexed<'a>], held: &[&String]) -> IndexMap<String, Vec<Indexed<'a>>> {
    let mut groups: IndexMap<String, Vec<Indexed<'a>>> = IndexMap::new();
    for (index, point) in points {
        groups.entry(name_of(point, held)).or_default().push((*index, point));
    }
    groups
}
