//! Fits a machine to measured points. docs/simulator.md gives the method.

mod misfit;
mod parameters;
mod search;

use iommu_lab_types::{Metrics, Settings, column};

use crate::machine::{CheckedPoints, ErrorPct, Machine};
use crate::scenario::Scenario;
use misfit::Misfit;
use search::Search;

/// With fewer points, none could be left out.
pub const MIN_POINTS: usize = 3;
/// One point in so many is left out of the first fit.
const ONE_LEFT_OUT_IN: usize = 4;
/// More points than this slow a fit, and add little to it. The rest count as left out.
const MAX_FITTED: usize = 24;
/// Nor are more than this left out points simulated.
const MAX_LEFT_OUT: usize = 200;

/// If a point that was left out is further off than this, in percent, the second fit searches as widely as the first.
const FAR_OFF_PCT: f64 = 10.0;

/// One point of the user's data.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    pub settings: Settings,
    pub figures: Metrics,
}

#[derive(Debug)]
pub struct Fit {
    pub machine: Machine,
    /// The keys that the data moved from the base's values.
    pub adjusted: Vec<&'static str>,
    /// The keys that bear on these points, and that the data cannot tell from the base's values.
    pub undecided: Vec<&'static str>,
    pub left_out: usize,
    /// The error in throughput on the points that it was fitted to.
    pub own_error: Option<ErrorPct>,
    /// The span of all points, with the errors on those that were left out.
    pub checked: CheckedPoints,
}

/// Returns how badly a machine fits some points as it is, or `None` if it cannot run them all.
pub fn misfit(machine: &Machine, points: &[Observation]) -> Option<f64> {
    let sample: Vec<_> = points.iter().step_by(points.len().div_ceil(MAX_FITTED).max(1)).collect();
    Some(Misfit::of(machine, &sample)?.total())
}

/// Fits `base` to the points, apart from the keys in `known`. Returns `None` if it cannot run them all.
pub fn fit(base: &Machine, known: &[&str], points: &[Observation]) -> Option<Fit> {
    let mut shuffled: Vec<&Observation> = points.iter().collect();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    // Untranslated points are easy, and would flatter the error, so translated ones are left out first.
    let translates =
        |point: &Observation| Scenario::of(base, &point.settings).is_ok_and(|it| it.mode.translates());
    let translated = shuffled.iter().filter(|point| translates(point)).count();
    let wanted = points.len().div_ceil(ONE_LEFT_OUT_IN).min(if translated > 0 {
        translated.div_ceil(3)
    } else {
        usize::MAX
    });
    let mut left_out = Vec::new();
    let mut fitted = Vec::new();
    for point in shuffled {
        let is_wanted = left_out.len() < wanted && (translated == 0 || translates(point));
        if is_wanted || fitted.len() == MAX_FITTED { &mut left_out } else { &mut fitted }.push(point);
    }
    left_out.truncate(MAX_LEFT_OUT);

    let first = Search::new(base, known, base.clone(), &fitted)?.widely().finish();
    let [throughput_error, misses_error] = errors(&first.machine, &left_out)?;

    // Once the error is known, the points that were left out may have their say too.
    fitted.extend(left_out.iter().take(wanted.min(MAX_FITTED / ONE_LEFT_OUT_IN)));
    let search = Search::new(base, known, first.machine, &fitted)?;
    let is_far_off = throughput_error.is_some_and(|error| error.worst > FAR_OFF_PCT);
    let last = if is_far_off { search.widely() } else { search }.finish();
    let scenarios: Vec<_> = points
        .iter()
        .map(|point| Scenario::of(&last.machine, &point.settings).ok())
        .collect::<Option<_>>()?;
    let settings: Vec<_> = scenarios.iter().map(Scenario::settings_as_checked).collect();
    let span = CheckedPoints::spanning(&settings.iter().collect::<Vec<_>>());
    Some(Fit {
        own_error: errors(&last.machine, &fitted)?[0],
        machine: last.machine,
        adjusted: last.adjusted,
        undecided: last.undecided,
        left_out: left_out.len(),
        checked: CheckedPoints { throughput_error, misses_error, ..span },
    })
}

/// Returns a machine's errors on some points: in throughput, and in misses and M.
fn errors(machine: &Machine, points: &[&Observation]) -> Option<[Option<ErrorPct>; 2]> {
    let outcomes = misfit::figures_in_full(machine, points)?;
    let error_in = |metric_of: fn(&Observation) -> &'static str| {
        ErrorPct::of(points.iter().zip(&outcomes).filter_map(|(point, simulated)| {
            let given = point.figures.get(metric_of(point)).filter(|figure| **figure > 0.0)?;
            Some(100.0 * (simulated.get(metric_of(point))? / given - 1.0))
        }))
    };
    let of_counts = [error_in(|_| column::MISSES_PER_MIB), error_in(|_| column::MEM_READS_PER_PAGE)];
    Some([error_in(misfit::work_metric), of_counts.into_iter().flatten().reduce(ErrorPct::or_larger)])
}
