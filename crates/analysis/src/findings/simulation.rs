//! What a simulated figure is worth. Its interval only shows how seeds differ, which is far less than its error.

use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::cost::WORK;
use super::{Finding, IOMMU_COUNTS};
use crate::summary::Sweep;
use crate::words::{capitalised, count, listed, noun};
use crate::{Point, Summary};

const INTERVAL: &str = "95% interval";
const OF_SEEDS: &str = "seeds alone give";
/// A sentence names no more of the extrapolated settings than this.
const MAX_NAMED: usize = 4;

fn simulated(sweep: &Sweep) -> Vec<&Point> {
    sweep
        .ok_points()
        .map(|(_, point)| point)
        .filter(|point| point.source == Some(Source::Simulated))
        .collect()
}

/// Adds the error on all points to a headline, which can tell of the asked metric and of another.
pub(super) fn qualify_headline(headline: &mut Finding, summary: &Summary) {
    let points = simulated(&summary.sweep);
    if !points.is_empty() {
        let text = headline.text.replace(INTERVAL, OF_SEEDS).trim_end_matches('.').to_owned();
        let metrics = chain!(
            [summary.main_metric(), &headline.metric],
            text.contains("CPU").then_some(column::CPU_PCT)
        );
        let errors = metrics.filter_map(|metric| error(&points, metric)).unique().collect_vec();
        let beyond = extrapolation(&points).map(|clause| clause + ", where the error may be far larger");
        headline.text = text + ".";
        add_caveats(headline, chain!(errors, beyond));
    }
}

/// Returns what a table of these metrics must say beside it, or `None` if none of the points is simulated.
pub fn caveat<'a>(points: impl Iterator<Item = &'a Point>, metrics: &[&str]) -> Option<String> {
    let points = points.filter(|point| point.source == Some(Source::Simulated)).collect_vec();
    let is_shown = |metric: &&&str| points.iter().any(|point| point.has_metric(metric));
    let errors = metrics.iter().filter(is_shown).filter_map(|metric| error(&points, metric)).unique();
    let seeds = "simulated intervals show only how seeds differ".to_owned();
    (!points.is_empty()).then(|| chain!([seeds], errors, extrapolation(&points)).join("; "))
}

/// Whether the point is simulated, and nothing has checked the speed of such points.
pub(super) fn has_unchecked_speed(point: &Point) -> bool {
    point.text(column::SIM_ERROR_THROUGHPUT).is_some_and(|cell| worst_pct(cell).is_none())
}

/// Reads a cell that is `median 3.1%, worst 11.1%`, or `not checked`.
fn worst_pct(cell: &str) -> Option<f64> {
    cell.rsplit(' ').next()?.trim_end_matches('%').parse().ok()
}

/// Adds the error on the finding's own point, or on all where it has none.
pub(super) fn qualify_finding(finding: &mut Finding, sweep: &Sweep) {
    let own = finding.example.as_ref().and_then(|example| sweep.points.get(example.point));
    let points = match own {
        Some(point) => (point.source == Some(Source::Simulated)).then_some(point).into_iter().collect(),
        None if finding.text.contains(INTERVAL) => simulated(sweep),
        None => return,
    };
    if !points.is_empty() {
        finding.text = finding.text.replace(INTERVAL, OF_SEEDS);
        add_caveats(finding, chain!(error(&points, &finding.metric), extrapolation(&points)));
    }
}

/// Appends the clauses as one sentence, if there are any.
fn add_caveats(finding: &mut Finding, mut clauses: impl Iterator<Item = String>) {
    let sentence = clauses.join("; ");
    if !sentence.is_empty() {
        finding.text += &format!(" {}.", capitalised(&sentence));
    }
}

/// Returns the largest error that the points state. Rows of the simulator's first revision state none.
fn error(points: &[&Point], metric: &str) -> Option<String> {
    let is_of_work =
        WORK.contains(&metric) || [column::THROUGHPUT_DROP_PCT, column::WALL_GBPS].contains(&metric);
    let (detail, what) = match metric {
        _ if is_of_work => (column::SIM_ERROR_THROUGHPUT, "throughput"),
        _ if IOMMU_COUNTS.contains(&metric) => (column::SIM_ERROR_MISSES, "misses or M"),
        _ if metric.starts_with("cpu_") => return Some("the simulator's CPU figures are not checked".into()),
        _ => return Some(format!("the simulator is not checked on {}", noun(metric))),
    };
    let size = |cell: &&str| worst_pct(cell).unwrap_or(f64::INFINITY);
    let cell =
        points.iter().filter_map(|point| point.text(detail)).max_by(|a, b| size(a).total_cmp(&size(b)))?;
    let is_extrapolated = points.iter().any(|point| point.has_setting(column::EXTRAPOLATION));
    Some(match worst_pct(cell) {
        None => format!("the simulator's error in {what} on such points is not known"),
        Some(_) if is_extrapolated => {
            format!("the simulator's error in {what} on the nearest checked points is {cell}")
        }
        Some(_) => format!("the simulator's error in {what} on such points is {cell}"),
    })
}

fn extrapolation(points: &[&Point]) -> Option<String> {
    let cells = points.iter().filter_map(|point| point.text(column::EXTRAPOLATION)).collect_vec();
    let settings = cells.iter().flat_map(|cell| cell.split("; ")).unique().collect_vec();
    // A setting is named with its value, unless it has several.
    let name = |setting: &&str| {
        let (key, _) = setting.split_once('=')?;
        let is_alone = settings.iter().filter(|other| other.split('=').next() == Some(key)).count() == 1;
        Some(if is_alone { setting.trim_end_matches(" (not modelled)") } else { key }.to_owned())
    };
    let mut names = settings.iter().filter_map(name).unique().collect_vec();
    if names.len() > MAX_NAMED {
        let more = names.split_off(MAX_NAMED - 1);
        names.push(format!("{} more", more.len()));
    }
    let subject = match cells.len() {
        0 => return None,
        all if all == points.len() => "this is".into(),
        some => format!("at {some} of {} it is", count(points.len(), "point")),
    };
    Some(format!("{subject} an extrapolation in {}", listed(&names)))
}
