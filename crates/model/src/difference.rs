//! Decides which of many changes are more than noise.

use serde::Serialize;

use crate::{Estimate, Interval};

/// Runs that happen to agree exactly must not make a smaller change look certain.
pub const RESOLUTION_PCT: f64 = 0.5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
pub enum Verdict {
    #[strum(to_string = "lower")]
    Lower,
    #[strum(to_string = "higher")]
    Higher,
    #[strum(to_string = "no clear change")]
    NoClearChange,
    #[strum(to_string = "too few runs")]
    TooFewRuns,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Difference {
    pub change_pct: f64,
    pub interval_pct: Option<Interval>,
    pub verdict: Verdict,
}

impl Difference {
    /// Judges a change in percent as one of `count`, so that noise alone gives any of them a verdict of
    /// `Lower` or `Higher` at most 5 times in 100 (Bonferroni's bound).
    pub fn among(change: Estimate, count: usize) -> Self {
        let interval_pct = change.interval_among(count);
        let verdict = match interval_pct {
            None => Verdict::TooFewRuns,
            Some(_) if change.value.abs() < RESOLUTION_PCT => Verdict::NoClearChange,
            Some([_, high]) if high < 0.0 => Verdict::Lower,
            Some([low, _]) if low > 0.0 => Verdict::Higher,
            Some(_) => Verdict::NoClearChange,
        };
        Self { change_pct: change.value, interval_pct, verdict }
    }
}
