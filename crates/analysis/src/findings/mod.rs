//! What a summary says, in sentences.

mod advice;
mod best;
mod cost;
mod limits;
mod protection;
mod remedies;

use indexmap::IndexMap;
use iommu_lab_types::{Bottleneck, Source, column};
use itertools::{Itertools, chain};

use crate::summary::{Sweep, caveats};
use crate::words::{figure, within};
use crate::{Point, Summary};

/// More sentences than this on one topic are not read.
const MAX_ON_A_TOPIC: usize = 8;
/// The settings that decide how DMA is translated.
const MODE: [&str; 3] = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER];
/// The names that the bundled experiments give to the unchanged kernel, and to the one that maps hugepages.
const STOCK_KERNEL: &str = "stock";
const HUGEPAGE_KERNEL: &str = "hpa";

pub struct Finding {
    pub text: String,
    pub example: Option<Example>,
}

/// Where a chart would show a finding.
#[derive(Clone)]
pub struct Example {
    /// The index of the point in the sweep.
    pub point: usize,
    /// The metrics to look for it under, the best first.
    pub metrics: Vec<&'static str>,
}

pub struct Topic {
    pub heading: &'static str,
    pub findings: Vec<Finding>,
}

/// A point with its index in the sweep.
type Indexed<'a> = (usize, &'a Point);

impl Finding {
    fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), example: None }
    }

    fn with_example(text: String, point: usize, metrics: &[&'static str]) -> Self {
        Self { text, example: Some(Example { point, metrics: metrics.to_vec() }) }
    }
}

/// Returns the topics that have any findings.
pub fn topics(summary: &Summary) -> Vec<Topic> {
    let sweep = &summary.sweep;
    if !sweep.has_results() {
        let mut text = "No trial gave a result, so there is nothing to conclude.".to_owned();
        if let Some((_, reason)) = caveats::missing_runs(sweep).first() {
            text += &format!(" The first reason: {reason}");
        }
        return vec![Topic { heading: "No result", findings: vec![Finding::plain(text)] }];
    }
    let is_emulated = sweep.ok_points().any(|(_, point)| point.source == Some(Source::Emulated));
    let mut topics = Vec::new();
    let mut add = |heading, mut findings: Vec<Finding>| {
        if findings.len() > MAX_ON_A_TOPIC + 1 {
            let more = findings.split_off(MAX_ON_A_TOPIC).len();
            findings.push(Finding::plain(format!("{more} more are in the tables below.")));
        }
        if !findings.is_empty() {
            topics.push(Topic { heading, findings });
        }
    };
    let cost = chain!(cost::baseline_caveats(summary), cost::findings(summary)).collect();
    add(if is_emulated { "The cost to the emulator" } else { "The cost" }, cost);
    add("What this kernel already does", remedies::findings(sweep));
    add("The wall", limits::walls(summary));
    add("The bottleneck", limits::bottlenecks(sweep));
    let open_questions = if is_emulated {
        vec![Finding::plain("Emulated throughput supports no advice; that takes a run on hardware.")]
    } else {
        let advice = advice::of(summary);
        add("The best setting", best::findings(summary));
        add("Advice", advice.recommended);
        advice.open_questions
    };
    add("What this run cannot tell", open_questions);
    topics
}

/// Returns a point's throughput in Gbps, or 0 if it has none.
fn gbps(point: &Point) -> f64 {
    point.median(column::THROUGHPUT_GBPS).unwrap_or_default()
}

/// Returns `97.61 Gbps (95% interval 97.1 to 98.12)`.
fn describe_throughput(point: &Point) -> String {
    let interval = point.spread(column::THROUGHPUT_GBPS).and_then(|spread| spread.interval);
    format!("{} Gbps{}", figure(gbps(point)), within(interval, figure))
}

/// Whether something outside the DUT sets the point's throughput.
fn is_limited_from_outside(point: &Point) -> bool {
    matches!(point.diagnosis.limit, Some(Bottleneck::Offered | Bottleneck::Link | Bottleneck::Generator))
}

/// Groups the points that have a throughput by how the named settings read. Only `iommu` is named if it is constant.
fn group_by<'a>(sweep: &'a Sweep, names: &[&str]) -> IndexMap<String, Vec<Indexed<'a>>> {
    let is_named =
        |name: &&String| names.contains(&name.as_str()) && (*name == column::IOMMU || sweep.is_varying(name));
    let names = sweep.settings.iter().filter(is_named).collect_vec();
    let mut groups: IndexMap<_, Vec<_>> = IndexMap::new();
    for (index, point) in sweep.ok_points().filter(|(_, point)| point.has_metric(column::THROUGHPUT_GBPS)) {
        groups.entry(point.describe(names.iter().copied())).or_default().push((index, point));
    }
    groups
}

/// Returns `With iommu=strict, the clause`, or `The clause` if there are no settings.
fn sentence(settings: &str, clause: &str) -> String {
    if !settings.is_empty() {
        return format!("With {settings}, {clause}");
    }
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}
