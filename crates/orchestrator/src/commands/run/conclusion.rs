//! The end of a run: its tables, its summary, and what kind of failure it was, if any.

use anyhow::Result;
use iommu_lab_types::Status;
use itertools::Itertools;

use crate::base::error::{RunError, is_bad_input, is_disconnection};
use crate::base::ui;
use crate::commands::overview;
use crate::run::events::{FailureKind, Format, Outcome, TrialCounts};
use crate::run::folder::{RunFolder, Tables};

const MAX_REASONS: usize = 5;

/// A failure whose kind follows from where it arose, and not from its cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

/// `of_the_step` is the kind of a failure whose cause says no more than where it arose.
pub(super) fn kind_of(error: &anyhow::Error, of_the_step: Option<FailureKind>) -> FailureKind {
    if let Some(Failure { kind, .. }) = error.downcast_ref() {
        return *kind;
    }
    match RunError::of(error) {
        Some(RunError::Busy(_)) => FailureKind::Busy,
        Some(RunError::DidNotBoot(_) | RunError::LostInBoot(_)) => FailureKind::BootFailed,
        Some(RunError::Unsupported(_)) => FailureKind::Unsupported,
        Some(RunError::Interrupted) => FailureKind::Interrupted,
        _ if is_bad_input(error) => FailureKind::BadInput,
        _ if is_disconnection(error) => FailureKind::Unreachable,
        _ => of_the_step.unwrap_or(FailureKind::Other),
    }
}

/// Writes the tables, prints the summary and its headline, and fails if the run has failed trials or no results.
pub(super) fn conclude(
    folder: &RunFolder,
    baseline: Option<&(String, String)>,
    format: Format,
    outcome: &mut Outcome,
) -> Result<()> {
    outcome.folder = Some(folder.path.display().to_string());
    let mut tables = folder.tables()?;
    folder.write_tables(&tables.dataset, &tables.summary)?;
    let count = |wanted: Status| tables.not_ok.values().filter(|(status, _)| *status == wanted).count();
    outcome.trials = TrialCounts {
        ok: tables.trial_count - tables.not_ok.len(),
        failed: count(Status::Failed),
        unsupported: count(Status::Unsupported),
    };
    outcome.complete = !tables.dataset.context.is_unfinished;
    if outcome.restored == Some(true) {
        folder.mark_concluded();
    }
    if tables.trial_count == 0 {
        return Ok(());
    }
    if let Some((key, value)) = baseline
        && let Err(error) = tables.summary.set_baseline(key, value)
    {
        ui::warn(error);
    }
    match format {
        Format::Text => overview::print(folder, &tables.summary)?,
        Format::JsonLines => {
            overview::print_caveats(folder, &tables.summary);
            outcome.headline = overview::headline(&tables.summary)?;
        }
    }
    Ok(check_statuses(&tables, outcome)?)
}

fn check_statuses(
    Tables { trial_count, not_ok, has_failed_boot, .. }: &Tables,
    outcome: &Outcome,
) -> Result<(), Failure> {
    let reasons = |wanted: Status| {
        let with_status = not_ok.values().filter(|(status, _)| *status == wanted);
        with_status.filter_map(|(_, reason)| reason.as_ref()).unique().take(MAX_REASONS).join("\n  ")
    };
    let TrialCounts { failed, unsupported, .. } = outcome.trials;
    if failed > 0 {
        return Err(Failure {
            kind: if *has_failed_boot { FailureKind::BootFailed } else { FailureKind::TrialFailed },
            message: format!(
                "{failed} of {trial_count} trials failed; --retry-failed runs them again\n  {}",
                reasons(Status::Failed)
            ),
        });
    }
    if unsupported == *trial_count && outcome.complete {
        return Err(Failure {
            kind: FailureKind::Unsupported,
            message: format!(
                "this testbed supports no point of the experiment; --unset drops a factor, and --retry-failed tries again\n  {}",
                reasons(Status::Unsupported)
            ),
        });
    }
    if unsupported > 0 {
        ui::note("once the cause of an unsupported point is fixed, --retry-failed adds it to the run");
    }
    Ok(())
}
