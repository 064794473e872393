//! `iommu-lab merge`.

use std::path::{self, Path, PathBuf};

use anyhow::Result;
use iommu_lab_analysis::words;
use iommu_lab_types::TrialRecord;
use itertools::Itertools;

use super::overview;
use super::results::runs_in;
use crate::base::error::bad_input;
use crate::base::ui;
use crate::cli::MergeArgs;
use crate::run::folder::{MergeDraft, RunFolder, testbeds};
use crate::run::merge::{Input, Merged, merge};

pub fn run(args: &MergeArgs) -> Result<()> {
    let paths = input_paths(args)?;
    let inputs: Vec<Input> = paths.iter().map(|path| Input::read(RunFolder::open(path)?)).try_collect()?;
    let merged = merge(&inputs, &args.factors)?;
    let mut draft = MergeDraft::claim(&args.out)?;
    let folder = match same_merge(&args.out, &merged) {
        Some(earlier) => earlier,
        None => {
            if RunFolder::exists(&args.out) {
                make_room(&mut draft, args)?;
            }
            draft.write(merged.manifest.clone(), &merged.trials)?
        }
    };
    let tables = folder.tables()?;
    folder.write_tables(&tables.dataset, &tables.summary)?;

    let testbeds = testbeds::names(folder.manifest.all_batches()).into_iter().unique().join(", ");
    let copies = match merged.duplicates {
        0 => String::new(),
        count => format!(
            "; {} left out, so that each trial counts once",
            if count == 1 { "1 copy is".into() } else { format!("{count} copies are") }
        ),
    };
    ui::note(format_args!(
        "merged {} of {}, from {testbeds}{copies}",
        words::count(merged.trials.len(), "trial"),
        words::count(inputs.len(), "run")
    ));
    merged.warnings.iter().for_each(ui::warn);
    if tables.dataset.context.is_unfinished {
        ui::warn(
            "so the merged run is unfinished; merge again with --fresh when the rest is there, or finish it with `run --extend`",
        );
    }
    if !tables.not_ok.is_empty() {
        ui::warn(format_args!("{} of its trials are failed or unsupported", tables.not_ok.len()));
    }
    overview::print(&folder, &tables.summary)
}

/// Returns each run once. A folder of runs stands for all of them, except for the merged run itself.
fn input_paths(args: &MergeArgs) -> Result<Vec<PathBuf>> {
    let out = resolved(&args.out);
    let mut paths = Vec::new();
    for given in &args.runs {
        let runs = runs_in(given)?;
        if runs.iter().any(|run| !run.is_dir()) {
            return Err(bad_input(format!(
                "{} is no run's folder. `merge` copies each trial with its raw files; `iommu-lab report` takes several CSVs",
                given.display()
            )));
        }
        let is_folder_of_runs = !RunFolder::exists(given) && given.is_dir();
        paths.extend(runs.into_iter().filter(|run| !is_folder_of_runs || resolved(run) != out));
    }
    if let Some(input) =
        paths.iter().find(|path| out.starts_with(resolved(path)) || resolved(path).starts_with(&out))
    {
        return Err(bad_input(format!(
            "--out {} overlaps with the run {}, and a merge changes none of its runs; give it another folder",
            args.out.display(),
            input.display()
        )));
    }
    Ok(paths.into_iter().unique_by(|path| resolved(path)).collect())
}

/// Returns a path without its links, whether or not its last parts exist.
fn resolved(path: &Path) -> PathBuf {
    let path = path::absolute(path).unwrap_or_else(|_| path.to_owned());
    let through =
        |ancestor: &Path| Some(ancestor.canonicalize().ok()?.join(path.strip_prefix(ancestor).ok()?));
    path.ancestors().find_map(through).unwrap_or_else(|| path.clone())
}

/// Opens the run in `out` if it is this very merge, as after a kill or in a job that runs again.
fn same_merge(out: &Path, merged: &Merged<'_>) -> Option<RunFolder> {
    let earlier = RunFolder::open(out).ok()?;
    let identity = |trial: &TrialRecord| {
        (trial.id.clone(), trial.started_at.clone(), serde_json::to_string(&trial.metrics).ok())
    };
    let wanted = merged.trials.iter().map(|trial| identity(&trial.new)).sorted();
    let is_same = earlier.manifest.is_only_merged()
        && earlier.manifest.planned_trials == merged.manifest.planned_trials
        && earlier.trials().ok()?.iter().map(identity).sorted().eq(wanted);
    is_same.then_some(earlier)
}

fn make_room(draft: &mut MergeDraft, args: &MergeArgs) -> Result<()> {
    if !args.fresh {
        return Err(bad_input(format!(
            "{} already holds another run; give --out a new folder, or add --fresh, which moves that run aside",
            args.out.display()
        )));
    }
    ui::alert(format_args!("the earlier run is now {}", draft.move_earlier_aside()?.display()));
    Ok(())
}
