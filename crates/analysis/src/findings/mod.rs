//! What a summary says, in sentences: a headline that answers its question, a few findings, and then the rest.

mod advice;
mod best;
pub mod budget;
mod contrast;
mod cost;
mod effect;
mod exposure;
mod from_zero;
mod gaps;
mod headline;
mod levels;
mod limits;
mod over_time;
mod protection;
mod remedies;
mod simulation;
mod walls;

use indexmap::IndexMap;
use iommu_lab_types::{Bottleneck, Source, column};
use itertools::{Itertools, chain};
use serde::Serialize;

use crate::summary::{Sweep, caveats};
use crate::words::{self, figure, within};
use crate::{Point, Result, Summary};
use cost::Costs;
pub use simulation::caveat as simulation_caveat;

/// The findings that follow the headline. Any others stand further down.
const MAX_LEADING: usize = 5;
/// More sentences than this on one topic are not read.
const MAX_ON_A_TOPIC: usize = 8;
/// A smaller change may be small only because something else sets both figures.
const SLIGHT_PCT: f64 = 3.0;
/// The settings that decide how DMA is translated.
const MODE: [&str; 3] = [column::IOMMU, column::KERNEL, column::DPDK_DRIVER];
/// The counts that are zero without translation, so that no change in percent says anything of them.
pub(crate) const IOMMU_COUNTS: [&str; 3] =
    [column::MISSES_PER_MIB, column::MISSES_PER_PAGE, column::MEM_READS_PER_PAGE];
/// The names that the bundled experiments give to the unchanged kernel, and to the one that maps hugepages.
const STOCK_KERNEL: &str = "stock";
const HUGEPAGE_KERNEL: &str = "hpa";

pub struct Answer {
    pub headline: Finding,
    /// The findings that matter most, the first first.
    pub leading: Vec<Finding>,
    pub further: Vec<Topic>,
}

#[derive(Clone, Serialize)]
pub struct Finding {
    /// The column that it is about.
    pub metric: String,
    pub text: String,
    #[serde(skip)]
    pub example: Option<Example>,
}

/// Where a chart would show a finding.
#[derive(Clone)]
pub struct Example {
    /// The index of the point in the sweep.
    pub point: usize,
    /// The metrics to look for it under, the best first.
    pub metrics: Vec<String>,
}

pub struct Topic {
    pub heading: &'static str,
    pub findings: Vec<Finding>,
}

/// A point with its index in the sweep.
type Indexed<'a> = (usize, &'a Point);

impl Finding {
    /// Returns a finding that no chart shows.
    fn plain(metric: &str, text: impl Into<String>) -> Self {
        Self { metric: metric.to_owned(), text: text.into(), example: None }
    }

    /// Returns a finding that the metric's chart shows at this point.
    fn at(metric: &str, text: String, point: usize) -> Self {
        Self {
            example: Some(Example { point, metrics: vec![metric.to_owned()] }),
            ..Self::plain(metric, text)
        }
    }

    /// Has another metric's chart show it, where there is one.
    fn charted_by(mut self, metric: &str) -> Self {
        if let Some(example) = &mut self.example {
            example.metrics.insert(0, metric.to_owned());
        }
        self
    }
}

/// `published` has the points of the paper that the run repeats. They can keep a remedy from being advised.
pub fn answer(summary: &Summary, published: Option<&Summary>) -> Result<Answer> {
    let sweep = &summary.sweep;
    if !sweep.has_results() {
        let mut text = "No trial gave a result, so there is nothing to conclude.".to_owned();
        if let Some((_, reason)) = caveats::missing_runs(sweep).first() {
            text += &format!(" The first reason: {reason}");
        }
        return Ok(Answer {
            headline: Finding::plain(summary.main_metric(), text),
            leading: Vec::new(),
            further: Vec::new(),
        });
    }
    let costs = Costs::of(summary)?;
    let is_emulated = sweep.ok_points().any(|(_, point)| point.source == Some(Source::Emulated));
    let advice = if is_emulated { advice::for_an_emulator() } else { advice::of(summary, published)? };
    let remedies = chain!(&costs.chosen, [&costs.modes]).flat_map(remedies::findings).collect_vec();
    let walls = walls::findings(summary);
    let mut headline = headline::of(&costs, is_emulated);

    let mut by_metric = costs.of_each_metric(&headline.text).into_iter();
    let leading = chain!(
        gaps::finding(summary),
        cost::baseline_caveats(summary),
        walls::highest_rate(summary),
        by_metric.next(),
        costs.side_effect(),
        remedies.first().cloned(),
        by_metric,
        advice.recommended.first().cloned(),
    );
    let mut leading = leading.collect_vec();
    let overflow = leading.split_off(leading.len().min(MAX_LEADING));

    let topics = [
        (if is_emulated { "The cost to the emulator" } else { "The cost" }, costs.of_each_arm()),
        ("What this kernel already does", remedies),
        ("The wall", walls),
        ("The bottleneck", limits::bottlenecks(sweep)),
        ("The best setting", if is_emulated { Vec::new() } else { best::findings(summary) }),
        ("Advice", advice.recommended),
        ("What this run cannot tell", advice.open_questions),
        ("Also", overflow),
    ];
    let mut said = leading.iter().map(|finding| finding.text.clone()).collect_vec();
    let mut further = Vec::new();
    for (heading, mut findings) in topics {
        findings.retain(|finding| !said.contains(&finding.text));
        if findings.len() > MAX_ON_A_TOPIC + 1 {
            let more = findings.split_off(MAX_ON_A_TOPIC);
            findings.push(Finding::plain(
                &more[0].metric,
                format!("{} more are in the tables below.", more.len()),
            ));
        }
        said.extend(findings.iter().map(|finding| finding.text.clone()));
        if !findings.is_empty() {
            further.push(Topic { heading, findings });
        }
    }
    simulation::qualify_headline(&mut headline, summary);
    for finding in chain!(&mut leading, further.iter_mut().flat_map(|topic| &mut topic.findings)) {
        gaps::qualify_finding(finding, sweep);
        simulation::qualify_finding(finding, sweep);
    }
    Ok(Answer { headline, leading, further })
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
        groups.entry(name_of(point, &names)).or_default().push((index, point));
    }
    groups
}

/// Returns the named settings of a point as they read after `with`, such as `strict mode on kernel=fands`.
fn name_of(point: &Point, names: &[&String]) -> String {
    let (mode, others): (Vec<&String>, Vec<&String>) = names.iter().partition(|name| **name == column::IOMMU);
    let mode = mode.first().and_then(|name| Some(words::setting(name, &point.setting(name)?.to_string())));
    let joint = if others.iter().all(|name| MODE.contains(&name.as_str())) { " on " } else { " at " };
    chain!(mode, [point.describe(others)]).filter(|part| !part.is_empty()).join(joint)
}

/// Returns `With strict mode, the clause`, or `The clause` if there are no settings.
fn sentence(settings: &str, clause: &str) -> String {
    if settings.is_empty() { words::capitalised(clause) } else { format!("With {settings}, {clause}") }
}
