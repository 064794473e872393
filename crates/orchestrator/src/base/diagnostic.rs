//! Mistakes in what users type, each with its cause and its cure.

use iommu_lab_types::did_you_mean;
use miette::{NamedSource, SourceSpan};

/// What is wrong with a value, and what to write instead.
#[derive(Debug, Clone)]
pub struct Diagnostic {
    pub problem: String,
    pub cure: String,
}

impl Diagnostic {
    pub fn new(problem: impl Into<String>, cure: impl Into<String>) -> Self {
        Self { problem: problem.into(), cure: cure.into() }
    }

    /// Describes a name that is not among `known`, and suggests the nearest one.
    pub fn unknown(what: &str, typed: &str, known: &[impl AsRef<str>]) -> Self {
        let known = known.iter().map(AsRef::as_ref).collect::<Vec<_>>();
        let all = || {
            format!(
                "expected one of {}",
                known.iter().filter(|name| !name.contains('.')).copied().collect::<Vec<_>>().join(", ")
            )
        };
        let cure = did_you_mean(typed, &known).map_or_else(all, |name| format!("did you mean `{name}`?"));
        Self::new(format!("unknown {what} `{typed}`"), cure)
    }
}

/// A mistake in a file, which is shown with its line.
#[derive(Debug, thiserror::Error, miette::Diagnostic)]
#[error("{message}")]
pub struct ConfigError {
    pub message: String,
    #[help]
    pub cure: Option<String>,
    #[source_code]
    pub file: NamedSource<String>,
    #[label]
    pub place: Option<SourceSpan>,
}
