//! Replaces the figures of finished trials, and keeps what was there under `earlier/N/`.
//!
//! Everything that will be replaced is copied first, and each file is then replaced in one step. So
//! wherever the process is killed, every record is whole, and its earlier form is still there.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use iommu_lab_analysis::summary;
use iommu_lab_types::TrialRecord;
use itertools::Itertools;
use rayon::prelude::*;

use super::tables::{SUMMARY_CSV, TRIALS_CSV};
use super::trials::RECORD;
use super::{RunFolder, TRIALS, Tables, read_json};
use crate::base::raw_files::RawFiles;
use crate::base::text_file;

pub(super) const EARLIER: &str = "earlier";
const CHANGES: &str = "changes.csv";
const TABLES: [&str; 2] = [TRIALS_CSV, SUMMARY_CSV];
/// The endings of the files that a trial writes. A user's other files in its folder are not read.
const RAW_ENDINGS: [&str; 5] = ["txt", "csv", "out", "err", "json"];

/// The new state of one trial.
pub struct TrialUpdate {
    pub record: TrialRecord,
    /// The derived files that change. One with an empty text is removed.
    pub files: RawFiles,
}

impl RunFolder {
    /// Reads the files in a trial's folder.
    pub fn raw_files(&self, id: &str) -> Result<RawFiles> {
        let mut files = RawFiles::default();
        for entry in self.trial_folder(id).read_dir().context("its folder cannot be listed")? {
            let path = entry?.path();
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            let is_raw = RAW_ENDINGS.iter().any(|ending| path.extension().is_some_and(|own| own == *ending));
            if is_raw && name != RECORD && path.is_file() {
                let bytes = fs::read(&path).with_context(|| format!("{name} cannot be read"))?;
                files.insert(name, String::from_utf8_lossy(&bytes).into_owned());
            }
        }
        Ok(files)
    }

    /// Returns the record of this attempt at a trial as its run wrote it, if that has since been replaced.
    pub fn original_record(&self, current: &TrialRecord) -> Option<TrialRecord> {
        let mut kept = self.revisions().into_iter().filter_map(|number| {
            let folder = self.revision_folder(number).join(TRIALS).join(&current.id);
            read_json::<TrialRecord>(&folder.join(RECORD)).ok()
        });
        // `--retry-failed` gives a later attempt the same id.
        kept.find(|record| record.started_at == current.started_at)
    }

    /// Applies the updates, and returns the new folder that holds what they replace, with `changes_csv`.
    /// The caller must hold the run's claim.
    pub fn revise(&self, updates: &[TrialUpdate], changes_csv: &[u8]) -> Result<PathBuf> {
        let kept = self.revision_folder(self.revisions().last().map_or(1, |last| last + 1));
        let kept_trials = kept.join(TRIALS);
        fs::create_dir_all(&kept_trials).with_context(|| format!("cannot create {}", kept.display()))?;
        for table in TABLES {
            copy_if_present(&self.path, &kept, table)?;
        }
        updates.par_iter().try_for_each(|update| self.keep_trial(update, &kept_trials))?;
        text_file::replace(&kept.join(CHANGES), changes_csv)?;
        // The new folders must be on the disk before anything that they hold a copy of is replaced.
        for folder in [&kept_trials, &self.path.join(EARLIER), &self.path] {
            let synced = File::open(folder).and_then(|folder| folder.sync_all());
            synced.with_context(|| format!("cannot write {}", folder.display()))?;
        }
        updates.par_iter().try_for_each(|update| self.replace_trial(update))?;
        Ok(kept)
    }

    /// Returns the name and the new content of each table whose file is not up to date.
    pub fn stale_tables(
        &self,
        Tables { dataset, summary, .. }: &Tables,
    ) -> Result<Vec<(&'static str, Vec<u8>)>> {
        let tables = TABLES.into_iter().zip([dataset.data().to_csv()?, summary::data(summary).to_csv()?]);
        Ok(tables
            .filter(|(name, text)| !fs::read(self.path.join(name)).is_ok_and(|stored| stored == *text))
            .collect())
    }

    fn keep_trial(&self, update: &TrialUpdate, kept_trials: &Path) -> Result<()> {
        let kept = kept_trials.join(&update.record.id);
        fs::create_dir(&kept).with_context(|| format!("cannot create {}", kept.display()))?;
        let folder = self.trial_folder(&update.record.id);
        let mut names = [RECORD].into_iter().chain(update.files.keys().map(String::as_str));
        names.try_for_each(|name| copy_if_present(&folder, &kept, name))
    }

    fn replace_trial(&self, update: &TrialUpdate) -> Result<()> {
        let folder = self.trial_folder(&update.record.id);
        for (name, text) in update.files.iter() {
            let path = folder.join(name);
            if text.is_empty() {
                fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))?;
            } else {
                text_file::replace(&path, text)?;
            }
        }
        // The file has further keys, such as the run's id, which stay as they are.
        let mut stored: serde_json::Map<_, _> = read_json(&folder.join(RECORD))?;
        if let serde_json::Value::Object(record) = serde_json::to_value(&update.record)? {
            stored.extend(record);
        }
        text_file::replace(&folder.join(RECORD), serde_json::to_string_pretty(&stored)?)
    }

    pub(super) fn revision_folder(&self, number: u64) -> PathBuf {
        self.path.join(EARLIER).join(number.to_string())
    }

    /// Returns the numbers of the folders under `earlier/`, the oldest first.
    fn revisions(&self) -> Vec<u64> {
        let entries = self.path.join(EARLIER).read_dir().into_iter().flatten().flatten();
        let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<u32>().ok());
        numbers.map(u64::from).sorted().collect()
    }
}

fn copy_if_present(from: &Path, to: &Path, name: &str) -> Result<()> {
    match fs::read(from.join(name)) {
        Ok(content) => text_file::replace(&to.join(name), content),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", from.join(name).display())),
    }
}
