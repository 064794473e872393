//! Draws summaries, fits and findings as charts, and puts them on an HTML page or into files for a paper. It derives
//! no figure itself.

mod chart;
pub mod export;
mod figures;
mod html;

use iommu_lab_analysis::{AnalysisError, Origin, Summary};

pub use html::render;
pub use html::trend::render as render_trend;

/// One run or CSV.
pub struct Section {
    pub origin: Origin,
    pub summary: Summary,
    /// The points of the paper that the run's experiment repeats.
    pub published: Option<Summary>,
    /// The cost that each mode is judged against, if the user has named one.
    pub budget_pct: Option<f64>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Analysis(#[from] AnalysisError),
    #[error("cannot draw a chart: {0}")]
    Chart(String),
    #[error("cannot write a Parquet file: {0}")]
    Parquet(#[from] parquet::errors::ParquetError),
}

type Result<T, E = ReportError> = std::result::Result<T, E>;
