//! What a summary says, in sentences.

mod advice;
mod best;
mod cost;
mod limits;
mod protection;

use iommu_lab_types::{Source, column};

use crate::words::{self, figure, within};
use crate::{Point, Summary};

/// More sentences on one topic are not read.
const MAX_ON_A_TOPIC: usize = 8;

pub(crate) struct Finding {
    pub text: String,
    /// The point that shows it, and the metrics to look for it under, the best first.
    pub chart: Option<(usize, &'static [&'static str])>,
}

pub(crate) struct Topic {
    pub heading: &'static str,
    pub findings: Vec<Finding>,
}

impl Finding {
    fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), chart: None }
    }

    fn shown(text: String, point: usize, metrics: &'static [&'static str]) -> Self {
        Self { text, chart: Some((point, metrics)) }
    }
}

pub(crate) fn topics(summary: &Summary) -> Vec<Topic> {
    if summary.good().next().is_none() {
        let reason = summary.problems().first().map(|(_, reason)| format!(" The first reason: {reason}"));
        let text =
            format!("No trial gave a result, so there is nothing to conclude.{}", reason.unwrap_or_default());
        return vec![Topic { heading: "No result", findings: vec![Finding::plain(text)] }];
    }
    let is_emulated = summary.good().any(|(_, point)| point.source == Some(Source::Emulated));
    let (best, (advice, untested)) = if is_emulated {
        (
            Vec::new(),
            (
                Vec::new(),
                vec![Finding::plain("Emulated throughput supports no advice; that takes a run on hardware.")],
            ),
        )
    } else {
        (best::findings(summary), advice::findings(summary))
    };
    let cost = cost::baseline_caveats(summary).into_iter().chain(cost::findings(summary)).collect();
    let topics = [
        (if is_emulated { "The cost to the emulator" } else { "The cost" }, cost),
        ("The wall", limits::walls(summary)),
        ("The bottleneck", limits::bottlenecks(summary)),
        ("The best setting", best),
        ("Advice", advice),
        ("What this run cannot tell", untested),
    ];
    let topic = |(heading, mut findings): (_, Vec<Finding>)| {
        if findings.len() > MAX_ON_A_TOPIC + 1 {
            let more = findings.split_off(MAX_ON_A_TOPIC).len();
            findings.push(Finding::plain(format!("{more} more are in the tables below.")));
        }
        (!findings.is_empty()).then_some(Topic { heading, findings })
    };
    topics.into_iter().filter_map(topic).collect()
}

/// `97.61 Gbps (95% interval 97.1 to 98.12)`.
fn throughput(point: &Point) -> String {
    let spread = point.metrics.get(column::THROUGHPUT_GBPS);
    let interval = spread.and_then(|spread| spread.interval);
    format!("{} Gbps{}", figure(spread.map_or(0.0, |spread| spread.median)), within(interval, words::figure))
}

/// The good points that have a throughput, grouped by some of their settings.
fn grouped<'a>(summary: &'a Summary, names: &[&str]) -> indexmap::IndexMap<String, Vec<(usize, &'a Point)>> {
    let mut groups: indexmap::IndexMap<_, Vec<_>> = indexmap::IndexMap::new();
    let is_named = |name: &&String| {
        names.contains(&name.as_str()) && (*name == column::IOMMU || summary.varying.contains(name))
    };
    let names: Vec<&String> = summary.settings.iter().filter(is_named).collect();
    for (at, point) in summary.good().filter(|(_, point)| point.metrics.contains_key(column::THROUGHPUT_GBPS))
    {
        groups.entry(point.describe(names.iter().copied())).or_default().push((at, point));
    }
    groups
}

/// `With iommu=strict, x`, or `X`.
fn with(settings: &str, clause: &str) -> String {
    if !settings.is_empty() {
        return format!("With {settings}, {clause}");
    }
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
