//! What each mode loses against its baseline.

use std::collections::HashMap;

use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::{
    Finding, MAX_ON_A_TOPIC, MODE, describe_throughput, gbps, group_by, is_limited_from_outside, sentence,
};
use crate::summary::{Sweep, Wall};
use crate::words::{at, figure, signed, tenths, within};
use crate::{Point, Summary};

const DROP: &str = column::THROUGHPUT_DROP_PCT;
/// A smaller drop may be small only because something else sets both throughputs.
pub(super) const SLIGHT_PCT: f64 = 3.0;
/// A smaller drop is printed as 0.0.
const INVISIBLE_PCT: f64 = 0.05;
const CHARTED_BY: [&str; 2] = [DROP, column::THROUGHPUT_GBPS];
/// The first of these that the points have is reported.
const LATENCIES: [(&str, &str); 2] =
    [("99th percentile of latency", column::LATENCY_P99_US), ("median latency", column::LATENCY_P50_US)];
const TOO_FEW_RUNS: &str = ", with too few runs for an interval";

pub(super) fn findings(summary: &Summary) -> Vec<Finding> {
    let sweep = &summary.sweep;
    if summary.context.is_search {
        let findings = by_walls(summary);
        if !findings.is_empty() {
            return findings;
        }
    }
    let mode_settings = chain!(MODE, summary.baseline_key.as_deref()).collect_vec();
    let all_pairs = sweep.ok_points().filter_map(|(index, point)| Pair::of(sweep, index, point)).count();
    let mut on_throughput = Vec::new();
    let mut on_latency = Vec::new();
    for (mode, points) in group_by(sweep, &mode_settings) {
        let pairs = points.into_iter().filter_map(|(index, point)| Pair::of(sweep, index, point)).collect();
        let cost = ModeCost { sweep, mode, mode_settings: &mode_settings, pairs, all_pairs };
        on_throughput.extend(cost.of_throughput());
        on_latency.extend(cost.of_latency());
    }
    if on_throughput.is_empty() {
        return without_baseline(sweep);
    }
    if on_throughput.len() > MAX_ON_A_TOPIC {
        // Where some must go unsaid, it is the smallest.
        let size = |finding: &Finding| {
            finding
                .example
                .as_ref()
                .and_then(|example| sweep.points[example.point].median(DROP))
                .unwrap_or_default()
                .abs()
        };
        on_throughput.sort_by(|a, b| size(b).total_cmp(&size(a)));
    }
    chain!(on_throughput, on_latency).collect()
}

/// Says what keeps a point without translation from being the baseline that it seems.
pub(super) fn baseline_caveats(Summary { sweep, context, .. }: &Summary) -> Vec<Finding> {
    let mut caveats = Vec::new();
    if !sweep.ok_points().any(|(_, point)| point.is_untranslated() && point.source != Some(Source::Emulated))
    {
        return caveats;
    }
    if context.hypervisor.is_some() {
        caveats.push(Finding::plain("The hypervisor still translates the device's DMA with iommu=off or passthrough, so these figures show only what the guest's virtual IOMMU adds, and not the whole cost of translation."));
    }
    if context.has_bounce_buffers {
        caveats.push(Finding::plain("The DUT copies DMA through bounce buffers (swiotlb). That slows the baseline too, and can hide what the IOMMU costs."));
    }
    caveats
}

/// A search tries other rates for each mode, so a mode's cost is how far its wall moves.
fn by_walls(Summary { sweep, walls, .. }: &Summary) -> Vec<Finding> {
    let settled = walls.iter().filter(|wall| wall.is_settled);
    let wall_of_point: HashMap<usize, &Wall> =
        settled.clone().flat_map(|wall| wall.points.iter().map(move |index| (*index, wall))).collect();
    let finding = |wall: &Wall| {
        let mut points = wall.points.iter().map(|index| &sweep.points[*index]);
        let point = points.find(|point| !point.is_baseline && point.baseline.is_some())?;
        let baseline_wall = wall_of_point.get(&point.baseline?)?;
        let clause = format!(
            "the wall is at {}, against {} with {}: {}.",
            wall.describe_bracket(),
            baseline_wall.describe_bracket(),
            point.baseline_name.as_ref()?,
            describe_shift(wall, baseline_wall)
        );
        let metrics = [column::WALL_GBPS, column::THROUGHPUT_GBPS];
        Some(Finding::with_example(sentence(&wall.label, &clause), wall.nearest_point()?, &metrics))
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

/// A point beside its baseline.
struct Pair<'a> {
    /// The index of `point` in the sweep.
    index: usize,
    point: &'a Point,
    baseline: &'a Point,
}

impl<'a> Pair<'a> {
    fn of(sweep: &'a Sweep, index: usize, point: &'a Point) -> Option<Self> {
        if point.is_baseline {
            return None;
        }
        Some(Self { index, point, baseline: &sweep.points[point.baseline?] })
    }

    fn drop_pct(&self) -> f64 {
        self.point.median(DROP).unwrap_or_default()
    }
}

/// The points of one mode, beside their baselines.
struct ModeCost<'a> {
    sweep: &'a Sweep,
    mode: String,
    /// The settings that `mode` names.
    mode_settings: &'a [&'a str],
    pairs: Vec<Pair<'a>>,
    /// The number of pairs in all modes. The largest change among so many is likelier to be noise.
    all_pairs: usize,
}

impl ModeCost<'_> {
    /// Returns ` at mtu=1500`, with the settings that the mode does not name.
    fn at(&self, pair: &Pair<'_>) -> String {
        at(&self.sweep.label_without(pair.point, self.mode_settings))
    }

    /// Whether no drop stands out from the noise, when each is judged as one of `tests`.
    fn is_all_noise(&self, tests: usize) -> bool {
        let mut drops = self.pairs.iter().filter_map(|pair| pair.point.estimate(DROP));
        drops.all(|drop| Difference::among(drop, tests).verdict == Verdict::NoClearChange)
    }

    fn of_throughput(&self) -> Option<Finding> {
        let (least, most) =
            self.pairs.iter().minmax_by(|a, b| a.drop_pct().total_cmp(&b.drop_pct())).into_option()?;
        let furthest = if -least.drop_pct() > most.drop_pct() { least } else { most };
        let other_end = if furthest.drop_pct() < 0.0 { most } else { least };
        let extreme = self.describe_drop(furthest)?;
        let is_noise = self.is_all_noise(1);
        let clause = if is_noise && furthest.drop_pct().abs() < INVISIBLE_PCT {
            format!("throughput is the same as with {}.", furthest.point.baseline_name.as_ref()?)
        } else if is_noise {
            format!("no change in throughput stands out from the noise. The furthest is {extreme}.")
        } else if self.pairs.len() == 1 {
            format!("throughput is {extreme}.")
        } else {
            let other = match other_end.drop_pct() {
                pct if pct.abs() < INVISIBLE_PCT => "the same".into(),
                pct => format!("{}% {}", tenths(pct.abs()), if pct < 0.0 { "above" } else { "below" }),
            };
            format!("throughput is up to {extreme}. At the other end it is {other}{}.", self.at(other_end))
        };
        let caveat = if !is_noise && self.is_all_noise(self.all_pairs) {
            " Among this many points, that could be noise."
        } else if is_noise || furthest.drop_pct().abs() < SLIGHT_PCT {
            self.why_a_cost_may_be_hidden()
        } else {
            ""
        };
        Some(Finding::with_example(sentence(&self.mode, &(clause + caveat)), furthest.index, &CHARTED_BY))
    }

    /// Returns `12.0% below iommu=off at mtu=1500: 88.00 against 100.0 Gbps`.
    fn describe_drop(&self, pair: &Pair<'_>) -> Option<String> {
        let drop = pair.point.spread(DROP)?;
        // A gain reads better as one than as a negative loss.
        let is_gain = drop.median < 0.0;
        let interval = drop.interval.map(|[low, high]| if is_gain { [-high, -low] } else { [low, high] });
        Some(format!(
            "{}% {} {}{}{}: {} against {} Gbps{}",
            tenths(drop.median.abs()),
            if is_gain { "above" } else { "below" },
            pair.point.baseline_name.as_ref()?,
            within(interval, tenths),
            self.at(pair),
            figure(gbps(pair.point)),
            figure(gbps(pair.baseline)),
            if interval.is_none() && !pair.point.is_published() { TOO_FEW_RUNS } else { "" },
        ))
    }

    /// Equal throughputs say little where something else sets both.
    fn why_a_cost_may_be_hidden(&self) -> &'static str {
        if self.pairs.iter().any(|pair| pair.point.is_flagged(column::TOOL_LIMITED)) {
            " The traffic tool was at its own limit, so this does not show that the IOMMU is free."
        } else if self.pairs.iter().all(|pair| is_limited_from_outside(pair.point)) {
            " The link or the sender sets these rates, so a faster one could show a cost."
        } else {
            ""
        }
    }

    fn of_latency(&self) -> Option<Finding> {
        LATENCIES.into_iter().find_map(|(name, metric)| self.worst_latency(name, metric))
    }

    fn worst_latency(&self, name: &str, metric: &'static str) -> Option<Finding> {
        let changes =
            self.pairs.iter().filter_map(|pair| Some((pair, pair.point.change_from(pair.baseline, metric)?)));
        let (pair, change) = changes.max_by(|a, b| a.1.value.total_cmp(&b.1.value))?;
        let caveat = match Difference::among(change, self.all_pairs).verdict {
            Verdict::NoClearChange => ", which could be noise",
            Verdict::TooFewRuns if !pair.point.is_published() => TOO_FEW_RUNS,
            _ => "",
        };
        let clause = format!(
            "the {name} is {}{} µs against {} with {}{}: {}%{}{caveat}.",
            if self.pairs.len() > 1 { "at worst " } else { "" },
            figure(pair.point.median(metric)?),
            figure(pair.baseline.median(metric)?),
            pair.point.baseline_name.as_ref()?,
            self.at(pair),
            signed(change.value),
            within(change.interval().map(|[low, high]| [low.max(-100.0), high]), tenths),
        );
        Some(Finding::with_example(sentence(&self.mode, &clause), pair.index, &[metric]))
    }
}

/// Gives the range of throughput, and says why no cost can be stated.
fn without_baseline(sweep: &Sweep) -> Vec<Finding> {
    let mut findings = Vec::new();
    let points = sweep.ok_points().filter(|(_, point)| point.has_metric(column::THROUGHPUT_GBPS));
    if let Some((slowest, fastest)) = points.minmax_by(|a, b| gbps(a.1).total_cmp(&gbps(b.1))).into_option() {
        let [low, high] = [slowest.1, fastest.1]
            .map(|point| describe_throughput(point) + &at(&point.describe(&sweep.varying)));
        let text = if slowest.0 == fastest.0 {
            format!("Throughput is {high}.")
        } else {
            format!("Throughput runs from {low} to {high}.")
        };
        findings.push(Finding::with_example(text, fastest.0, &CHARTED_BY));
    }
    let has_both_kinds = sweep.ok_points().any(|(_, point)| point.is_untranslated())
        && sweep.ok_points().any(|(_, point)| point.translates());
    let cause = if has_both_kinds {
        "no point has a twin without translation that is otherwise the same"
    } else {
        "that takes the same points with and without translation, as `--set iommu=off,lazy,strict` gives"
    };
    findings.push(Finding::plain(format!("This does not show what the IOMMU costs: {cause}.")));
    findings
}
