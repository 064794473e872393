//! A run's folder: `run.json`, one folder per trial, and the tables derived from them.

mod claim;
mod live_table;
mod manifest;
mod merged;
mod revision;
mod tables;
pub mod testbeds;
mod trials;

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source};
use itertools::Itertools;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::base::error::bad_input;
use crate::base::{process, text_file, ui};
use crate::config::Experiment;
pub use claim::Claim;
pub use live_table::LiveTable;
pub use manifest::{Invocation, Manifest, Merge};
pub use merged::{CopiedTrial, MergeDraft};
pub use revision::TrialUpdate;
pub use tables::Tables;

pub const RESULTS: &str = "results";
const MANIFEST: &str = "run.json";
const TRIALS: &str = "trials";
/// This file exists from a run's first trial until its hosts are restored and its tables written. It names the process.
const OPEN_MARK: &str = "unconcluded";

pub struct RunFolder {
    pub path: PathBuf,
    pub manifest: Manifest,
}

impl RunFolder {
    pub fn exists(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    /// Whether `path` is free for a run or holds one, however damaged, and is nothing else of the user's.
    pub fn may_use(path: &Path) -> bool {
        if Self::exists(path) {
            let manifest = read_json::<serde_json::Value>(&path.join(MANIFEST));
            return manifest.ok().is_none_or(|manifest| manifest.get("iommu_lab_version").is_some());
        }
        // A run that is starting has these, and one that is killed just then leaves them.
        let is_ours = |name: &str| name == claim::LOCK_FILE || name.starts_with("run.json.");
        let Ok(entries) = path.read_dir() else { return path.symlink_metadata().is_err() };
        entries.flatten().all(|entry| is_ours(&entry.file_name().to_string_lossy())) || Self::exists(path)
    }

    /// Starts a run in `path`, which is a folder that the caller has claimed.
    pub fn create(path: PathBuf, manifest: Manifest) -> Result<Self> {
        if Self::exists(&path) {
            return Err(claim::in_use(&path));
        }
        let folder = Self { path, manifest };
        folder.write_manifest().map(|()| folder)
    }

    pub fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        let Version { format_version } = read_json(&path.join(MANIFEST))?;
        if format_version > manifest::NEWEST_FORMAT {
            return Err(bad_input(format!(
                "{} has format version {format_version}, from a later iommu-lab; upgrade to read it",
                path.display()
            )));
        }
        Ok(Self { path: path.to_owned(), manifest: read_json(&path.join(MANIFEST))? })
    }

    /// Returns `folder` if it is a run, and otherwise the run under it that started last, among those with a result.
    /// It says which that is.
    pub fn newest_with_a_result(folder: &Path) -> Result<Option<PathBuf>> {
        if Self::exists(folder) {
            return Ok(Some(folder.to_owned()));
        }
        let runs = Self::newest_first(folder, |_| true);
        // A run that cannot be opened is reported, and not passed over.
        let has_a_result = |path: &&PathBuf| Self::open(path).ok().is_none_or(|run| run.has_a_result());
        match (runs.iter().find(has_a_result), runs.first()) {
            (Some(newest), _) => {
                ui::note(format_args!("using the newest run, {}", newest.display()));
                Ok(Some(newest.clone()))
            }
            (None, Some(empty)) => Err(bad_input(format!(
                "no run under {} has a result; `iommu-lab report {}` shows why the last has none",
                folder.display(),
                empty.display()
            ))),
            (None, None) => Ok(None),
        }
    }

    /// Returns the runs at or under `folder` whose source `is_wanted`, by the time that they started.
    pub fn newest_first(folder: &Path, is_wanted: impl Fn(Source) -> bool) -> Vec<PathBuf> {
        #[derive(Deserialize)]
        struct Start {
            started_at: String,
            source: Source,
        }
        let children = |folder: &Path| {
            folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect_vec()
        };
        let within = children(folder)
            .into_iter()
            .flat_map(|child| if Self::exists(&child) { vec![child] } else { children(&child) });
        let runs = if Self::exists(folder) {
            vec![folder.to_owned()]
        } else {
            within.filter(|path| Self::exists(path)).collect()
        };
        // A run whose manifest cannot be read counts as the newest, so that it is reported and not passed over.
        let started = |path: PathBuf| match read_json(&path.join(MANIFEST)) {
            Ok(Start { started_at, source }) => is_wanted(source).then_some((started_at, path)),
            Err(_) => Some(("~".into(), path)),
        };
        runs.into_iter().filter_map(started).sorted().rev().map(|(_, path)| path).collect()
    }

    /// Adds facts that agree with those on file. There can be more of them than before, if a tool or a
    /// kernel was installed meanwhile.
    pub fn add_facts(&mut self, hosts: IndexMap<String, Facts>) -> Result<()> {
        let on_file = &mut self.manifest.last_batch_mut().hosts;
        let before = on_file.clone();
        for (host, facts) in hosts {
            on_file.entry(host).or_default().extend(facts);
        }
        if *on_file == before { Ok(()) } else { self.write_manifest() }
    }

    /// Adds labels that agree with those on file.
    pub fn add_labels(&mut self, labels: &Facts) -> Result<()> {
        let on_file = &mut self.manifest.last_batch_mut().labels;
        let count = on_file.len();
        on_file.extend(labels.clone());
        if on_file.len() == count { Ok(()) } else { self.write_manifest() }
    }

    /// Makes the run one of a larger experiment. That is one write, and no trial is touched, so a kill loses nothing.
    pub fn extend(&mut self, batch: Manifest, has_trials: bool) -> Result<()> {
        self.manifest.extend(batch, has_trials);
        self.write_manifest()
    }

    /// Records what a resumed experiment now asks. That changes no trial.
    pub fn set_question(&mut self, experiment: &Experiment) -> Result<()> {
        if self.manifest.experiment.question == experiment.question {
            return Ok(());
        }
        self.manifest.experiment.question = experiment.question.clone();
        self.write_manifest()
    }

    fn write_manifest(&self) -> Result<()> {
        text_file::replace(&self.path.join(MANIFEST), serde_json::to_vec_pretty(&self.manifest)?)
    }

    pub fn mark_unconcluded(&self) -> Result<()> {
        text_file::replace(&self.path.join(OPEN_MARK), process::who() + "\n")
    }

    pub fn is_unconcluded(&self) -> bool {
        self.path.join(OPEN_MARK).exists()
    }

    pub fn mark_concluded(&self) {
        fs::remove_file(self.path.join(OPEN_MARK)).ok();
    }
}

/// Returns the path that `base` makes of the present time. A number is added if that path is taken.
pub fn timestamped(base: impl Fn(&str) -> PathBuf) -> PathBuf {
    let stamp = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let mut path = base(&stamp);
    for count in 2.. {
        if path.symlink_metadata().is_err() {
            break;
        }
        path = base(&format!("{stamp}-{count}"));
    }
    path
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    parse_json(path, &read(path)?)
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))
}

fn parse_json<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    serde_json::from_slice(bytes).map_err(|error| {
        bad_input(format!(
            "{} is damaged: {error}; restore it from a copy, or move its folder away",
            path.display()
        ))
    })
}
