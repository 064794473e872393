//! From numbers to answers: intervals, differences, the wall, the bottleneck, and a model for each
//! regime. The main one is the translation ceiling T = p / (l0 + M·lm), after Rubin et al., *Fast &
//! Safe IO Memory Protection* (SOSP 2024).

pub mod anomalies;
mod bottleneck;
mod candidate;
mod ceiling;
mod cpu_load;
mod cycles;
mod difference;
mod estimate;
mod fit;
mod least_squares;
mod limit;
mod predict;
mod resampling;
pub mod trend;
mod uncertainty;
pub mod wall;

pub use bottleneck::Diagnosis;
pub use candidate::{Candidate, Excluded};
pub use ceiling::{Ceiling, Sample};
pub use cpu_load::CpuLoad;
pub use cycles::{CpuFit, CpuPoint, CpuWork, fit_cpu};
pub use difference::{Difference, RESOLUTION_PCT, Verdict};
pub use estimate::{ENOUGH_UNITS, Estimate, Interval, Repeats, SamplingUnit, StandardError, median};
pub use fit::{Fit, FitError, FittedPoint, Method, Request, fit};
pub use limit::{LimitTest, Movement};
pub use predict::{Prediction, Target};
pub use uncertainty::IntervalMethod;
