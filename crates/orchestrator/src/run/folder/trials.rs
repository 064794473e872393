//! The folders under `trials/`: writing one, and telling the run's own from whatever else is there.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use iommu_lab_types::{Settings, Source, TrialRecord};
use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{RunFolder, TRIALS, read_json, timestamped};
use crate::base::text_file;
use crate::plan::Trial;

const RECORD: &str = "trial.json";
const DRAFT_ENDING: &str = "part";

/// The content of `trial.json`.
#[derive(Serialize, Deserialize)]
struct Stored {
    /// That of `run.json`. Two runs of one experiment have the same trial ids, and differ in this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    run_id: Option<String>,
    #[serde(flatten)]
    record: TrialRecord,
}

/// What a folder under `trials/` holds.
enum Entry {
    Own(Box<TrialRecord>),
    /// A draft, or an attempt that a later one replaced.
    Superseded,
    /// A copy, a renamed trial, another run's, or no trial at all.
    Stray,
}

impl RunFolder {
    /// The trial appears whole or not at all. An earlier attempt is kept beside it, as `ID.TIMESTAMP`.
    pub fn write_trial(&self, record: &TrialRecord, raw: &IndexMap<String, String>) -> Result<()> {
        let done = self.path.join(TRIALS).join(&record.id);
        let draft = done.with_extension(DRAFT_ENDING);
        let stored = Stored { run_id: self.manifest.run_id.clone(), record: record.clone() };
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

    /// The run's own trials, each once, in the sweep's order.
    pub fn trials(&self) -> Result<Vec<TrialRecord>> {
        let points = self.manifest.experiment.points();
        let entries: Vec<Entry> = self
            .trial_folders()
            .par_iter()
            .map(|folder| self.entry(folder, &points))
            .collect::<Result<_>>()?;
        let own = |entry| if let Entry::Own(record) = entry { Some(*record) } else { None };
        Ok(entries
            .into_iter()
            .filter_map(own)
            .sorted_by_key(|record| (record.point, record.repeat))
            .collect())
    }

    /// The names of the folders that are not the run's. Those of the `own` trials are not read again.
    pub(super) fn strays(&self, own: &[TrialRecord]) -> Vec<String> {
        let points = self.manifest.experiment.points();
        let own: HashSet<&str> = own.iter().map(|record| record.id.as_str()).collect();
        let is_stray = |folder: &&PathBuf| {
            !own.contains(name_of(folder).as_str()) && matches!(self.entry(folder, &points), Ok(Entry::Stray))
        };
        self.trial_folders().iter().filter(is_stray).map(|folder| name_of(folder)).sorted().collect()
    }

    fn trial_folders(&self) -> Vec<PathBuf> {
        let entries = self.path.join(TRIALS).read_dir().into_iter().flatten().flatten();
        entries.map(|entry| entry.path()).filter(|path| path.is_dir()).collect()
    }

    fn entry(&self, folder: &Path, points: &[Settings]) -> Result<Entry> {
        let name = name_of(folder);
        if let Some((id, ending)) = name.split_once('.') {
            let is_ours = is_trial_id(id) && (ending == DRAFT_ENDING || is_timestamp(ending));
            return Ok(if is_ours { Entry::Superseded } else { Entry::Stray });
        }
        if !is_trial_id(&name) {
            return Ok(Entry::Stray);
        }
        let Stored { run_id, record } = read_json(&folder.join(RECORD))?;
        let is_own = run_id == self.manifest.run_id && record.id == name && self.has_planned(&record, points);
        Ok(if is_own { Entry::Own(Box::new(record)) } else { Entry::Stray })
    }

    /// Whether this run would make such a trial. For a run without a `run_id`, that is all there is to go by.
    fn has_planned(&self, record: &TrialRecord, points: &[Settings]) -> bool {
        let experiment = &self.manifest.experiment;
        let index = record.point.wrapping_sub(1);
        let has_its_id = |point| Trial::new(index, point, record.repeat, experiment.seed).id == record.id;
        points.get(index).is_some_and(has_its_id)
            && (experiment.search.is_some() || record.repeat <= experiment.most_runs())
            && (record.source == Source::Simulated) == (self.manifest.source == Source::Simulated)
    }
}

fn name_of(folder: &Path) -> String {
    folder.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_trial_id(name: &str) -> bool {
    name.len() == 16 && name.chars().all(|c| c.is_ascii_hexdigit())
}

/// As `timestamped` writes it: `20270104T073000Z`, or `20270104T073000Z-2`.
fn is_timestamp(text: &str) -> bool {
    matches!(text.replace(|c: char| c.is_ascii_digit(), "").as_str(), "TZ" | "TZ-")
}
