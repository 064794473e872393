//! The translation ceiling T = p / (l0 + M·lm), after Rubin et al., *Fast & Safe IO Memory
//! Protection* (SOSP 2024): which points it applies to, its constants, and how sure they are.

mod ceiling;
mod fit;
mod least_squares;
mod select;

pub use ceiling::{Ceiling, Sample};
pub use fit::{Fit, FitError, FittedPoint, Method, Request, fit};
pub use select::{Candidate, Excluded};
