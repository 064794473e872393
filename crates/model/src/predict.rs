//! What a fit says of other values of M.

use iommu_lab_types::{Gbps, significant};
use itertools::Itertools;
use serde::Serialize;

use crate::{Ceiling, Fit, Interval};

/// What translation allows at an M.
#[derive(Debug, Clone, Serialize)]
pub struct Prediction {
    pub m: f64,
    /// This is `None` where the constants set no ceiling.
    pub gbps: Option<Gbps>,
    pub interval_gbps: Option<Interval>,
}

/// The most reads with which translation allows a rate.
#[derive(Debug, Clone, Serialize)]
pub struct Target {
    pub gbps: Gbps,
    /// This is `None` where l0 alone is too slow, or M has no effect.
    pub m: Option<f64>,
    pub interval_m: Option<Interval>,
}

impl Fit {
    /// Returns the 95% interval of the curve at an M.
    pub fn band(&self, m: f64) -> Option<Interval> {
        self.uncertainty.as_ref()?.interval(|ceiling| ceiling.predict(m).0)
    }

    /// Adds a prediction of the rate that an M allows.
    pub fn predict(&mut self, m: f64) {
        let gbps = Some(self.ceiling().predict(m)).filter(|gbps| gbps.0.is_finite());
        self.predictions.push(Prediction { m, gbps, interval_gbps: gbps.and(self.band(m)) });
        self.warn_of_extrapolation(m, gbps);
    }

    /// Adds the largest M that allows a rate.
    pub fn add_target(&mut self, gbps: Gbps) {
        let needed = |ceiling: &Ceiling| (8.0 * ceiling.page_bytes / gbps.0 - ceiling.l0.0) / ceiling.lm.0;
        let m = Some(needed(&self.ceiling())).filter(|m| m.is_finite() && *m >= 0.0);
        let interval_m =
            m.and(self.uncertainty.as_ref()).and_then(|uncertainty| uncertainty.interval(needed));
        self.targets.push(Target { gbps, m, interval_m });
        if let Some(m) = m {
            self.warn_of_extrapolation(m, Some(gbps));
        }
    }

    fn warn_of_extrapolation(&mut self, m: f64, gbps: Option<Gbps>) {
        let (low, high) = self.points.iter().map(|point| point.m).minmax().into_option().unwrap_or_default();
        if !(low..=high).contains(&m) {
            let [m, low, high] = [m, low, high].map(|m| significant(m, 3));
            self.warnings.push(format!(
                "M = {m} is outside the fitted points ({low} to {high}), so that answer is an extrapolation"
            ));
        }
        if let Some((gbps, limit)) = gbps.zip(self.other_limit).filter(|(gbps, limit)| gbps > limit) {
            let [gbps, limit] = [gbps, limit].map(|rate| significant(rate.0, 4));
            self.warnings.push(format!(
                "{gbps} Gbps is what translation would allow; the link or the host without translation gave at most {limit}"
            ));
        }
    }
}
