//! The kinds of error that callers act on. They travel inside `anyhow::Error`.

use std::process::ExitCode;

use iommu_lab_analysis::AnalysisError;
use iommu_lab_counters::CaptureError;

use crate::base::diagnostic::ConfigError;

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    /// An argument or a file is at fault.
    #[error("{0}")]
    BadInput(String),
    /// This testbed cannot give a point's settings. The run goes on.
    #[error("{0}")]
    Unsupported(String),
    /// The connection broke or went silent. A new one may work.
    #[error("{0}")]
    Disconnected(String),
    /// The way to the host is broken, at a name server or a jump host. That says nothing of the host.
    #[error("{0}")]
    NoRoute(String),
    /// The host is up and gives us no root shell, as it may early in a boot.
    #[error("{0}")]
    LoginRefused(String),
    /// A trial went wrong in a way that seldom lasts and says nothing of its figures, so it is tried again.
    #[error("{0}")]
    Transient(String),
    /// Going on would be unsafe or useless, so the run ends.
    #[error("{0}")]
    Fatal(String),
    #[error("interrupted")]
    Interrupted,
    /// What is left before `--until` is needed for restoring.
    #[error("out of time")]
    OutOfTime,
}

impl RunError {
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref()
    }
}

pub fn is_disconnection(error: &anyhow::Error) -> bool {
    matches!(
        RunError::of(error),
        Some(RunError::Disconnected(_) | RunError::NoRoute(_) | RunError::LoginRefused(_))
    )
}

pub fn bad_input(message: impl Into<String>) -> anyhow::Error {
    RunError::BadInput(message.into()).into()
}

pub fn unsupported(reason: impl Into<String>) -> anyhow::Error {
    RunError::Unsupported(reason.into()).into()
}

pub fn fatal(message: impl Into<String>) -> anyhow::Error {
    RunError::Fatal(message.into()).into()
}

/// The results of two hosts' work. Of two errors, the one that reaches further is kept.
pub fn both<A, B>((first, second): (anyhow::Result<A>, anyhow::Result<B>)) -> anyhow::Result<(A, B)> {
    let reach = |error: &anyhow::Error| match RunError::of(error) {
        Some(RunError::Interrupted | RunError::OutOfTime | RunError::Fatal(_) | RunError::BadInput(_)) => 3,
        Some(RunError::Disconnected(_) | RunError::NoRoute(_) | RunError::LoginRefused(_)) => 2,
        Some(RunError::Transient(_)) | None => 1,
        Some(RunError::Unsupported(_)) => 0,
    };
    match (first, second) {
        (Ok(first), Ok(second)) => Ok((first, second)),
        (Err(first), Err(second)) if reach(&second) > reach(&first) => Err(second),
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

/// The first error decides the exit status, and none goes unsaid.
pub fn first_of(outcomes: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    let first = errors.next();
    errors.for_each(|error| crate::base::ui::error(&error));
    first.map_or(Ok(()), Err)
}

/// 1 for a failure, 2 for bad arguments or input, 130 for an interrupt.
pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    let is_bad_file = error.is::<ConfigError>()
        || error.is::<CaptureError>()
        || matches!(error.downcast_ref(), Some(AnalysisError::Input(_)));
    ExitCode::from(match RunError::of(error) {
        Some(RunError::Interrupted) => 130,
        Some(RunError::BadInput(_)) => 2,
        _ if is_bad_file => 2,
        _ => 1,
    })
}
