//! The end of a run: its tables, its summary on the terminal, and its exit status.

use anyhow::{Result, bail};
use iommu_lab_analysis::summary::{caveats, tables};
use iommu_lab_analysis::{Summary, findings};
use iommu_lab_types::{Source, Status};
use itertools::{Itertools, chain};

use crate::base::ui::{self, Verbosity};
use crate::run::folder::{RunFolder, Tables};

const MAX_CAUTIONS: usize = 10;
const MAX_REASONS: usize = 5;
/// The width of the table where the output goes to no terminal.
const WIDTH_OF_A_LOG: u16 = 100;

/// Writes the tables, prints the summary and its headline, and fails if the run has failed trials or no results.
pub(super) fn conclude(
    folder: &RunFolder,
    is_restored: bool,
    baseline: Option<&(String, String)>,
) -> Result<()> {
    let mut tables = folder.tables()?;
    folder.write_tables(&tables.dataset, &tables.summary)?;
    if is_restored {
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
    print_summary(&tables.summary)?;
    match folder.manifest.source {
        Source::Emulated => {
            ui::alert("the device under test is software: throughput measures the emulator, not hardware")
        }
        Source::Simulated => ui::alert(
            "these figures are simulated, and nothing was measured; `iommu-lab validate` shows the simulator's error",
        ),
        Source::Measured | Source::Published => {}
    }
    let place = format!("results: {}", folder.path.display());
    // With --quiet there are no notes, and the folder is the one thing that the next command needs.
    if ui::verbosity() == Verbosity::Quiet {
        ui::result(place)?
    } else {
        ui::note(place)
    }
    if tables.summary.sweep.has_results() {
        ui::result(format_args!("\n{}", findings::answer(&tables.summary, None)?.headline.text))?;
    }
    check_statuses(&tables)
}

fn print_summary(summary: &Summary) -> Result<()> {
    let width = ui::width().unwrap_or(WIDTH_OF_A_LOG);
    let shown = chain!([tables::points_within(summary, width.into())], tables::walls(summary));
    ui::result(shown.map(|table| ui::table(&table)).join("\n\n"))?;
    caveats::interval_notes(&summary.sweep).iter().for_each(ui::note);
    let cautions = caveats::cautions(&summary.sweep);
    cautions.iter().take(MAX_CAUTIONS).for_each(ui::warn);
    if cautions.len() > MAX_CAUTIONS {
        ui::warn(format_args!(
            "{} more points have `cautions` in summary.csv",
            cautions.len() - MAX_CAUTIONS
        ));
    }
    Ok(())
}

fn check_statuses(Tables { dataset, trial_count, not_ok, .. }: &Tables) -> Result<()> {
    let with = |wanted: Status| not_ok.values().filter(move |(status, _)| *status == wanted);
    let reasons = |status| {
        with(status).filter_map(|(_, reason)| reason.as_ref()).unique().take(MAX_REASONS).join("\n  ")
    };
    let failed = with(Status::Failed).count();
    let unsupported = with(Status::Unsupported).count();
    if failed > 0 {
        bail!(
            "{failed} of {trial_count} trials failed; --retry-failed runs them again\n  {}",
            reasons(Status::Failed)
        );
    }
    if unsupported == *trial_count && !dataset.context.is_unfinished {
        bail!(
            "this testbed supports no point of the experiment; --unset drops a factor, and --retry-failed tries again\n  {}",
            reasons(Status::Unsupported)
        );
    }
    if unsupported > 0 {
        ui::note("once the cause of an unsupported point is fixed, --retry-failed adds it to the run");
    }
    Ok(())
}
