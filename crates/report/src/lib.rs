//! Draws summaries, fits and findings as charts, and puts them on an HTML page. It derives no figure itself.

mod chart;
mod figures;
mod html;

use iommu_lab_analysis::AnalysisError;

pub use html::{Section, render};

#[derive(Debug, thiserror::Error)]
pub enum ReportError {
    #[error(transparent)]
    Analysis(#[from] AnalysisError),
    #[error("cannot draw a chart: {0}")]
    Chart(String),
}

type Result<T> = std::result::Result<T, ReportError>;
