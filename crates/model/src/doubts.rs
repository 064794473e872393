//! What in a point's runs deserves a second look. Nothing is dropped for it.

use itertools::Itertools;

use crate::Repeats;

/// A run, or the end of a trial, must be this far off to matter.
const NOTABLE_PCT: f64 = 5.0;
const DISAGREEING_PCT: f64 = 10.0;
/// Five standard deviations of a normal distribution, in median absolute deviations.
const OUTLYING_MADS: f64 = 7.4;
const LEAST_RUNS: usize = 4;
const LEAST_STEPS: usize = 6;
/// A run has many trials, so each is judged as one of this many.
const DRIFT_TESTS: usize = 5;

/// The place of each run that lies far from the others, and how far from the median, in percent.
pub fn outliers(values: &[f64]) -> Vec<(usize, f64)> {
    let Some(middle) = positive_median(values).filter(|_| values.len() >= LEAST_RUNS) else {
        return Vec::new();
    };
    let off = values.iter().map(|value| 100.0 * (value / middle - 1.0)).collect_vec();
    let usual = Repeats::of_one_boot(off.iter().map(|pct| pct.abs())).median().unwrap_or_default();
    off.into_iter()
        .enumerate()
        .filter(|(_, pct)| pct.abs() > NOTABLE_PCT.max(usual * OUTLYING_MADS))
        .collect()
}

/// The range of the runs in percent of their median, if it is wide even without the outliers.
pub fn disagreement(values: &[f64]) -> Option<f64> {
    let outliers = outliers(values);
    let is_usual = |place: &usize| outliers.binary_search_by_key(place, |(place, _)| *place).is_err();
    let (low, high) = (0..values.len()).filter(is_usual).map(|place| values[place]).minmax().into_option()?;
    Some(100.0 * (high - low) / positive_median(values)?).filter(|pct| *pct > DISAGREEING_PCT)
}

/// The change from the first third of a series to its last, in percent, if it is more than noise.
pub fn drift(series: &[f64]) -> Option<f64> {
    let third = Some(series.len() / 3).filter(|_| series.len() >= LEAST_STEPS)?;
    let [first, last] = [&series[..third], &series[series.len() - third..]]
        .map(|part| Repeats::of_one_boot(part.iter().copied()));
    if (last.median()? / first.median()? - 1.0).abs() * 100.0 <= NOTABLE_PCT {
        return None;
    }
    let change = last.estimate()?.change_from(first.estimate()?)?;
    change.interval_among(DRIFT_TESTS).filter(|[low, high]| low * high > 0.0).map(|_| change.value)
}

fn positive_median(values: &[f64]) -> Option<f64> {
    Repeats::of_one_boot(values.iter().copied()).median().filter(|median| *median > 1e-9)
}
