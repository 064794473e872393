//! The random draws of a bootstrap.

use std::sync::LazyLock;

use itertools::Itertools;

/// The seed is fixed, so that the same data always gives the same interval.
pub(crate) const SEED: u64 = 0x10aa_0000;
/// A bootstrap makes about this many random draws at most, so a point with many runs gets fewer resamples.
const DRAWS_ALLOWED: usize = 5_000_000;
const FEWEST_RESAMPLES: usize = 100;
const MOST_RESAMPLES: usize = 1000;
/// With more units than this, few resamples are alike.
const FEW_UNITS: usize = 7;

/// The resamples of each small number of units. They are the same for every point, and a run can have many thousands.
static OF_FEW_UNITS: LazyLock<Vec<Resamples>> =
    LazyLock::new(|| (0..=FEW_UNITS).map(Resamples::of).collect());

/// Five units have only 126 different resamples, so most of a thousand repeat an earlier one.
struct Resamples {
    /// How often each unit was drawn, for each different resample.
    different: Vec<Vec<u32>>,
    /// The indices of those, in the order in which they were drawn.
    order: Vec<usize>,
}

impl Resamples {
    fn of(units: usize) -> Self {
        let all = each_drawn(units, MOST_RESAMPLES, |counts| Some(counts.to_vec()));
        let different = all.iter().cloned().sorted().dedup().collect_vec();
        let order = all.iter().map(|counts| different.partition_point(|other| other < counts)).collect();
        Self { different, order }
    }
}

/// Returns a figure for each resample that has one. `figure` is told how often each unit was drawn.
pub(crate) fn bootstrap(units: usize, runs: usize, figure: impl Fn(&[u32]) -> Option<f64>) -> Vec<f64> {
    let Some(Resamples { different, order }) = OF_FEW_UNITS.get(units) else {
        return each_drawn(units, resamples(runs), figure);
    };
    let figures = different.iter().map(|counts| figure(counts)).collect_vec();
    order.iter().take(resamples(runs)).filter_map(|index| figures[*index]).collect()
}

fn each_drawn<T>(units: usize, resamples: usize, outcome: impl Fn(&[u32]) -> Option<T>) -> Vec<T> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let mut counts = vec![0; units];
    let resample = |_| {
        draw(&mut random, &mut counts);
        outcome(&counts)
    };
    (0..resamples).filter_map(resample).collect()
}

/// Draws as many units as there are, with replacement, and counts how often each was drawn.
pub(crate) fn draw(random: &mut fastrand::Rng, counts: &mut [u32]) {
    counts.fill(0);
    for _ in 0..counts.len() {
        counts[random.usize(..counts.len())] += 1;
    }
}

pub(crate) fn resamples(draws_in_each: usize) -> usize {
    (DRAWS_ALLOWED / draws_in_each.max(1)).clamp(FEWEST_RESAMPLES, MOST_RESAMPLES)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_resamples_are_those_that_would_be_drawn_afresh() {
        let as_digits = |counts: &[u32]| {
            (counts[0] > 0)
                .then(|| counts.iter().fold(0.0, |number, count| number * 10.0 + f64::from(*count)))
        };
        for (units, runs) in (1..=FEW_UNITS + 1).cartesian_product([10, 20_000]) {
            assert_eq!(bootstrap(units, runs, as_digits), each_drawn(units, resamples(runs), as_digits));
        }
    }
}
