//! Rows of results, their summary by point, and the HTML report.

mod candidates;
mod chart;
mod dataset;
mod figures;
pub mod fit_text;
mod html;
mod input;
mod panels;
mod summary;
mod table;

pub use dataset::{Dataset, Origin};
pub use html::{Section, render};
pub use input::read_csv;
pub use summary::{Point, Summary};
pub use table::DisplayTable;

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
