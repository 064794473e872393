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
    /// Another run has a host or the run's folder.
    #[error("{0}")]
    Busy(String),
    /// The kernel of a boot did not come up, and the host is back in another. That fails the boot's trials.
    #[error("{0}")]
    DidNotBoot(String),
    /// The host went down for a boot and stays silent, so the run ends.
    #[error("{0}")]
    LostInBoot(String),
    /// The command has given its answer, and that is all there is to say. It ends with this status.
    #[error("the check did not pass")]
    Answered(u8),
    #[error("interrupted")]
    Interrupted,
    /// What is left before `--until` is needed for restoring.
    #[error("out of time")]
    OutOfTime,
}

/// Marks a failed login in which SSH worked and sudo gave no root shell.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct SudoRefusal(pub RunError);

/// How much of a run an error costs, from the least to the most.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Severity {
    Unsupported,
    FailsTheTrial,
    LosesTheConnection,
    EndsTheRun,
}

impl RunError {
    /// Returns the kind of `error`, or `None` for an ordinary failure.
    pub fn of(error: &anyhow::Error) -> Option<&Self> {
        error.downcast_ref().or_else(|| error.downcast_ref::<SudoRefusal>().map(|refusal| &refusal.0))
    }
}

impl Severity {
    fn of(error: &anyhow::Error) -> Self {
        use RunError::*;
        match RunError::of(error) {
            Some(Unsupported(_)) => Self::Unsupported,
            Some(Transient(_) | DidNotBoot(_)) | None => Self::FailsTheTrial,
            Some(Disconnected(_) | NoRoute(_) | LoginRefused(_)) => Self::LosesTheConnection,
            Some(
                Interrupted | OutOfTime | Fatal(_) | BadInput(_) | Busy(_) | LostInBoot(_) | Answered(_),
            ) => Self::EndsTheRun,
        }
    }
}

/// Whether a new connection may cure `error`.
pub fn is_disconnection(error: &anyhow::Error) -> bool {
    Severity::of(error) == Severity::LosesTheConnection
}

/// Whether no further trial may be tried after `error`.
pub fn ends_the_run(error: &anyhow::Error) -> bool {
    Severity::of(error) == Severity::EndsTheRun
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

/// Joins the results of two hosts' work. Of two errors, the more severe one is kept.
pub fn both<A, B>((first, second): (anyhow::Result<A>, anyhow::Result<B>)) -> anyhow::Result<(A, B)> {
    match (first, second) {
        (Ok(first), Ok(second)) => Ok((first, second)),
        (Err(first), Err(second)) if Severity::of(&second) > Severity::of(&first) => Err(second),
        (Err(error), _) | (_, Err(error)) => Err(error),
    }
}

/// Returns the first error, which decides the exit status, and prints the others.
pub fn first_of(outcomes: impl IntoIterator<Item = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut errors = outcomes.into_iter().filter_map(Result::err);
    let first = errors.next();
    errors.for_each(|error| crate::base::ui::error(&error));
    first.map_or(Ok(()), Err)
}

/// Whether an argument or a file is at fault.
pub fn is_bad_input(error: &anyhow::Error) -> bool {
    error.is::<ConfigError>()
        || error.is::<CaptureError>()
        || matches!(error.downcast_ref(), Some(AnalysisError::Input(_)))
        || matches!(RunError::of(error), Some(RunError::BadInput(_)))
}

/// Returns 1 for a failure, 2 for bad arguments or input, and 130 for an interrupt.
pub fn exit_code(error: &anyhow::Error) -> ExitCode {
    ExitCode::from(match RunError::of(error) {
        Some(RunError::Interrupted) => 130,
        Some(RunError::Answered(status)) => *status,
        _ if is_bad_input(error) => 2,
        _ => 1,
    })
}
