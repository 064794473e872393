//! Sets the points of two inputs side by side.

mod gate;
mod unlike;

use std::collections::HashSet;

use iommu_lab_model::{Difference, Estimate, Verdict};
use iommu_lab_types::{Settings, Source, column, describe};
use itertools::Itertools;
use serde::Serialize;

use crate::summary::unmet_value;
use crate::words::{self, figure, signed};
use crate::{DisplayTable, Origin, Point, ReportError, Summary};
pub use gate::Gate;

const COMPARED: [&str; 7] = [
    column::THROUGHPUT_GBPS,
    column::MISSES_PER_MIB,
    column::MEM_READS_PER_PAGE,
    column::REQUESTS_PER_S,
    column::PACKETS_PER_S,
    column::LATENCY_PERCENTILES[0].1,
    column::LATENCY_PERCENTILES[2].1,
];

#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub origin: &'a Origin,
    pub summary: &'a Summary,
}

/// The answer of `iommu-lab compare`. Its field names are the JSON keys.
#[derive(Debug, Serialize)]
pub struct Comparison {
    pub a_source: String,
    pub b_source: String,
    pub matched_on: Vec<String>,
    pub differences: Vec<Change>,
    pub walls: Vec<WallChange>,
    pub constants: Vec<Unlike>,
    pub facts: Vec<Unlike>,
    pub only_in_a: Vec<String>,
    pub only_in_b: Vec<String>,
    /// Points with a throughput in A and none in B.
    pub lost_in_b: Vec<String>,
    pub b_is_unfinished: bool,
    pub warnings: Vec<String>,
    #[serde(skip)]
    b_is_search: bool,
    #[serde(skip)]
    subjects: Vec<gate::Subject>,
}

#[derive(Debug, Serialize)]
pub struct Change {
    pub point: String,
    pub settings: Settings,
    pub metric: &'static str,
    pub a: f64,
    pub b: f64,
    #[serde(flatten)]
    pub difference: Difference,
}

#[derive(Debug, Serialize)]
pub struct WallChange {
    #[serde(flatten)]
    text: Unlike,
    /// The highest rate that was delivered and the next, where both searches have ended.
    #[serde(rename = "brackets_gbps")]
    brackets: Option<[[Option<f64>; 2]; 2]>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Unlike {
    pub name: String,
    pub a: String,
    pub b: String,
}

/// The settings that either summary sweeps and both know.
pub(crate) fn shared_factors(summaries: &[&Summary]) -> Vec<String> {
    let knows =
        |summary: &Summary, name: &String| summary.points.iter().any(|point| point.cells.contains_key(name));
    let swept = summaries.iter().flat_map(|summary| &summary.varying).unique();
    swept.filter(|name| summaries.iter().all(|summary| knows(summary, name))).cloned().collect()
}

impl Comparison {
    /// Of the points that meet every filter whose setting they have.
    pub fn of(a: Side<'_>, b: Side<'_>, filters: &[(String, String)]) -> Result<Self, ReportError> {
        let matched_on = shared_factors(&[a.summary, b.summary]);
        let [of_a, of_b] = [a, b].map(|side| side.chosen(filters));
        check_filters(filters, a.summary, b.summary, &[&of_a[..], &of_b].concat())?;
        let pairs = pairs(&matched_on, [(a.summary, &of_a), (b.summary, &of_b)])?;
        let (only_in_a, only_in_b) = (alone(&matched_on, &of_a, &of_b), alone(&matched_on, &of_b, &of_a));
        let walls = unlike::walls(a.summary, b.summary, &of_a);
        // A search chooses its own rates, so there the wall answers for the rates that B has not tried.
        let b_is_search = b.summary.is_search();
        let has_delivered = |wall: &&WallChange| matches!(wall.brackets, Some([[Some(_), _], _]));
        let walled: HashSet<_> = walls.iter().filter(has_delivered).map(|wall| &wall.text.name).collect();
        let line =
            |point: &Point| point.describe(matched_on.iter().filter(|name| *name != column::RATE_GBPS));
        let unmatched =
            only_in_a.iter().copied().filter(|point| !(b_is_search && walled.contains(&line(point))));
        let has_throughput = |point: &Point| point.metrics.contains_key(column::THROUGHPUT_GBPS);
        let lost = pairs.iter().filter(|(_, a, b)| has_throughput(a) && !has_throughput(b));
        let mut comparison = Self {
            a_source: of_a.iter().map(|point| words::source(point.source)).unique().join(", "),
            b_source: of_b.iter().map(|point| words::source(point.source)).unique().join(", "),
            differences: differences(&pairs, a.summary, b.summary),
            constants: unlike::constants(&pairs, a.summary, b.summary, &matched_on),
            facts: unlike::facts(a.origin, b.origin),
            only_in_a: only_in_a.iter().map(|point| a.summary.label(point)).collect(),
            only_in_b: only_in_b.iter().map(|point| b.summary.label(point)).collect(),
            lost_in_b: lost.map(|(settings, ..)| name_of(settings, &pairs)).collect(),
            b_is_unfinished: b.summary.aims.is_unfinished,
            warnings: Vec::new(),
            b_is_search,
            subjects: gate::subjects(a.summary, b.summary, &pairs, &unmatched.collect_vec()),
            walls,
            matched_on,
        };
        if comparison.differences.is_empty() && comparison.lost_in_b.is_empty() {
            let problem = "the points that match have no figure in common; compare runs of one experiment that have results";
            return Err(ReportError::Input(problem.into()));
        }
        comparison.warnings = comparison.cautions(&pairs, a.summary, b.summary);
        Ok(comparison)
    }

    /// A table for each metric.
    pub fn tables(&self) -> Vec<(String, DisplayTable)> {
        let row = |change: &Change| {
            let Difference { change_pct, interval_pct, verdict } = change.difference;
            let interval =
                interval_pct.map(|[low, high]| format!("{} to {}", signed(low.max(-100.0)), signed(high)));
            let figures =
                [figure(change.a), figure(change.b), signed(change_pct), interval.unwrap_or_default()];
            [change.point.clone()].into_iter().chain(figures).chain([verdict.to_string()]).collect()
        };
        let table = |metric: &str| {
            let rows =
                self.differences.iter().filter(|change| change.metric == metric).map(row).collect_vec();
            let header = ["point", "A", "B", "change %", "95% interval", "B is"].map(Into::into).into();
            (!rows.is_empty()).then(|| (words::label(metric), DisplayTable { header, rows }))
        };
        let walls = self.walls.iter().map(|wall| wall.text.clone()).collect_vec();
        let unlike = [
            ("The wall", &walls),
            ("Constants that differ", &self.constants),
            ("Testbed facts that differ", &self.facts),
        ];
        let unlike = unlike.into_iter().filter(|(_, rows)| !rows.is_empty()).map(|(title, rows)| {
            let rows = rows.iter().map(|row| vec![row.name.clone(), row.a.clone(), row.b.clone()]).collect();
            (title.to_owned(), DisplayTable { header: ["name", "A", "B"].map(Into::into).into(), rows })
        });
        COMPARED.into_iter().filter_map(table).chain(unlike).collect()
    }

    fn cautions(&self, pairs: &[Pair<'_>], a: &Summary, b: &Summary) -> Vec<String> {
        let points = || pairs.iter().flat_map(|(_, a, b)| [a, b]);
        let from = |source| points().any(|point| point.source == Some(source));
        let lacks_interval =
            self.differences.iter().any(|change| change.difference.verdict == Verdict::TooFewRuns);
        let has_m = |point: &Point| point.metrics.contains_key(column::MEM_READS_PER_PAGE);
        let notes = [
            (self.a_source != self.b_source, format!("A is {} and B is {}, so they do not come from one machine", self.a_source, self.b_source)),
            (from(Source::Published), "published figures are taken as they stand: the intervals leave out their spread".into()),
            (from(Source::Emulated), "emulated throughput measures the emulator, not hardware".into()),
            (points().any(|point| point.is_flagged(column::FOREIGN_LOAD)), "some points ran beside foreign load, which can cause a change or hide one".into()),
            (lacks_interval, "some points have one run, too few to tell a change from noise".into()),
            (points().any(|point| point.sampled_boots() == 1), "some points come from one boot, so a difference between boots can pass for a change; `boots = 5` rules that out".into()),
            (pairs.iter().any(|(_, x, y)| has_m(x) && has_m(y) && !count_m_alike([(a, x), (b, y)])), "M is left out, since the two do not count it alike, or do not say per how many bytes".into()),
            (!self.only_in_a.is_empty(), format!("only in A: {}", words::some_of(&self.only_in_a, 5))),
            (!self.only_in_b.is_empty(), format!("only in B: {}", words::some_of(&self.only_in_b, 5))),
            (!self.lost_in_b.is_empty(), format!("no result in B: {}", words::some_of(&self.lost_in_b, 5))),
        ];
        notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
    }
}

impl<'a> Side<'a> {
    fn chosen(self, filters: &[(String, String)]) -> Vec<&'a Point> {
        let applies = |(key, _): &&(String, String)| {
            self.summary.points.iter().any(|point| point.setting(key).is_some())
        };
        let filters = filters.iter().filter(applies).collect_vec();
        self.summary
            .points
            .iter()
            .filter(|point| filters.iter().all(|(key, wanted)| point.meets(key, wanted)))
            .collect()
    }
}

/// Refuses a value that chooses no point, since the answer would seem to cover it.
fn check_filters(
    filters: &[(String, String)],
    a: &Summary,
    b: &Summary,
    chosen: &[&Point],
) -> Result<(), ReportError> {
    for (key, wanted) in filters {
        let knowing = if a.settings.contains(key) { a } else { b };
        knowing.check_setting("--where", key, Some(wanted), a.points.iter().chain(&b.points))?;
    }
    for (key, wanted) in filters {
        if let Some(value) = unmet_value(key, wanted, chosen.iter().copied()) {
            return Err(ReportError::Input(format!(
                "--where {key}={wanted}: no point that meets the other --where has the value {value}"
            )));
        }
    }
    Ok(())
}

/// The points of `own` that have no partner among `other`.
fn alone<'a>(matched_on: &[String], own: &[&'a Point], other: &[&Point]) -> Vec<&'a Point> {
    let known: HashSet<_> = other.iter().map(|point| point.describe(matched_on)).collect();
    own.iter().copied().filter(|point| !known.contains(&point.describe(matched_on))).collect()
}

/// What tells the pair from the others, its point in A and its point in B.
type Pair<'a> = (Settings, &'a Point, &'a Point);

fn name_of(settings: &Settings, among: &[Pair<'_>]) -> String {
    match among {
        _ if !settings.is_empty() => describe(settings),
        [_] => "the one point".into(),
        _ => words::NO_SETTINGS.into(),
    }
}

fn pairs<'a>(
    matched_on: &[String],
    sides: [(&Summary, &[&'a Point]); 2],
) -> Result<Vec<Pair<'a>>, ReportError> {
    let [(a, of_a), (b, of_b)] = sides;
    let [in_a, in_b] =
        [of_a, of_b].map(|points| points.iter().into_group_map_by(|point| point.describe(matched_on)));
    let swept = a.varying.iter().chain(&b.varying).unique().collect_vec();
    let mut pairs = Vec::new();
    for point in of_a {
        let key = point.describe(matched_on);
        let partners = in_b.get(&key).map_or(&[][..], Vec::as_slice);
        if partners.len() > 1 && in_a[&key].len() > 1 {
            let unshared = swept.iter().filter(|name| !matched_on.contains(name)).join(", ");
            let cure = if unshared.is_empty() {
                "remove the rows that repeat".into()
            } else {
                format!("choose with --where among {unshared}")
            };
            return Err(ReportError::Input(format!(
                "A and B each have several points{}; {cure}",
                words::at(&key)
            )));
        }
        for partner in partners {
            let value = |name: &&String| {
                Some(((*name).clone(), point.cells.get(*name).or(partner.cells.get(*name))?.clone()))
            };
            pairs.push((swept.iter().filter_map(value).collect(), *point, **partner));
        }
    }
    if pairs.is_empty() || (matched_on.is_empty() && !swept.is_empty()) {
        let [of_a, of_b] = sides.map(|(summary, points)| {
            words::some_of(&points.iter().map(|point| summary.label(point)).collect_vec(), 3)
        });
        return Err(ReportError::Input(format!(
            "no point of A matches one of B on the swept factors ({}); run both with the same values, or rename a CSV's column with --column\n  A has {of_a}\n  B has {of_b}",
            swept.iter().join(", ")
        )));
    }
    Ok(pairs)
}

fn count_m_alike(sides: [(&Summary, &Point); 2]) -> bool {
    let [a, b] = sides.map(|(summary, point)| summary.page_bytes(point));
    a.is_some() && a == b && sides.iter().filter_map(|(_, point)| point.text(column::M_SOURCE)).all_equal()
}

fn differences(pairs: &[Pair<'_>], of_a: &Summary, of_b: &Summary) -> Vec<Change> {
    let mut changes = Vec::new();
    for (metric, (settings, a, b)) in COMPARED.into_iter().cartesian_product(pairs) {
        let is_published = |point: &Point| point.source == Some(Source::Published);
        // Against a paper the run's own spread still says something; between two papers nothing does.
        let estimate = |point: &Point, other: &Point| {
            let own = point.estimate(metric)?;
            Some(if is_published(point) && !is_published(other) { Estimate::fixed(own.value) } else { own })
        };
        let is_comparable = metric != column::MEM_READS_PER_PAGE || count_m_alike([(of_a, a), (of_b, b)]);
        let Some((a, b)) = estimate(a, b).zip(estimate(b, a)).filter(|_| is_comparable) else { continue };
        changes.extend(b.change_from(a).map(|change| (settings, metric, a.value, b.value, change)));
    }
    // Half of the 5% goes to throughput, and half to the other metrics together.
    let noisy = changes.iter().filter(|(.., change)| change.error.is_some_and(|error| error.size > 0.0));
    let counts = noisy.counts_by(|(_, metric, ..)| *metric == column::THROUGHPUT_GBPS);
    let judged = changes.into_iter().map(|(settings, metric, a, b, change)| {
        let count = counts.get(&(metric == column::THROUGHPUT_GBPS)).map_or(1, |count| count * counts.len());
        Change {
            point: name_of(settings, pairs),
            settings: settings.clone(),
            metric,
            a,
            b,
            difference: Difference::among(change, count),
        }
    });
    judged.collect()
}
