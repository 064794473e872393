//! Minimises the sum of (predicted / measured - 1)^2 with l0, lm >= 0.
//!
//! Write the time per page as ((1 - share) + share · M / mean M) / gain. For a given `share` in
//! [0, 1] the errors are linear in `gain`, so its best value has a closed form. That leaves a search
//! along one bounded line, which needs no starting guess and cannot leave the constraints.

use iommu_lab_types::Nanos;

use crate::estimate::{ALPHA, t_quantile};
use crate::{Ceiling, Sample};

const GRID: usize = 200;
const REFINEMENTS: usize = 6;
const GOLDEN_STEPS: usize = 28;

pub(crate) struct Problem<'a> {
    samples: &'a [Sample],
    page_bytes: f64,
    mean_m: f64,
}

/// The best fit for one `share`.
struct ShareFit {
    share: f64,
    gain: f64,
    squared_error: f64,
    /// The squared error grows by this times the square of a step in `gain`.
    curvature: f64,
}

impl<'a> Problem<'a> {
    pub fn new(samples: &'a [Sample], page_bytes: f64) -> Self {
        let mean_m = samples.iter().map(|sample| sample.m).sum::<f64>() / samples.len() as f64;
        Self { samples, page_bytes, mean_m }
    }

    pub fn solve(&self) -> Ceiling {
        let best = self.best();
        self.ceiling(best.share, best.gain)
    }

    /// Returns the best constant throughput, which shows how much of the fit is owed to M.
    pub fn constant(&self) -> Ceiling {
        self.ceiling(0.0, self.fit_at(0.0).gain)
    }

    /// Solves by golden-section search, which assumes a single minimum. That is enough for a resample.
    pub fn solve_quickly(&self) -> Ceiling {
        let step = (5f64.sqrt() - 1.0) / 2.0;
        let mut far = 0.0;
        let mut near = 1.0;
        let mut best = self.fit_at(step);
        for _ in 0..GOLDEN_STEPS {
            let next = self.fit_at(near + (far - near) * step);
            if next.squared_error < best.squared_error {
                (near, best) = (best.share, next);
            } else {
                (far, near) = (near, next.share);
            }
        }
        self.ceiling(best.share, best.gain)
    }

    /// Returns the edge of the 95% profile-likelihood region: the constants whose error an F test can just not
    /// tell from the least. It keeps its width with few points and at a bound.
    pub fn region(&self) -> Vec<Ceiling> {
        let freedom = self.samples.len() as f64 - 2.0;
        let t = t_quantile(ALPHA, freedom);
        let best = self.best();
        let allowed = best.squared_error * (1.0 + t * t / freedom);
        // Bisection finds the share at which the error reaches what is allowed.
        let edge = |mut outside: f64| {
            let mut inside = best.share;
            if self.fit_at(outside).squared_error <= allowed {
                return outside;
            }
            for _ in 0..50 {
                let middle = (inside + outside) / 2.0;
                if self.fit_at(middle).squared_error <= allowed {
                    inside = middle;
                } else {
                    outside = middle;
                }
            }
            inside
        };
        let extremes = self.fits_between(edge(0.0), edge(1.0)).flat_map(|fit| {
            let step = ((allowed - fit.squared_error).max(0.0) / fit.curvature).sqrt();
            [(fit.gain - step).max(0.0), fit.gain + step].map(|gain| self.ceiling(fit.share, gain))
        });
        extremes.collect()
    }

    /// Searches a grid of shares, and then ever finer grids around the best one.
    fn best(&self) -> ShareFit {
        let mut best = self.fit_at(0.5);
        let mut radius = 0.5;
        for _ in 0..REFINEMENTS {
            let nearby = self.fits_between((best.share - radius).max(0.0), (best.share + radius).min(1.0));
            best = nearby
                .fold(best, |best, next| if next.squared_error < best.squared_error { next } else { best });
            radius *= 4.0 / GRID as f64;
        }
        best
    }

    fn fits_between(&self, from: f64, to: f64) -> impl Iterator<Item = ShareFit> {
        let share =
            move |step| if step == GRID { to } else { from + (to - from) * step as f64 / GRID as f64 };
        (0..=GRID).map(move |step| self.fit_at(share(step))).filter(|fit| fit.squared_error.is_finite())
    }

    fn fit_at(&self, share: f64) -> ShareFit {
        let unit = self.ceiling(share, 1.0);
        let ratios = || self.samples.iter().map(|sample| unit.predict(sample.m).0 / sample.throughput.0);
        let curvature = ratios().map(|ratio| ratio * ratio).sum::<f64>();
        let gain = ratios().sum::<f64>() / curvature;
        let squared_error = ratios().map(|ratio| (gain * ratio - 1.0).powi(2)).sum();
        ShareFit { share, gain, squared_error, curvature }
    }

    fn ceiling(&self, share: f64, gain: f64) -> Ceiling {
        let lm = if share == 0.0 { 0.0 } else { share / self.mean_m / gain };
        Ceiling { page_bytes: self.page_bytes, l0: Nanos((1.0 - share) / gain), lm: Nanos(lm) }
    }
}
