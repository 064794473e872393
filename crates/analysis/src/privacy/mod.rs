//! Takes out of a report what its reader should not learn: secrets always, and names and addresses on request.

mod anonymise;
mod secrets;

pub use anonymise::Anonymiser;
pub use secrets::{Redactor, parameters_that_matter};
