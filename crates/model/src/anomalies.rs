//! Finds what in a point's runs deserves a second look. No run is dropped for it.

use itertools::Itertools;

use crate::{Repeats, median};

/// A run, or the end of a trial, must be this far off to matter.
const NOTABLE_PCT: f64 = 5.0;
/// Runs disagree if their range is wider than this.
const DISAGREEING_PCT: f64 = 10.0;
/// This many median absolute deviations are five standard deviations of a normal distribution.
const OUTLYING_MADS: f64 = 7.4;
const LEAST_RUNS: usize = 4;
const LEAST_SAMPLES: usize = 6;
/// A run has many trials, so each drift is judged as one of this many tests.
const DRIFT_TESTS: usize = 5;

/// Returns the index of each run that lies far from the others, with its distance from the median in percent.
pub fn outliers(values: &[f64]) -> Vec<(usize, f64)> {
    if values.len() < LEAST_RUNS {
        return Vec::new();
    }
    let Some(middle) = positive_median(values) else { return Vec::new() };
    let distances_pct = values.iter().map(|value| 100.0 * (value / middle - 1.0)).collect_vec();
    let usual_pct = median(distances_pct.iter().map(|pct| pct.abs())).unwrap_or_default();
    let limit_pct = NOTABLE_PCT.max(usual_pct * OUTLYING_MADS);
    distances_pct.into_iter().enumerate().filter(|(_, pct)| pct.abs() > limit_pct).collect()
}

/// Returns the range of the runs in percent of their median, if it is wide even without the outliers.
pub fn disagreement(values: &[f64]) -> Option<f64> {
    let outliers = outliers(values);
    let is_usual = |index: &usize| outliers.binary_search_by_key(index, |(index, _)| *index).is_err();
    let (low, high) = (0..values.len()).filter(is_usual).map(|index| values[index]).minmax().into_option()?;
    let range_pct = 100.0 * (high - low) / positive_median(values)?;
    (range_pct > DISAGREEING_PCT).then_some(range_pct)
}

/// Returns the change from the first third of a series to its last, in percent, if it is more than noise.
pub fn drift(series: &[f64]) -> Option<f64> {
    if series.len() < LEAST_SAMPLES {
        return None;
    }
    let third = series.len() / 3;
    let first = Repeats::of_one_boot(series[..third].iter().copied());
    let last = Repeats::of_one_boot(series[series.len() - third..].iter().copied());
    if (last.median()? / first.median()? - 1.0).abs() * 100.0 <= NOTABLE_PCT {
        return None;
    }
    let change = last.estimate()?.change_from(first.estimate()?)?;
    let [low, high] = change.interval_among(DRIFT_TESTS)?;
    let excludes_zero = low * high > 0.0;
    excludes_zero.then_some(change.value)
}

fn positive_median(values: &[f64]) -> Option<f64> {
    median(values.iter().copied()).filter(|median| *median > 1e-9)
}
