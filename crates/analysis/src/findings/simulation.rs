//! What a simulated figure is worth. Its interval only shows how seeds differ, which is far less than its error.

use iommu_lab_types::{Source, column};
use itertools::{Itertools, chain};

use super::cost::WORK;
use super::{Finding, IOMMU_COUNTS};
use crate::Point;
use crate::summary::Sweep;
use crate::words::{capitalised, count, listed};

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

/// Adds the error on all points to a headline, and says so if any is an extrapolation.
pub(super) fn qualify_headline(headline: &mut Finding, sweep: &Sweep) {
    let points = simulated(sweep);
    if !points.is_empty() {
        let text = headline.text.replace(INTERVAL, OF_SEEDS).trim_end_matches('.').to_owned();
        headline.text =
            chain!([text], error(&points, &headline.metric), extrapolation(&points)).join("; ") + ".";
    }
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
        let error = error(&points, &finding.metric).map(|clause| capitalised(&clause) + ".");
        finding.text = chain!([finding.text.replace(INTERVAL, OF_SEEDS)], error).join(" ");
    }
}

/// Returns the largest error that the points state. Rows of the simulator's first revision state none.
fn error(points: &[&Point], metric: &str) -> Option<String> {
    let is_of_work =
        WORK.contains(&metric) || [column::THROUGHPUT_DROP_PCT, column::WALL_GBPS].contains(&metric);
    let (detail, what) = match metric {
        _ if is_of_work => (column::SIM_ERROR_THROUGHPUT, "throughput"),
        _ if IOMMU_COUNTS.contains(&metric) => (column::SIM_ERROR_MISSES, "misses"),
        _ => return Some("the simulator is not checked on this metric".into()),
    };
    // A cell reads `median 3.1%, worst 11.1%`, or `not checked`.
    let worst_pct = |cell: &str| cell.rsplit(' ').next()?.trim_end_matches('%').parse::<f64>().ok();
    let size = |cell: &&str| worst_pct(cell).unwrap_or(f64::INFINITY);
    let cell =
        points.iter().filter_map(|point| point.text(detail)).max_by(|a, b| size(a).total_cmp(&size(b)))?;
    Some(match worst_pct(cell) {
        Some(_) => format!("the simulator's error in {what} on such points is {cell}"),
        None => format!("the simulator's error in {what} on such points is not known"),
    })
}

fn extrapolation(points: &[&Point]) -> Option<String> {
    let cells = points.iter().filter_map(|point| point.text(column::EXTRAPOLATION)).collect_vec();
    let settings = cells.iter().flat_map(|cell| cell.split("; "));
    let mut names =
        settings.filter_map(|setting| Some(setting.split_once('=')?.0.to_owned())).unique().collect_vec();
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
