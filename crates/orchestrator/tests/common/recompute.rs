//! Checks that a run's figures follow from its raw files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{expect, iommu_lab};

/// Returns a temporary folder that holds a copy of `run_folder` under the name `run`.
pub fn copy_of(run_folder: &Path) -> TempDir {
    let folder = TempDir::new().unwrap();
    expect(0, Command::new("cp").arg("-rT").arg(run_folder).arg(folder.path().join("run")));
    folder
}

/// Returns the folders of a run's trials, without drafts and replaced attempts.
pub fn trial_folders(run_folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(run_folder.join("trials")).unwrap().map(|entry| entry.unwrap().path());
    let mut folders: Vec<_> = entries.filter(|folder| folder.extension().is_none()).collect();
    folders.sort();
    folders
}

pub fn read_record(trial_folder: &Path) -> Value {
    serde_json::from_slice(&fs::read(trial_folder.join("trial.json")).unwrap()).unwrap()
}

pub fn edit_record(trial_folder: &Path, edit: impl FnOnce(&mut Value)) {
    let mut record = read_record(trial_folder);
    edit(&mut record);
    fs::write(trial_folder.join("trial.json"), record.to_string()).unwrap();
}

/// Returns the text of a run's tables and of every file of its trials, by their paths within the run.
pub fn contents(run_folder: &Path) -> BTreeMap<PathBuf, String> {
    let of_trials = trial_folders(run_folder).into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
    let tables = ["trials.csv", "summary.csv"].map(|name| run_folder.join(name));
    let paths = of_trials.map(|entry| entry.unwrap().path()).chain(tables);
    // A killed process can leave the draft of a file.
    let paths = paths.filter(|path| path.exists() && path.extension().is_none_or(|ending| ending != "part"));
    paths
        .map(|path| (path.strip_prefix(run_folder).unwrap().to_owned(), fs::read_to_string(&path).unwrap()))
        .collect()
}

#[track_caller]
pub fn assert_same_contents(found: &Path, expected: &Path) {
    let found = contents(found);
    let expected = contents(expected);
    assert_eq!(found.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    for (path, text) in &found {
        assert_eq!(text, &expected[path], "{}", path.display());
    }
}

/// Applies [`assert_recompute_restores`] to a folder, if it holds a run with a trial that is `ok`.
#[track_caller]
pub fn check_recompute_of_any_results(run_folder: &Path) {
    let has_results = run_folder.join("trials").exists()
        && trial_folders(run_folder).iter().any(|folder| read_record(folder)["status"] == "ok");
    if has_results {
        assert_recompute_restores(run_folder);
    }
}

/// Overwrites every figure of every `ok` trial in a copy of a finished run, and asserts that `recompute`
/// brings back each record, derived file and table byte for byte. The run itself is not touched.
#[track_caller]
pub fn assert_recompute_restores(run_folder: &Path) {
    let copy = copy_of(run_folder);
    let run = copy.path().join("run");
    let mut ok_trials = trial_folders(&run);
    ok_trials.retain(|folder| read_record(folder)["status"] == "ok");
    assert!(!ok_trials.is_empty(), "{} has no trial that is ok", run_folder.display());
    for folder in &ok_trials {
        edit_record(folder, |record| {
            let metrics = record["metrics"].as_object_mut().unwrap();
            metrics.values_mut().for_each(|figure| *figure = json!(figure.as_f64().unwrap() * 2.0 + 1.0));
            metrics.insert("made_up_pct".into(), json!(1.0));
            for detail in ["tool_limited", "foreign_load", "m_source"] {
                record["details"][detail] = json!("overwritten");
            }
            record["warnings"].as_array_mut().unwrap().push(json!("overwritten"));
        });
        for derived in ["series.csv", "reuse.csv"].map(|name| folder.join(name)) {
            if derived.exists() {
                fs::write(derived, "overwritten\n").unwrap();
            }
        }
    }
    fs::write(run.join("trials.csv"), "overwritten\n").unwrap();

    expect(0, &mut iommu_lab(&copy, "recompute run")).says(&format!("of which {} changed", ok_trials.len()));
    assert_same_contents(&run, run_folder);
}
