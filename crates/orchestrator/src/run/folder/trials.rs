//! The folders under `trials/`: writing one, and telling the run's own from whatever else is there.

use std::fs::{self, DirEntry, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use iommu_lab_types::{Settings, Source, Status, TrialRecord};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Manifest, RunFolder, TRIALS, parse_json, read, timestamped};
use crate::base::text_file;
use crate::plan::{PointIndex, Trial};

pub(super) const RECORD: &str = "trial.json";
const DRAFT_ENDING: &str = "part";
/// Records are read this many at a time, so that those of a large run are never all in memory.
const TRIALS_PER_BATCH: usize = 512;

/// The content of `trial.json`.
#[derive(Serialize)]
pub(super) struct Stored<'a> {
    /// The same as in `run.json`. Two runs of one experiment have the same trial ids, and differ in this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run_id: Option<&'a str>,
    #[serde(flatten)]
    pub record: &'a TrialRecord,
}

/// The run's id in `trial.json`. It is read apart from the record, since serde is slow to read a flattened one.
#[derive(Deserialize)]
struct Owner {
    run_id: Option<String>,
}

/// What a folder under `trials/` holds.
enum Entry<T> {
    /// One of the run's trials, with what else was read from its folder.
    Own(Box<TrialRecord>, T),
    /// A draft, or an attempt that a later one replaced.
    Superseded,
    /// A copy, a renamed trial, another run's, or no trial at all.
    Stray(String),
}

/// The points of a run's experiment.
struct Points {
    all: Vec<Settings>,
    /// An extension moves points within the sweep, and leaves their records as they are. In any other run this is empty.
    by_settings: PointIndex,
}

impl Points {
    fn of(manifest: &Manifest) -> Self {
        let all = manifest.experiment.points();
        Self { by_settings: PointIndex::of(if manifest.batches.is_empty() { &[] } else { &all }), all }
    }
}

impl RunFolder {
    /// Writes a trial, which appears whole or not at all. An earlier attempt is kept beside it, as `ID.TIMESTAMP`.
    pub fn write_trial(&self, record: &TrialRecord, raw: &IndexMap<String, String>) -> Result<()> {
        let done = self.trial_folder(&record.id);
        let draft = done.with_extension(DRAFT_ENDING);
        let stored = Stored { run_id: self.manifest.run_id.as_deref(), record };
        let write = || {
            if draft.exists() {
                fs::remove_dir_all(&draft)?;
            }
            fs::create_dir_all(&draft)?;
            let json = serde_json::to_string_pretty(&stored)?;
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

    /// Returns the run's own trials, each once, in the sweep's order.
    pub fn trials(&self) -> Result<Vec<TrialRecord>> {
        let mut trials = Vec::new();
        self.visit_trials(|_| (), |trial, ()| trials.push(trial))?;
        trials.sort_by_key(|trial| (trial.point, trial.repeat));
        Ok(trials)
    }

    /// Calls `visit` with each of the run's own trials, in any order, and with what `read_more` reads from its
    /// folder. Returns the sorted names of the folders that are not the run's.
    pub(super) fn visit_trials<T: Send>(
        &self,
        read_more: impl Fn(&Path) -> T + Sync,
        mut visit: impl FnMut(TrialRecord, T) + Send,
    ) -> Result<Vec<String>> {
        let points = Points::of(&self.manifest);
        let read_batch = |folders: &[PathBuf]| -> Result<Vec<Entry<T>>> {
            folders.par_iter().map(|folder| self.entry(folder, &points, &read_more)).collect()
        };
        let mut strays = Vec::new();
        let mut visit_batch = |entries: Vec<Entry<T>>| {
            for entry in entries {
                match entry {
                    Entry::Own(trial, more) => visit(*trial, more),
                    Entry::Stray(name) => strays.push(name),
                    Entry::Superseded => {}
                }
            }
        };
        // Each batch is read while the one before it is visited.
        let mut entries = Vec::new();
        for folders in self.trial_folders().chunks(TRIALS_PER_BATCH) {
            let ((), next) = rayon::join(|| visit_batch(entries), || read_batch(folders));
            entries = next?;
        }
        visit_batch(entries);
        strays.sort();
        Ok(strays)
    }

    /// Whether any trial is `ok`. One that cannot be read counts too, so that opening the run reports it.
    pub(super) fn has_a_result(&self) -> bool {
        let points = Points::of(&self.manifest);
        self.trial_folders().iter().any(|folder| match self.entry(folder, &points, |_| ()) {
            Ok(Entry::Own(trial, ())) => trial.status == Status::Ok,
            Ok(Entry::Superseded | Entry::Stray(_)) => false,
            Err(_) => true,
        })
    }

    pub fn has_trial(&self, id: &str) -> bool {
        self.trial_folder(id).exists()
    }

    pub(super) fn trial_folder(&self, id: &str) -> PathBuf {
        self.path.join(TRIALS).join(id)
    }

    fn trial_folders(&self) -> Vec<PathBuf> {
        let entries = self.path.join(TRIALS).read_dir().into_iter().flatten().flatten();
        // The listing tells a plain folder's type, so only links cost a further system call.
        let is_folder =
            |entry: &DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir()) || entry.path().is_dir();
        entries.filter(is_folder).map(|entry| entry.path()).collect()
    }

    fn entry<T>(&self, folder: &Path, points: &Points, read_more: impl Fn(&Path) -> T) -> Result<Entry<T>> {
        let name = name_of(folder);
        if let Some((id, ending)) = name.split_once('.') {
            let is_ours = is_trial_id(id) && (ending == DRAFT_ENDING || is_timestamp(ending));
            return Ok(if is_ours { Entry::Superseded } else { Entry::Stray(name) });
        }
        if !is_trial_id(&name) {
            return Ok(Entry::Stray(name));
        }
        let file = folder.join(RECORD);
        let bytes = read(&file)?;
        let mut record: TrialRecord = parse_json(&file, &bytes)?;
        let Owner { run_id } = parse_json(&file, &bytes)?;
        if let Some(index) = points.by_settings.find(&record.requested) {
            record.point = index + 1;
        }
        let is_own =
            run_id == self.manifest.run_id && record.id == name && self.has_planned(&record, &points.all);
        Ok(if is_own { Entry::Own(Box::new(record), read_more(folder)) } else { Entry::Stray(name) })
    }

    /// Whether this run would make such a trial. For a run without a `run_id`, that is all there is to go by.
    fn has_planned(&self, record: &TrialRecord, points: &[Settings]) -> bool {
        let experiment = &self.manifest.experiment;
        let index = record.point.wrapping_sub(1);
        let has_its_id = |point| Trial::new(index, point, record.repeat, experiment.seed).id == record.id;
        let may_have_more_runs = experiment.search.is_some() || !self.manifest.batches.is_empty();
        points.get(index).is_some_and(has_its_id)
            && (may_have_more_runs || record.repeat <= experiment.most_runs())
            && record.batch < self.manifest.all_batches().len()
            && (record.source == Source::Simulated)
                == (self.manifest.batch_of(record).source == Source::Simulated)
    }
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_trial_id(name: &str) -> bool {
    name.len() == 16 && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// Whether the text is as `timestamped` writes it: `20270104T073000Z`, or `20270104T073000Z-2`.
fn is_timestamp(text: &str) -> bool {
    matches!(text.replace(|c: char| c.is_ascii_digit(), "").as_str(), "TZ" | "TZ-")
}
