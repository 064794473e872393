//! How one metric differs between the arms of a contrast and their baseline, in figures and in words.

use std::cmp::Ordering;

use indexmap::IndexMap;
use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::catalogue::{self, Better};
use iommu_lab_types::column;
use itertools::Itertools;

use super::contrast::{Arm, Contrast, Pair};
use super::{Finding, SLIGHT_PCT, is_limited_from_outside, sentence};
use crate::words::{amount, at, figure, listed, noun, signed, tenths};

/// A smaller change is printed as 0.0.
const INVISIBLE_PCT: f64 = 0.05;
/// Where noise cannot reach further than this, two figures are called the same.
const SAME_PCT: f64 = 1.0;
/// Without an interval, a smaller change is not worth a finding of its own.
const STRIKING_PCT: f64 = 10.0;
/// A sentence names no more arms, or values of a setting, than this.
const MAX_NAMED: usize = 8;

/// How sure it is that a change is more than noise, the least sure first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Certainty {
    Noise,
    TooFewRuns,
    /// It stands out when judged alone, but among so many points one would.
    Doubtful,
    Clear,
}

#[derive(Clone, Copy)]
struct Change<'a> {
    pair: Pair<'a>,
    pct: Estimate,
    certainty: Certainty,
}

struct ArmEffect<'a> {
    name: &'a str,
    changes: Vec<Change<'a>>,
    /// The largest of the surest changes.
    largest: Change<'a>,
}

/// It has at least one arm.
pub(super) struct Effect<'a> {
    contrast: &'a Contrast<'a>,
    metric: &'a str,
    arms: Vec<ArmEffect<'a>>,
}

impl Change<'_> {
    fn size(&self) -> f64 {
        self.pct.value.abs()
    }

    /// Whether the two figures are equal for all purposes.
    fn is_none(&self) -> bool {
        match self.pct.interval() {
            Some(ends) => self.certainty == Certainty::Noise && ends.iter().all(|end| end.abs() < SAME_PCT),
            None => self.size() < INVISIBLE_PCT,
        }
    }

    fn stands_out(&self) -> bool {
        match self.certainty {
            Certainty::Clear => self.size() >= SAME_PCT,
            Certainty::TooFewRuns => self.size() >= STRIKING_PCT,
            Certainty::Noise | Certainty::Doubtful => false,
        }
    }

    /// Returns `12.0% lower` or `2.5 times as high`.
    fn in_words(&self) -> String {
        match self.pct.value {
            pct if pct >= 100.0 => format!("{} times as high", tenths(1.0 + pct / 100.0)),
            pct => format!("{}% {}", tenths(pct.abs()), if pct < 0.0 { "lower" } else { "higher" }),
        }
    }

    /// Returns the 95% interval as signed percentages.
    fn interval(&self) -> Option<String> {
        let [low, high] = self.pct.interval()?;
        Some(format!("95% interval {}% to {}%", signed(low.max(-100.0)), signed(high)))
    }

    fn caveat(&self) -> Option<&'static str> {
        match self.certainty {
            Certainty::TooFewRuns if !self.pair.point.is_published() => Some("too few runs for an interval"),
            Certainty::Doubtful => Some("among this many points, that could be noise"),
            _ => None,
        }
    }
}

impl<'a> ArmEffect<'a> {
    fn of(arm: &'a Arm<'a>, metric: &str, all_pairs: usize) -> Option<Self> {
        let change = |pair: &Pair<'a>| {
            let pct = pair.point.change_from(pair.baseline, metric)?;
            let is_noise = |tests| Difference::among(pct, tests).verdict == Verdict::NoClearChange;
            let certainty = match pct.error {
                None => Certainty::TooFewRuns,
                Some(_) if is_noise(1) => Certainty::Noise,
                Some(_) if is_noise(all_pairs) => Certainty::Doubtful,
                Some(_) => Certainty::Clear,
            };
            Some(Change { pair: *pair, pct, certainty })
        };
        let changes = arm.pairs.iter().filter_map(change).collect_vec();
        // A large change that is probably real says more than a small one that is certain. Of two that both fall to
        // zero, the one from the higher figure says more.
        let rank = |change: &Change<'_>| {
            (change.certainty != Certainty::Noise, change.size(), change.pair.baseline.median(metric))
        };
        let largest =
            *changes.iter().rev().max_by(|a, b| rank(a).partial_cmp(&rank(b)).unwrap_or(Ordering::Equal))?;
        Some(Self { name: &arm.name, changes, largest })
    }

    fn is_none(&self) -> bool {
        self.changes.iter().all(Change::is_none)
    }

    fn up_to(&self) -> &'static str {
        if self.other_end().is_some() { "up to " } else { "" }
    }

    /// Returns the change that lies furthest from the largest one.
    fn other_end(&self) -> Option<&Change<'a>> {
        let distance = |change: &Change<'_>| (change.pct.value - self.largest.pct.value).abs();
        let end = self.changes.iter().rev().max_by(|a, b| distance(a).total_cmp(&distance(b)))?;
        (distance(end) >= 2.0 * INVISIBLE_PCT).then_some(end)
    }

    /// Returns the other end if it goes the other way, by more than noise.
    fn reversal(&self) -> Option<&Change<'a>> {
        let is_real = |end: &Change<'_>| {
            end.stands_out() || (end.certainty == Certainty::Doubtful && end.size() >= SLIGHT_PCT)
        };
        self.other_end().filter(|end| end.pct.value * self.largest.pct.value < 0.0 && is_real(end))
    }
}

impl<'a> Effect<'a> {
    /// Returns `None` unless some pair has the metric on both sides, and above zero in its baseline.
    pub fn of(contrast: &'a Contrast<'a>, metric: &'a str) -> Option<Self> {
        let all_pairs = contrast.pairs().count();
        let arms = contrast.arms.iter().filter_map(|arm| ArmEffect::of(arm, metric, all_pairs)).collect_vec();
        if arms.is_empty() { None } else { Some(Self { contrast, metric, arms }) }
    }

    fn changes(&self) -> impl Iterator<Item = &Change<'a>> {
        self.arms.iter().flat_map(|arm| &arm.changes)
    }

    /// Whether any change is beyond noise.
    pub fn stands_out(&self) -> bool {
        self.changes().any(Change::stands_out)
    }

    /// Whether any arm's change is neither slight nor within noise.
    pub fn is_sizeable(&self) -> bool {
        self.arms
            .iter()
            .any(|arm| arm.largest.certainty != Certainty::Noise && arm.largest.size() >= SLIGHT_PCT)
    }

    /// Returns the arms, the one that changes most first.
    fn by_size(&self) -> Vec<&ArmEffect<'a>> {
        let size = |arm: &ArmEffect<'_>| {
            if arm.largest.certainty == Certainty::Noise { 0.0 } else { arm.largest.size() }
        };
        self.arms.iter().sorted_by(|a, b| size(b).total_cmp(&size(a))).collect()
    }

    /// Returns `143.3 against 188.3 Gbps`.
    fn figures(&self, Change { pair, .. }: &Change<'_>) -> String {
        let both =
            |metric| pair.point.beside(pair.baseline).map(|point| point.median(metric).unwrap_or_default());
        if self.metric != column::CPU_PCT_PER_100_GBPS {
            let [own, baseline] = both(self.metric);
            return format!("{} against {}", figure(own), amount(self.metric, baseline));
        }
        // This figure is a ratio of two others, and those are the ones that people know.
        let [own_pct, baseline_pct] = both(column::CPU_PCT).map(tenths);
        let [own_gbps, baseline_gbps] = both(column::THROUGHPUT_GBPS).map(figure);
        format!("a load of {own_pct}% for {own_gbps} Gbps against {baseline_pct}% for {baseline_gbps}")
    }

    /// Returns the largest change for the worse that is beyond noise, in percent, or 0 if there is none.
    pub fn worst_pct(&self) -> f64 {
        let is_higher_better =
            catalogue::metric(self.metric).is_some_and(|metric| metric.better == Better::Higher);
        let changes = self.changes().filter(|change| change.stands_out());
        changes
            .map(|change| if is_higher_better { -change.pct.value } else { change.pct.value })
            .fold(0.0, f64::max)
    }

    pub fn arm_count(&self) -> usize {
        self.arms.len()
    }

    /// Returns one sentence about all the arms.
    pub fn overview(&self) -> Finding {
        let baselines = self.changes().map(|change| change.pair.baseline_name()).unique().join(" or ");
        let opening = match self.contrast.within_mode.as_str() {
            "" => format!("Against {baselines}"),
            mode => format!("With {mode}, against {baselines}"),
        };
        Finding::at(
            self.metric,
            format!("{opening}, {}", self.clause()),
            self.by_size()[0].largest.pair.index,
        )
    }

    /// The same without the baseline, and without its capital.
    pub fn clause(&self) -> String {
        let by_size = self.by_size();
        let is_named =
            |arm: &&ArmEffect<'_>| by_size.iter().take(MAX_NAMED).any(|named| named.name == arm.name);
        let (same, changed): (Vec<_>, Vec<_>) =
            self.arms.iter().filter(is_named).partition(|arm| arm.is_none());
        let has_figures = |arm: &ArmEffect<'_>| changed.len() <= 2 || arm.name == by_size[0].name;
        let mut parts = changed.iter().map(|arm| self.in_brief(arm, has_figures(arm))).collect_vec();
        if !same.is_empty() {
            parts.push(format!("the same with {}", same.iter().map(|arm| arm.name).join(" or ")));
        }
        if self.arms.len() > MAX_NAMED {
            parts.push(format!("changes less with {} more", self.arms.len() - MAX_NAMED));
        }
        format!("{} is {}.", noun(self.metric), listed(&parts))
    }

    /// Returns `up to 12.0% lower with strict mode (88.00 against 100.0 Gbps at mtu=1500)`.
    fn in_brief(&self, arm: &ArmEffect<'_>, with_figures: bool) -> String {
        let change = &arm.largest;
        if change.certainty == Certainty::Noise {
            let interval = change.interval().unwrap_or_default();
            return format!(
                "within noise with {} ({interval}{})",
                arm.name,
                at(&self.contrast.load_of(&change.pair))
            );
        }
        let is_wide = change
            .pct
            .interval()
            .is_some_and(|[low, high]| high - low > 0.4 * change.size() && high - low > SAME_PCT);
        let details = [
            with_figures.then(|| self.figures(change) + &at(&self.contrast.load_of(&change.pair))),
            change.interval().filter(|_| is_wide),
            change.caveat().filter(|_| with_figures).map(String::from),
        ];
        let details = details.into_iter().flatten().join("; ");
        let details = if details.is_empty() { details } else { format!(" ({details})") };
        let reversal = arm
            .reversal()
            .map(|end| format!(" but {}{}", end.in_words(), at(&self.contrast.load_of(&end.pair))));
        format!(
            "{}{} with {}{details}{}",
            arm.up_to(),
            change.in_words(),
            arm.name,
            reversal.unwrap_or_default()
        )
    }

    /// Returns a sentence on how the change depends on the load, if it does.
    pub fn across_loads(&self) -> Option<String> {
        let arms = self.arms.iter().filter(|arm| arm.largest.certainty != Certainty::Noise).collect_vec();
        if let [arm] = arms[..]
            && let Some(sentence) = self.by_value(arm)
        {
            return Some(sentence);
        }
        let ends = arms.iter().filter_map(|arm| Some((arm, arm.other_end()?))).collect_vec();
        let is_lower = ends.first()?.0.largest.pct.value < 0.0;
        let is_one_way = ends.iter().all(|(arm, end)| {
            (arm.largest.pct.value < 0.0) == is_lower
                && (end.size() < INVISIBLE_PCT || (end.pct.value < 0.0) == is_lower)
        });
        let parts = ends.iter().map(|(arm, end)| {
            format!("{}% with {}{}", tenths(end.size()), arm.name, at(&self.contrast.load_of(&end.pair)))
        });
        let kind = if is_lower { "drop" } else { "rise" };
        (is_one_way && ends.len() <= 2)
            .then(|| format!("The smallest {kind} is {}.", listed(&parts.collect_vec())))
    }

    /// Lists an arm's largest change at each value of one setting: a switch if there is one, else the most varied.
    fn by_value(&self, arm: &ArmEffect<'_>) -> Option<String> {
        let largest_by = |name: &'a String| {
            let mut by_value: IndexMap<String, &Change<'_>> = IndexMap::new();
            for change in &arm.changes {
                let largest = by_value.entry(change.pair.point.setting(name)?.to_string()).or_insert(change);
                if change.size() > largest.size() {
                    *largest = change;
                }
            }
            (2..=MAX_NAMED).contains(&by_value.len()).then_some((name, by_value))
        };
        let is_number =
            |name: &str| arm.largest.pair.point.setting(name).is_some_and(|value| value.as_f64().is_some());
        let candidates =
            self.contrast.sweep.varying_without(&self.contrast.compared).into_iter().filter_map(largest_by);
        let (name, by_value) =
            candidates.rev().max_by_key(|(name, by_value)| (!is_number(name), by_value.len()))?;
        let part = |(value, change): (&String, &&Change<'_>)| {
            let size = match change.certainty {
                _ if change.is_none() => "none".into(),
                Certainty::Noise => "within noise".into(),
                _ => format!("{}%", signed(change.pct.value)),
            };
            if is_number(name) { format!("{size} at {value}") } else { format!("{size} with {name}={value}") }
        };
        let largest = if by_value.len() < arm.changes.len() { "largest " } else { "" };
        let opening = if is_number(name) { format!("By {name}, the") } else { "The".into() };
        Some(format!("{opening} {largest}change is {}.", listed(&by_value.iter().map(part).collect_vec())))
    }

    /// Returns a finding for each arm, with its interval, the arm that changes most first.
    pub fn details(&self) -> Vec<Finding> {
        self.by_size().into_iter().map(|arm| self.in_detail(arm)).collect()
    }

    fn in_detail(&self, arm: &ArmEffect<'_>) -> Finding {
        let change = &arm.largest;
        let subject = noun(self.metric);
        let baseline = change.pair.baseline_name();
        let is_lower = change.pct.value < 0.0;
        let has_width = change.pct.interval().is_some_and(|[low, high]| signed(low) != signed(high));
        let interval = change.interval().filter(|_| has_width).map(|interval| format!(" ({interval})"));
        let largest = format!(
            "{}% {} {baseline}{}{}: {}{}",
            tenths(change.size()),
            if is_lower { "below" } else { "above" },
            interval.unwrap_or_default(),
            at(&self.contrast.load_of(&change.pair)),
            self.figures(change),
            change.caveat().map(|caveat| format!("; {caveat}")).unwrap_or_default(),
        );
        let mut clause = if arm.is_none() {
            format!(
                "{subject} is the same as with {baseline}, to within {SAME_PCT}%: {}{}.",
                self.figures(change),
                at(&self.contrast.load_of(&change.pair))
            )
        } else if change.certainty == Certainty::Noise {
            format!("no change in {subject} stands out from the noise. The largest is {largest}.")
        } else {
            format!("{subject} is {}{largest}.{}", arm.up_to(), self.smallest(arm).unwrap_or_default())
        };
        if self.metric == column::THROUGHPUT_GBPS
            && (change.certainty == Certainty::Noise || change.size() < SLIGHT_PCT)
        {
            clause += why_a_cost_may_be_hidden(arm);
        }
        let name = self.contrast.with_mode(arm.name);
        Finding::at(self.metric, sentence(&name, &clause), change.pair.index)
    }

    /// Returns ` The smallest drop is 0%, at 10 Gbps.`
    fn smallest(&self, arm: &ArmEffect<'_>) -> Option<String> {
        let end = arm.other_end()?;
        let load = at(&self.contrast.load_of(&end.pair));
        let kind = if arm.largest.pct.value < 0.0 { "drop" } else { "rise" };
        Some(if end.size() < INVISIBLE_PCT {
            format!(" The smallest {kind} is 0%,{load}.")
        } else if end.pct.value * arm.largest.pct.value > 0.0 {
            format!(" The smallest {kind} is {}%,{load}.", tenths(end.size()))
        } else {
            let noise = if end.certainty == Certainty::Noise { ", which is within noise" } else { "" };
            format!(" It is {}{load}{noise}.", end.in_words())
        })
    }
}

/// Equal throughputs say little where something else sets both.
fn why_a_cost_may_be_hidden(arm: &ArmEffect<'_>) -> &'static str {
    if arm.changes.iter().any(|change| change.pair.point.is_flagged(column::TOOL_LIMITED)) {
        " The traffic tool was at its own limit, so this does not show that the IOMMU is free."
    } else if arm.changes.iter().all(|change| is_limited_from_outside(change.pair.point)) {
        " The link or the sender sets these rates, so a faster one could show a cost."
    } else {
        ""
    }
}
