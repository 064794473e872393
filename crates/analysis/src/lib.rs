//! From runs and CSVs to tables, summaries, fits, comparisons and findings.
//!
//! A [`Dataset`] has a row for each trial, and comes from a run's records or from a CSV. Its [`Summary`] has a
//! [`Point`] for each combination of settings. Everything else is derived from summaries.

mod compare;
mod dataset;
pub mod findings;
pub mod fits;
mod input;
mod output;
mod privacy;
pub mod summary;
mod table;
pub mod trend;
pub mod words;

pub use compare::{Comparison, Gate, GateVerdict, Side, Threshold, pair_kernels, shared_factors};
pub use dataset::{Dataset, DatasetBuilder, Origin, Question, RunContext, Traces};
pub use input::{check_row_limit, is_free_for_a_setting, read_csv, read_csv_as};
pub use output::{CsvWriter, DataColumn, DataTable, DisplayTable};
pub use privacy::{Anonymiser, Redactor, parameters_that_matter};
pub use summary::{Filter, Point, Summary};

#[derive(Debug, thiserror::Error)]
pub enum AnalysisError {
    /// The user's file or argument is at fault.
    #[error("{0}")]
    Input(String),
    #[error("cannot build the table: {0}")]
    Table(#[from] polars_core::error::PolarsError),
    #[error("cannot write the table: {0}")]
    Csv(#[from] csv::Error),
}

type Result<T, E = AnalysisError> = std::result::Result<T, E>;
