//! Rows of results, their summary by point, comparisons, and the HTML report.

mod anonymise;
mod chart;
mod compare;
mod context;
mod dataset;
mod figures;
mod findings;
pub mod fit_text;
mod html;
mod input;
mod models;
mod secrets;
mod summary;
mod table;
mod traces;
mod words;

pub use anonymise::Anonymiser;
pub use compare::{Comparison, Gate, Side};
pub use context::{Aims, Setup};
pub use dataset::{Dataset, Origin};
pub use html::{Section, render};
pub use input::{read_csv, read_csv_as, refuse_long_csv};
pub use models::{Model, Selection};
pub use secrets::Redactor;
pub use summary::{Point, Summary};
pub use table::DisplayTable;
pub use traces::Traces;

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    /// The user's file or argument is at fault.
    #[error("{0}")]
    Input(String),
    #[error("cannot build the table: {0}")]
    Table(#[from] polars::error::PolarsError),
    #[error("cannot draw a chart: {0}")]
    Chart(String),
}
