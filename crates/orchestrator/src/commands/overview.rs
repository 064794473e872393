//! A run's summary on the terminal, at the end of `run` and of `merge`.

use anyhow::Result;
use iommu_lab_analysis::summary::{caveats, tables};
use iommu_lab_analysis::{Summary, findings};
use iommu_lab_types::Source;
use itertools::{Itertools, chain};

use crate::base::ui::{self, Verbosity};
use crate::run::folder::RunFolder;

const MAX_CAUTIONS: usize = 10;
/// The width of the table where the output goes to no terminal.
const WIDTH_OF_A_LOG: u16 = 100;

/// Prints the tables, what to keep in mind, the folder and the headline.
pub(super) fn print(folder: &RunFolder, summary: &Summary) -> Result<()> {
    let width = ui::width().unwrap_or(WIDTH_OF_A_LOG);
    let shown = chain!([tables::points_within(summary, width.into())], tables::walls(summary));
    ui::result(shown.map(|table| ui::table(&table)).join("\n\n"))?;
    print_caveats(folder, summary);
    let place = format!("results: {}", folder.path.display());
    // With --quiet there are no notes, and the folder is the one thing that the next command needs.
    if ui::verbosity() == Verbosity::Quiet {
        ui::result(place)?
    } else {
        ui::note(place)
    }
    headline(summary)?.map_or(Ok(()), |headline| ui::result(format_args!("\n{headline}")))
}

pub(super) fn headline(summary: &Summary) -> Result<Option<String>> {
    if !summary.sweep.has_results() {
        return Ok(None);
    }
    Ok(Some(findings::answer(summary, None)?.headline.text))
}

/// These go to standard error.
pub(super) fn print_caveats(folder: &RunFolder, summary: &Summary) {
    caveats::interval_notes(&summary.sweep).iter().for_each(ui::note);
    let cautions = caveats::cautions(&summary.sweep);
    cautions.iter().take(MAX_CAUTIONS).for_each(ui::warn);
    if cautions.len() > MAX_CAUTIONS {
        ui::warn(format_args!(
            "{} more points have `cautions` in summary.csv",
            cautions.len() - MAX_CAUTIONS
        ));
    }
    for source in folder.manifest.all_batches().iter().map(|batch| batch.source).unique() {
        match source {
            Source::Emulated => {
                ui::alert("the device under test is software: throughput measures the emulator, not hardware")
            }
            Source::Simulated => ui::alert(
                "these figures are simulated, and nothing was measured; `iommu-lab validate` shows the simulator's error",
            ),
            Source::Measured | Source::Published => {}
        }
    }
}
