//! What each mode loses against its baseline.

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::{Bottleneck, Source, column};
use itertools::Itertools;

use super::{Finding, grouped, throughput, with};
use crate::summary::Wall;
use crate::words::{at, figure, signed, tenths, within};
use crate::{Point, Summary};

const DROP: &str = column::THROUGHPUT_DROP_PCT;
const SLIGHT_PCT: f64 = 3.0;
const SHOWN_BY: &[&str] = &[DROP, column::THROUGHPUT_GBPS];
static LATENCIES: [(&str, &[&str]); 2] = [
    ("99th percentile of latency", &[column::LATENCY_PERCENTILES[2].1]),
    ("median latency", &[column::LATENCY_PERCENTILES[0].1]),
];

/// A point, its place, and its baseline.
type Paired<'a> = (usize, &'a Point, &'a Point);

pub(super) fn findings(summary: &Summary) -> Vec<Finding> {
    if let Some(findings) = summary.is_search().then(|| by_walls(summary)).flatten() {
        return findings;
    }
    let chosen = summary.chosen_baseline.as_ref().map(|(key, _)| key.as_str());
    let names = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER].into_iter().chain(chosen).collect_vec();
    let (mut findings, mut on_latency) = (Vec::new(), Vec::new());
    let count = summary.good().filter(|(_, point)| point.baseline.is_some() && !point.is_baseline).count();
    for (mode, points) in grouped(summary, &names) {
        let paired = points.iter().filter(|(_, point)| !point.is_baseline);
        let paired = paired
            .filter_map(|(at, point)| Some((*at, *point, &summary.points[point.baseline?])))
            .collect_vec();
        let cost = Cost { summary, mode: &mode, names: &names, paired: &paired, count };
        findings.extend(cost.of_throughput());
        on_latency.extend(cost.of_latency());
    }
    if findings.is_empty() {
        return without_baseline(summary);
    }
    // Where some must go unsaid, it is the smallest.
    let size = |finding: &Finding| {
        finding.chart.and_then(|(at, _)| summary.points[at].median(DROP)).unwrap_or_default().abs()
    };
    if findings.len() > super::MAX_ON_A_TOPIC {
        findings.sort_by(|a, b| size(b).total_cmp(&size(a)));
    }
    findings.into_iter().chain(on_latency).collect()
}

/// What keeps a point without translation from being the baseline that it seems.
pub(super) fn baseline_caveats(summary: &Summary) -> Vec<Finding> {
    let is_baseline = |point: &Point| point.iommu().is_some() && !point.translates();
    if !summary.good().any(|(_, point)| is_baseline(point) && point.source != Some(Source::Emulated)) {
        return Vec::new();
    }
    let in_a_guest = summary.setup.hypervisor.is_some().then_some(
        "The hypervisor still translates the NIC's DMA with iommu=off or passthrough, so these figures show only what the guest's virtual IOMMU adds, and not the whole cost of translation.",
    );
    let bounced = summary.setup.has_bounce_buffers.then_some(
        "The DUT copies DMA through bounce buffers (swiotlb). That slows the baseline too, and can hide what the IOMMU costs.",
    );
    in_a_guest.into_iter().chain(bounced).map(Finding::plain).collect()
}

/// A search tries other rates for each mode, so its cost is how far the wall moves.
fn by_walls(summary: &Summary) -> Option<Vec<Finding>> {
    let finding = |wall: &Wall| {
        let points = wall.members.iter().map(|at| &summary.points[*at]);
        let (point, twin) = points.filter(|it| !it.is_baseline).find_map(|it| Some((it, it.baseline?)))?;
        let base = summary.walls.iter().find(|base| base.is_settled && base.members.contains(&twin))?;
        let [own, theirs] = [wall, base].map(|wall| [wall.below, wall.above].map(|at| summary.rate_of(at)));
        let pct = |own: f64, theirs: f64| 100.0 * (1.0 - own / theirs);
        let share = match (own, theirs) {
            _ if !wall.is_settled => return None,
            ([Some(own), Some(_)], [Some(theirs), Some(_)]) if own == theirs => {
                "the same, to the search's step".into()
            }
            ([Some(own), Some(_)], [Some(theirs), Some(_)]) => {
                format!(
                    "about {:.0}% {}",
                    pct(own, theirs).abs(),
                    if own < theirs { "lower" } else { "higher" }
                )
            }
            ([_, Some(own)], [Some(theirs), _]) if own < theirs => {
                format!("at least {:.0}% lower", pct(own, theirs).floor())
            }
            ([Some(own), _], [_, Some(theirs)]) if own > theirs => {
                format!("at least {:.0}% higher", (-pct(own, theirs)).floor())
            }
            _ => "these rates cannot show the cost, so search a wider range".into(),
        };
        let [own, theirs] = [wall, base].map(|wall| summary.bracket_text(wall));
        let clause =
            format!("the wall is at {own}, against {theirs} with {}: {share}.", baseline_name(point));
        Some(Finding::shown(
            with(&wall.label, &clause),
            wall.below.or(wall.above)?,
            &[column::WALL_GBPS, column::THROUGHPUT_GBPS],
        ))
    };
    Some(summary.walls.iter().filter_map(finding).collect_vec()).filter(|findings| !findings.is_empty())
}

struct Cost<'a> {
    summary: &'a Summary,
    mode: &'a str,
    /// The settings that `mode` gives.
    names: &'a [&'a str],
    paired: &'a [Paired<'a>],
    /// Of the whole summary's pairs, among which the largest change is picked.
    count: usize,
}

impl Cost<'_> {
    fn of_throughput(&self) -> Option<Finding> {
        let drop = |(_, point, _): &Paired<'_>| point.median(DROP).unwrap_or_default();
        let (least, most) = self.paired.iter().minmax_by(|a, b| drop(a).total_cmp(&drop(b))).into_option()?;
        let (place, point, twin) = *(if -drop(least) > drop(most) { least } else { most });
        let is_noise = |count| {
            let drops = self.paired.iter().filter_map(|(_, point, _)| point.estimate(DROP));
            drops.map(|drop| Difference::among(drop, count).verdict).all(|it| it == Verdict::NoClearChange)
        };
        let (spread, base) = (point.metrics.get(DROP)?, baseline_name(point));
        // A gain reads better as one than as a negative loss.
        let (sign, side) = if spread.median < 0.0 { (-1.0, "above") } else { (1.0, "below") };
        let interval =
            spread.interval.map(|[low, high]| if sign < 0.0 { [-high, -low] } else { [low, high] });
        let extreme = format!(
            "{}% {side} {base}{}{}: {} against {} Gbps{}",
            tenths(sign * spread.median),
            within(interval, tenths),
            at(&self.summary.label_without(point, self.names)),
            figure(point.median(column::THROUGHPUT_GBPS)?),
            figure(twin.median(column::THROUGHPUT_GBPS)?),
            if interval.is_none() && point.source != Some(Source::Published) {
                ", with too few runs for an interval"
            } else {
                ""
            },
        );
        let other = if sign < 0.0 { most } else { least };
        let clause = match self.paired {
            _ if spread.median.abs() < 0.05 && is_noise(1) => {
                format!("throughput is the same as with {base}.")
            }
            _ if is_noise(1) => {
                format!("no change in throughput stands out from the noise. The furthest is {extreme}.")
            }
            [_] => format!("throughput is {extreme}."),
            _ => format!(
                "throughput is up to {extreme}. At the other end it is {}{}.",
                match drop(other) {
                    pct if pct.abs() < 0.05 => "the same".into(),
                    pct => format!("{}% {}", tenths(pct.abs()), if pct < 0.0 { "above" } else { "below" }),
                },
                at(&self.summary.label_without(other.1, self.names))
            ),
        };
        let caveat = match (is_noise(1), is_noise(self.count)) {
            (false, true) => " Among this many points, that could be noise.".into(),
            (is_noise, _) if is_noise || spread.median.abs() < SLIGHT_PCT => self.hidden(),
            _ => String::new(),
        };
        Some(Finding::shown(with(self.mode, &(clause + &caveat)), place, SHOWN_BY))
    }

    /// Equal throughputs say little where something else sets both.
    fn hidden(&self) -> String {
        let is_elsewhere =
            |limit| matches!(limit, Some(Bottleneck::Offered | Bottleneck::Link | Bottleneck::Generator));
        if self.paired.iter().any(|(_, point, _)| point.is_flagged(column::TOOL_LIMITED)) {
            " The traffic tool was at its own limit, so this does not show that the IOMMU is free.".into()
        } else if self.paired.iter().all(|(_, point, _)| is_elsewhere(point.diagnosis.limit)) {
            " The link or the sender sets these rates, so a faster one could show a cost.".into()
        } else {
            String::new()
        }
    }

    fn of_latency(&self) -> Option<Finding> {
        LATENCIES.iter().find_map(|(name, metrics)| {
            let change = |paired: &Paired<'_>| {
                paired.1.estimate(metrics[0])?.change_from(paired.2.estimate(metrics[0])?)
            };
            let changes = self.paired.iter().filter_map(|paired| Some((paired, change(paired)?)));
            let ((place, point, twin), change): (_, Estimate) =
                changes.max_by(|a, b| a.1.value.total_cmp(&b.1.value))?;
            let doubt = match Difference::among(change, self.count).verdict {
                Verdict::NoClearChange => ", which could be noise",
                Verdict::TooFewRuns if point.source != Some(Source::Published) => {
                    ", with too few runs for an interval"
                }
                _ => "",
            };
            let clause = format!(
                "the {name} is {}{} µs against {} with {}{}: {}%{}{doubt}.",
                if self.paired.len() > 1 { "at worst " } else { "" },
                figure(point.median(metrics[0])?),
                figure(twin.median(metrics[0])?),
                baseline_name(point),
                at(&self.summary.label_without(point, self.names)),
                signed(change.value),
                within(change.interval().map(|[low, high]| [low.max(-100.0), high]), tenths),
            );
            Some(Finding::shown(with(self.mode, &clause), *place, metrics))
        })
    }
}

fn baseline_name(point: &Point) -> String {
    let name = point.text(column::BASELINE).unwrap_or_default();
    if name.contains('=') { name.into() } else { format!("iommu={name}") }
}

fn without_baseline(summary: &Summary) -> Vec<Finding> {
    let gbps = |point: &Point| point.median(column::THROUGHPUT_GBPS);
    let points = summary.good().filter(|(_, point)| gbps(point).is_some());
    let extremes =
        points.minmax_by(|a, b| gbps(a.1).unwrap_or_default().total_cmp(&gbps(b.1).unwrap_or_default()));
    let reached = extremes.into_option().map(|((first, low), (place, high))| {
        let [low, high] = [low, high].map(|point| throughput(point) + &at(&point.describe(&summary.varying)));
        let text = if first == place {
            format!("Throughput is {high}.")
        } else {
            format!("Throughput runs from {low} to {high}.")
        };
        Finding::shown(text, place, SHOWN_BY)
    });
    let cure = if summary.good().any(|(_, point)| point.iommu().is_some() && !point.translates())
        && summary.good().any(|(_, point)| point.translates())
    {
        "no point has a twin without translation that is otherwise the same"
    } else {
        "that takes the same points with and without translation, as `--set iommu=off,lazy,strict` gives"
    };
    reached
        .into_iter()
        .chain([Finding::plain(format!("This does not show what the IOMMU costs: {cure}."))])
        .collect()
}
