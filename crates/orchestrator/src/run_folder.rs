//! A run's folder: `run.json`, one folder per trial, and the tables derived from them.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use indexmap::IndexMap;
use iommu_lab_report::{Aims, Dataset, Setup, Summary, Traces};
use iommu_lab_types::{Facts, Source, TrialRecord, Value, column};
use itertools::Itertools;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agenda::Agenda;
use crate::config::{Experiment, Overrides};
use crate::trouble::bad_input;
use crate::{factor, process, text_file};

pub const RESULTS: &str = "results";
const FORMAT_VERSION: u32 = 1;
const MANIFEST: &str = "run.json";
const TRIALS: &str = "trials";
/// Present from a run's first trial until its hosts are restored and its tables written. It names the process.
const OPEN_MARK: &str = "unconcluded";
const RECORD: &str = "trial.json";

/// The content of `run.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub iommu_lab_version: String,
    pub started_at: String,
    pub source: Source,
    pub experiment: Experiment,
    pub overrides: Overrides,
    #[serde(default)]
    pub invocation: Invocation,
    /// With a `precision` or a search, what was expected at the start.
    pub planned_trials: usize,
    /// By host, as they were before any change.
    pub hosts: IndexMap<String, Facts>,
}

/// What `run` was given, as it was typed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Invocation {
    pub experiment: Option<String>,
    pub testbed: Option<String>,
    /// The testbed file's hosts, each as `[user@]host`, so that a report can leave them out.
    pub logins: Vec<String>,
}

pub struct RunFolder {
    pub path: PathBuf,
    pub manifest: Manifest,
}

impl Manifest {
    pub fn new(
        experiment: &Experiment,
        overrides: &Overrides,
        invocation: &Invocation,
        planned_trials: usize,
        source: Source,
        hosts: IndexMap<String, Facts>,
    ) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            iommu_lab_version: env!("CARGO_PKG_VERSION").into(),
            started_at: now(),
            source,
            experiment: experiment.clone(),
            overrides: overrides.clone(),
            invocation: invocation.clone(),
            planned_trials,
            hosts,
        }
    }
}

impl RunFolder {
    pub fn exists(path: &Path) -> bool {
        path.join(MANIFEST).is_file()
    }

    pub fn create(path: PathBuf, manifest: Manifest) -> Result<Self> {
        fs::create_dir_all(&path).with_context(|| format!("cannot create {}", path.display()))?;
        text_file::replace(&path.join(MANIFEST), serde_json::to_vec_pretty(&manifest)?)?;
        Ok(Self { path, manifest })
    }

    pub fn open(path: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Version {
            format_version: u32,
        }
        let Version { format_version } = read_json(&path.join(MANIFEST))?;
        if format_version > FORMAT_VERSION {
            return Err(bad_input(format!(
                "{} has format version {format_version}, from a later iommu-lab; upgrade to read it",
                path.display()
            )));
        }
        Ok(Self { path: path.to_owned(), manifest: read_json(&path.join(MANIFEST))? })
    }

    /// The run at or under `folder` that started last, of those whose source `counts`.
    pub fn newest_under(folder: &Path, counts: impl Fn(Source) -> bool) -> Option<PathBuf> {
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
        // A run whose manifest cannot be read sorts last, so that it is reported and not passed over.
        let started = |path: PathBuf| match read_json(&path.join(MANIFEST)) {
            Ok(Start { started_at, source }) => counts(source).then_some((started_at, path)),
            Err(_) => Some(("~".into(), path)),
        };
        runs.into_iter().filter_map(started).max().map(|(_, path)| path)
    }

    /// Keeps a second process from writing here for as long as the result is held.
    pub fn lock(&self) -> Result<File> {
        let file = File::open(&self.path)?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => {
                let holder =
                    fs::read_to_string(self.path.join(OPEN_MARK)).unwrap_or("another iommu-lab".into());
                Err(anyhow!(
                    "{} is in use by {}; wait for that run, or stop it",
                    self.path.display(),
                    holder.trim()
                ))
            }
            // Some network file systems have no locks; the hosts' own still holds.
            _ => Ok(file),
        }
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

    /// The trial appears whole or not at all. An earlier attempt is kept beside it, as `ID.TIMESTAMP`.
    pub fn write_trial(&self, record: &TrialRecord, raw: &IndexMap<String, String>) -> Result<()> {
        let done = self.path.join(TRIALS).join(&record.id);
        let draft = done.with_extension("part");
        let write = || {
            if draft.exists() {
                fs::remove_dir_all(&draft)?;
            }
            fs::create_dir_all(&draft)?;
            let json = serde_json::to_string_pretty(record)?;
            let files = raw.iter().map(|(name, content)| (name.as_str(), content)).chain([(RECORD, &json)]);
            let files = files.filter(|(_, content)| !content.is_empty());
            text_file::write_together(files.map(|(name, content)| (draft.join(name), content.as_str())))?;
            File::open(&draft)?.sync_all()?;
            if done.exists() {
                fs::rename(&done, timestamped(|stamp| done.with_extension(stamp)))?;
            }
            text_file::rename_synced(&draft, &done)
        };
        // Half a trial would only keep a full disk full.
        write()
            .inspect_err(|_| _ = fs::remove_dir_all(&draft))
            .with_context(|| format!("cannot write {}", done.display()))
    }

    /// In the sweep's order.
    pub fn trials(&self) -> Result<Vec<TrialRecord>> {
        let folders =
            self.path.join(TRIALS).read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        let mut records: Vec<TrialRecord> = folders
            .collect_vec()
            .par_iter()
            .filter(|folder| folder.extension().is_none() && folder.is_dir())
            .map(|folder| read_json(&folder.join(RECORD)))
            .collect::<Result<_>>()?;
        records.sort_by_key(|record| (record.point, record.repeat));
        Ok(records)
    }

    /// Whether these trials leave none due.
    pub fn is_complete(&self, trials: &[TrialRecord]) -> bool {
        let experiment = &self.manifest.experiment;
        if experiment.precision_pct.is_none() && experiment.search.is_none() {
            return trials.len() >= self.manifest.planned_trials;
        }
        Agenda::after(experiment, trials).plan().groups.is_empty()
    }

    pub fn tables(&self, trials: &[TrialRecord]) -> Result<(Dataset, Summary)> {
        let (experiment, mut dataset) =
            (&self.manifest.experiment, Dataset::from_trials(trials, &factor::names()));
        let traces = trials.par_iter().map(|trial| {
            let read = |name| {
                fs::read_to_string(self.path.join(TRIALS).join(&trial.id).join(name)).unwrap_or_default()
            };
            Traces::read(&read("series.csv"), &read("reuse.csv"))
        });
        dataset.add_traces(traces.collect::<Vec<_>>());
        dataset.setup = Setup::new(experiment.boots, self.manifest.hosts.get("dut"));
        let delivered_pct = experiment.search.as_ref().map(|search| search.delivered_pct);
        let (precision_pct, is_unfinished) = (experiment.precision_pct, !self.is_complete(trials));
        dataset.aims = Aims {
            precision_pct,
            is_search: delivered_pct.is_some(),
            is_unfinished,
            delivered_pct,
            pending_rates: Vec::new(),
        };
        if is_unfinished {
            let rates = experiment.factors.get(column::RATE_GBPS).into_iter().flatten();
            dataset.aims.pending_rates = rates.filter_map(Value::as_f64).collect();
            let planned = self.manifest.planned_trials;
            let of = if trials.len() < planned { format!(" of {planned}") } else { String::new() };
            dataset.warnings.push(format!("the run is unfinished: it has {}{of} trials", trials.len()));
        }
        let summary = Summary::of(&dataset)?;
        Ok((dataset, summary))
    }

    pub fn write_tables(&self, dataset: &Dataset, summary: &Summary) -> Result<()> {
        text_file::replace(&self.path.join("trials.csv"), dataset.to_csv()?)?;
        text_file::replace(&self.path.join("summary.csv"), summary.to_csv()?)
    }
}

/// RFC 3339, in UTC.
pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

/// `base` followed by the present time, at which nothing is yet.
pub fn timestamped(base: impl Fn(&str) -> PathBuf) -> PathBuf {
    let stamp = humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let mut path = base(&stamp);
    for count in 2.. {
        if !path.exists() {
            break;
        }
        path = base(&format!("{stamp}-{count}"));
    }
    path
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes =
        fs::read(path).map_err(|error| bad_input(format!("cannot read {}: {error}", path.display())))?;
    serde_json::from_slice(&bytes).map_err(|error| {
        bad_input(format!(
            "{} is damaged: {error}; restore it from a copy, or move its folder away",
            path.display()
        ))
    })
}
