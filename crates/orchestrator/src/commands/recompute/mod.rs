//! `iommu-lab recompute`.

mod changes;
mod trial;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use indexmap::IndexMap;
use iommu_lab_analysis::words;
use iommu_lab_types::{Source, Status, TrialRecord};
use itertools::Itertools;
use rayon::prelude::*;

use self::changes::ChangedTrial;
use self::trial::Outcome;
use crate::base::error::bad_input;
use crate::base::{text_file, ui};
use crate::cli::RecomputeArgs;
use crate::run::folder::{Claim, Manifest, RESULTS, RunFolder, Tables, TrialUpdate};

/// The most trials that one warning names.
const MAX_NAMED_TRIALS: usize = 5;
/// What other commands derive from the trials and leave in the run's folder, each with its command.
const DERIVED_OUTPUTS: [(&str, &str); 2] = [("report.html", "report"), ("fit.json", "fit-model")];

/// What became of a run's trials.
#[derive(Default)]
struct Tally {
    is_of_first_release: bool,
    recomputed: usize,
    without_samples: usize,
    set_aside: usize,
    /// The trials that keep some or all of their figures unchecked.
    incomplete: usize,
    changed: Vec<ChangedTrial>,
    /// The ids of the trials that each warning is about.
    warnings: IndexMap<String, Vec<String>>,
}

/// What became of `trials.csv` and `summary.csv`.
#[derive(PartialEq)]
enum TableChange {
    None,
    Written,
    /// No trial changed, so this folder was made for the earlier tables alone.
    WrittenAndKeptIn(PathBuf),
}

pub fn run(args: &RecomputeArgs) -> Result<()> {
    let path = find_run(args.run.as_deref().unwrap_or(Path::new(RESULTS)))?;
    let _claim = Claim::of_existing(&path)?;
    let folder = RunFolder::open(&path)?;
    let batches = folder.manifest.all_batches();
    if batches.iter().all(|batch| batch.source == Source::Simulated) {
        refresh_tables(&folder, &folder.tables()?, None)?;
        return ui::result(
            "nothing was recomputed: simulated trials have no raw files that their figures follow from, and stay as they are; `run --fresh` simulates them anew",
        );
    }

    let mut trials = folder.trials()?;
    trials.retain(|trial| trial.source != Source::Simulated);
    let was_complete = folder.is_complete()?;
    let outcomes: Vec<Outcome> = trials.par_iter().map(|record| trial::recompute(&folder, record)).collect();
    let mut tally =
        Tally { is_of_first_release: batches.iter().any(Manifest::is_of_first_release), ..Tally::default() };
    let mut updates = Vec::new();
    for (record, outcome) in trials.iter().zip(outcomes) {
        updates.extend(tally.add(record, outcome));
    }

    // The changes are shown first, so that a folder which cannot be written still tells them.
    let mut kept = None;
    if !updates.is_empty() {
        ui::result(changes::describe(&tally.changed))?;
        kept = Some(folder.revise(&updates, &changes::to_csv(&tally.changed)?)?);
    }
    let tables = folder.tables()?;
    let table_change = refresh_tables(&folder, &tables, kept.as_deref())?;

    ui::result(tally.summary(kept.as_deref(), &table_change))?;
    tally.warn();
    if tables.dataset.context.is_unfinished {
        let now = if was_complete { "now " } else { "" };
        let cure = if folder.manifest.is_of_first_release() {
            "start it anew with `run --fresh`, so that no point mixes trials of two releases"
        } else {
            "the command that began it resumes it"
        };
        ui::warn(format_args!("{} is {now}unfinished; {cure}", path.display()));
    }
    if kept.is_some() || table_change != TableChange::None {
        warn_of_stale_outputs(&path);
    }
    if tally.incomplete > 0 {
        bail!("{} of {} trials keep figures that could not be derived again", tally.incomplete, trials.len());
    }
    Ok(())
}

/// Writes the tables that are out of date. The earlier ones may hold the user's edits, so they are kept,
/// unless they are in the folder `kept` already.
fn refresh_tables(folder: &RunFolder, tables: &Tables, kept: Option<&Path>) -> Result<TableChange> {
    let stale = folder.stale_tables(tables)?;
    let change = if stale.is_empty() {
        TableChange::None
    } else if kept.is_none() && stale.iter().any(|(name, _)| folder.path.join(name).exists()) {
        TableChange::WrittenAndKeptIn(folder.revise(&[], &changes::to_csv(&[])?)?)
    } else {
        TableChange::Written
    };
    for (name, content) in stale {
        text_file::replace(&folder.path.join(name), content)?;
    }
    Ok(change)
}

/// Returns the run at `path`, or the newest one below it.
fn find_run(path: &Path) -> Result<PathBuf> {
    let within = if path.ends_with("run.json") { &path.with_file_name(".") } else { path };
    if within.exists() && !within.is_dir() {
        return Err(bad_input(format!(
            "{} is a file, and figures follow from the raw files in a run's folder; name that folder",
            path.display()
        )));
    }
    let newest = RunFolder::newest_with_a_result(within)?.ok_or_else(|| {
        bad_input(format!(
            "there is no run under {}; name a folder that `iommu-lab run` wrote",
            within.display()
        ))
    })?;
    Ok(newest)
}

fn warn_of_stale_outputs(run: &Path) {
    for (name, command) in DERIVED_OUTPUTS {
        let file = run.join(name);
        if file.exists() {
            ui::warn(format_args!(
                "{} may be out of date; `iommu-lab {command}` writes it anew",
                file.display()
            ));
        }
    }
}

impl Tally {
    /// Counts a trial's outcome, and returns its update if anything changed.
    fn add(&mut self, old: &TrialRecord, outcome: Outcome) -> Option<TrialUpdate> {
        let mut warn = |text: String| self.warnings.entry(text).or_default().push(old.id.clone());
        let recomputed = match outcome {
            Outcome::Recomputed(recomputed) => *recomputed,
            Outcome::NoSamples => {
                self.without_samples += 1;
                return None;
            }
            Outcome::SetAside => {
                self.set_aside += 1;
                return None;
            }
            Outcome::Unreadable(cause) => {
                warn(format!("not recomputed, since {cause}"));
                self.incomplete += 1;
                return None;
            }
        };
        for check in &recomputed.skipped_checks {
            warn(format!("the raw files of that release do not show {check}"));
        }
        if !recomputed.kept_columns.is_empty() {
            let columns = recomputed.kept_columns.join(", ");
            warn(format!(
                "{columns} stay as recorded, since the raw files do not show which CPUs the workload had"
            ));
            self.incomplete += 1;
        }
        if old.status == Status::Ok && recomputed.update.record.status != Status::Ok {
            let cure = if self.is_of_first_release {
                "`run --fresh` repeats the experiment"
            } else {
                "`run --retry-failed` repeats such trials"
            };
            warn(format!("no longer `ok` by today's checks; {cure}"));
        }
        self.recomputed += 1;
        if recomputed.changes.is_empty() {
            return None;
        }
        self.changed.push(ChangedTrial::new(old, recomputed.changes));
        Some(recomputed.update)
    }

    fn summary(&self, kept: Option<&Path>, tables: &TableChange) -> String {
        let mut lines = vec![match kept {
            Some(kept) => format!(
                "recomputed {}, of which {} changed; the earlier records and a list of all changes are in {}",
                words::count(self.recomputed, "trial"),
                self.changed.len(),
                kept.display()
            ),
            None => format!("recomputed {}, and nothing changed", words::count(self.recomputed, "trial")),
        }];
        if self.without_samples > 0 {
            let count = words::count(self.without_samples, "trial");
            lines.push(format!(
                "left {count} alone that had failed or were unsupported, without a full set of samples"
            ));
        }
        if self.set_aside > 0 {
            lines.push(format!(
                "left {} alone whose status was changed by hand",
                words::count(self.set_aside, "trial")
            ));
        }
        match tables {
            TableChange::None => {}
            TableChange::Written => lines.push("brought trials.csv and summary.csv up to date".into()),
            TableChange::WrittenAndKeptIn(folder) => lines.push(format!(
                "brought trials.csv and summary.csv up to date; the earlier ones are in {}",
                folder.display()
            )),
        }
        lines.join("\n")
    }

    fn warn(&self) {
        for (text, ids) in &self.warnings {
            let more = if ids.len() > MAX_NAMED_TRIALS { ", ..." } else { "" };
            let named = ids.iter().take(MAX_NAMED_TRIALS).join(", ");
            ui::warn(format_args!("{} ({named}{more}): {text}", words::count(ids.len(), "trial")));
        }
    }
}
