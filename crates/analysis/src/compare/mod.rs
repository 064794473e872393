//! Sets the points of two inputs, A and B, side by side.

mod changes;
mod differences;
mod gate;
mod kernels;
mod pairs;

use iommu_lab_model::{Difference, Verdict};
use iommu_lab_types::catalogue;
use iommu_lab_types::{Source, column};
use itertools::Itertools;
use serde::Serialize;

use crate::words::{self, figure, signed};
use crate::{AnalysisError, DisplayTable, Filter, Origin, Point, Result, Summary, findings};
use changes::Change;
use differences::{Discrepancy, WallChange};
pub use gate::{Gate, GateVerdict, Threshold};
pub use kernels::pair_kernels;
pub use pairs::shared_factors;
use pairs::{Matching, Pair};

const MAX_POINTS_NAMED: usize = 5;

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
    matched_on: Vec<String>,
    differences: Vec<Change>,
    without_percentage: Vec<Discrepancy>,
    walls: Vec<WallChange>,
    constants: Vec<Discrepancy>,
    facts: Vec<Discrepancy>,
    only_in_a: Vec<String>,
    only_in_b: Vec<String>,
    /// The points with a throughput in A and none in B.
    lost_in_b: Vec<String>,
    b_is_unfinished: bool,
    pub warnings: Vec<String>,
}

impl Comparison {
    /// Compares the points that pass the filters. A side that does not have a filter's setting ignores it.
    pub fn of(a: Side<'_>, b: Side<'_>, filters: &[Filter]) -> Result<Self> {
        Self::of_matching(a, b, &Matching::of(a.summary, b.summary, filters)?, &[])
    }

    /// Also judges B by some thresholds. The summaries must have been made with their metrics as `gated_metrics`.
    pub fn with_gate(
        a: Side<'_>,
        b: Side<'_>,
        filters: &[Filter],
        thresholds: &[Threshold],
    ) -> Result<(Self, Gate)> {
        let matching = Matching::of(a.summary, b.summary, filters)?;
        let gated = thresholds.iter().map(|threshold| threshold.metric.as_str()).collect_vec();
        let comparison = Self::of_matching(a, b, &matching, &gated)?;
        let gate = Gate::of(&matching, &comparison, thresholds);
        Ok((comparison, gate))
    }

    fn of_matching(a: Side<'_>, b: Side<'_>, matching: &Matching<'_>, gated: &[&str]) -> Result<Self> {
        let pairs = &matching.pairs;
        let has_throughput = |point: &Point| point.has_metric(column::THROUGHPUT_GBPS);
        let lost = pairs.iter().filter(|pair| has_throughput(pair.a) && !has_throughput(pair.b));
        let metrics = changes::metrics(matching, gated);
        let mut comparison = Self {
            a_source: matching.a.sources(),
            b_source: matching.b.sources(),
            matched_on: matching.matched_on.clone(),
            differences: changes::of(pairs, &metrics, gated),
            without_percentage: changes::without_percentage(pairs, &metrics),
            constants: differences::constants(matching, [a.origin, b.origin]),
            facts: differences::facts(a.origin, b.origin),
            only_in_a: matching.a.unmatched_labels(),
            only_in_b: matching.b.unmatched_labels(),
            lost_in_b: lost.map(|pair| pair.name.clone()).collect(),
            b_is_unfinished: b.summary.context.is_unfinished,
            warnings: Vec::new(),
            walls: differences::walls(matching),
        };
        if comparison.differences.is_empty()
            && comparison.without_percentage.is_empty()
            && comparison.lost_in_b.is_empty()
        {
            let problem = "the points that match have no figure in common; compare runs of one experiment that have results";
            return Err(AnalysisError::Input(problem.into()));
        }
        comparison.warnings = comparison.find_warnings(pairs);
        comparison.warnings.extend(from_only_some_runs(pairs, &metrics));
        let points = pairs.iter().flat_map(|pair| [pair.a, pair.b]);
        comparison.warnings.extend(findings::simulation_caveat(points, &metrics));
        comparison.warnings.extend(differences::of_thresholds(matching));
        Ok(comparison)
    }

    /// Returns a table for each metric and for each other kind of difference, with its title.
    pub fn tables(&self) -> Vec<(String, DisplayTable)> {
        let mut tables = Vec::new();
        for changes in self.differences.chunk_by(|a, b| a.metric == b.metric) {
            let header = ["point", "A", "B", "change %", "95% interval", "B is"];
            tables.push((
                catalogue::label(&changes[0].metric),
                DisplayTable::new(header, changes.iter().map(row_of).collect()),
            ));
        }
        let others = [
            ("Figures without a change in percent", self.without_percentage.iter().collect_vec()),
            ("The highest rate delivered", self.walls.iter().map(|wall| &wall.text).collect_vec()),
            ("Constants that differ", self.constants.iter().collect()),
            ("Testbed facts that differ", self.facts.iter().collect()),
        ];
        for (title, rows) in others {
            let rows = rows.iter().map(|row| vec![row.name.clone(), row.a.clone(), row.b.clone()]).collect();
            tables.push((title.to_owned(), DisplayTable::new(["name", "A", "B"], rows)));
        }
        tables.retain(|(_, table)| !table.rows.is_empty());
        tables
    }

    /// Names the settings and the facts of the testbed that differ. Labels and seeds are meant to.
    pub(crate) fn what_else_differs(&self) -> Vec<String> {
        let facts =
            self.facts.iter().filter(|fact| !fact.name.starts_with("Run: label") && fact.name != "Run: seed");
        self.constants
            .iter()
            .chain(facts)
            .map(|Discrepancy { name, a, b }| format!("{name}: {a} → {b}"))
            .collect()
    }

    fn sources(&self) -> String {
        format!("the sources differ (A: {}; B: {})", self.a_source, self.b_source)
    }

    fn find_warnings(&self, pairs: &[Pair<'_>]) -> Vec<String> {
        let any_point =
            |has_it: fn(&Point) -> bool| pairs.iter().any(|pair| has_it(pair.a) || has_it(pair.b));
        let has_m = |point: &Point| point.has_metric(column::MEM_READS_PER_PAGE);
        let mut warnings = Vec::new();
        let mut warn = |text: &str| warnings.push(text.to_owned());
        if self.a_source != self.b_source {
            warn(&format!("{}, so they do not come from one machine", self.sources()));
        }
        if any_point(Point::is_published) {
            warn("published figures are taken as they stand: the intervals leave out their spread");
        }
        if any_point(|point| point.source == Some(Source::Emulated)) {
            warn("emulated throughput measures the emulator, not hardware");
        }
        if any_point(|point| point.is_flagged(column::FOREIGN_LOAD)) {
            warn("some points ran beside foreign load, which can cause a change or hide one");
        }
        if pairs.iter().any(|pair| !pair.a.testbeds().sorted().eq(pair.b.testbeds().sorted())) {
            warn(
                "some points ran on other testbeds in B than in A, so a difference between testbeds can pass for a change",
            );
        }
        if self.differences.iter().any(|change| change.difference.verdict == Verdict::TooFewRuns) {
            warn("some points have one run, too few to tell a change from noise");
        }
        if any_point(|point| point.sampled_boots() == 1) {
            warn(
                "some points come from one boot, so a difference between boots can pass for a change; `boots = 5` rules that out",
            );
        }
        if pairs.iter().any(|pair| has_m(pair.a) && has_m(pair.b) && !pair.counts_m_alike()) {
            warn("M is left out, since the two do not count it alike, or do not say per how many bytes");
        }
        let missing = [
            ("only in A", &self.only_in_a),
            ("only in B", &self.only_in_b),
            ("no result in B", &self.lost_in_b),
        ];
        for (kind, points) in missing.into_iter().filter(|(_, points)| !points.is_empty()) {
            warn(&format!("{kind}: {}", words::some_of(points, MAX_POINTS_NAMED)));
        }
        warnings
    }
}

/// Returns a warning that names the figures which some runs of their point lack.
fn from_only_some_runs(pairs: &[Pair<'_>], metrics: &[&str]) -> Option<String> {
    let sides = pairs.iter().flat_map(|pair| [(&pair.name, "A", pair.a), (&pair.name, "B", pair.b)]);
    let figures = sides.cartesian_product(metrics).filter_map(|((name, side, point), metric)| {
        Some(format!("{name}: {side}'s {metric} is from {}", point.only_some_runs(metric)?))
    });
    let figures = figures.collect_vec();
    (!figures.is_empty()).then(|| words::some_of(&figures, MAX_POINTS_NAMED))
}

fn row_of(change: &Change) -> Vec<String> {
    let Difference { change_pct, interval_pct, verdict } = change.difference;
    let interval = interval_pct.map(|[low, high]| format!("{} to {}", signed(low.max(-100.0)), signed(high)));
    vec![
        change.point.clone(),
        figure(change.a),
        figure(change.b),
        signed(change_pct),
        interval.unwrap_or_default(),
        verdict.to_string(),
    ]
}
