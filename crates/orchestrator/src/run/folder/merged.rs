//! Writes the folder of a merged run. It is a run only once its `run.json` is there, which comes last.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use iommu_lab_types::TrialRecord;
use rayon::prelude::*;

use super::trials::{RECORD, Stored};
use super::{Claim, Manifest, RunFolder, TRIALS, revision};
use crate::base::error::bad_input;

/// This file is there while trials are copied. It says that the rest is an unfinished merge's, and can be deleted.
const DRAFT_MARK: &str = ".iommu-lab.merging";

/// A trial of an input, and what it becomes in the merged run.
pub struct CopiedTrial<'a> {
    pub input: &'a RunFolder,
    pub old: TrialRecord,
    pub new: TrialRecord,
}

/// A claimed folder that a merge may write to.
pub struct MergeDraft {
    path: PathBuf,
    claim: Claim,
}

impl MergeDraft {
    pub fn claim(path: &Path) -> Result<Self> {
        if !RunFolder::may_use(path) && !path.join(DRAFT_MARK).is_file() {
            return Err(bad_input(format!(
                "{} holds something other than a run; give --out a new or empty folder",
                path.display()
            )));
        }
        let draft = Self { path: path.to_owned(), claim: Claim::of(path)? };
        if RunFolder::exists(path) {
            // A merge was killed just after its last step.
            fs::remove_file(path.join(DRAFT_MARK)).ok();
        }
        Ok(draft)
    }

    /// Moves the run that is there to a timestamped name, which it returns.
    pub fn move_earlier_aside(&mut self) -> Result<PathBuf> {
        let aside = self.claim.move_aside()?;
        self.path = self.claim.path().to_owned();
        Ok(aside)
    }

    /// The folder must hold no run.
    pub fn write(&self, manifest: Manifest, trials: &[CopiedTrial<'_>]) -> Result<RunFolder> {
        let mark = self.path.join(DRAFT_MARK);
        let folder = RunFolder { path: self.path.clone(), manifest };
        let copy_all = || -> Result<()> {
            File::create(&mark)?;
            self.remove_copies()?;
            fs::create_dir(self.path.join(TRIALS))?;
            trials.par_iter().try_for_each(|trial| folder.copy_in(trial))?;
            // One flush for all the files is far quicker than one for each.
            Ok(nix::unistd::syncfs(File::open(&self.path)?)?)
        };
        if let Err(error) = copy_all() {
            // Half a merge would only keep a full disk full.
            self.remove_copies().and_then(|()| fs::remove_file(&mark)).ok();
            return Err(error.context(format!("cannot write {}", self.path.display())));
        }
        folder.write_manifest()?;
        fs::remove_file(&mark).ok();
        Ok(folder)
    }

    fn remove_copies(&self) -> io::Result<()> {
        let folders = [TRIALS, revision::EARLIER].map(|name| self.path.join(name));
        folders.iter().filter(|folder| folder.exists()).try_for_each(fs::remove_dir_all)
    }
}

impl RunFolder {
    fn copy_in(&self, CopiedTrial { input, old, new }: &CopiedTrial<'_>) -> Result<()> {
        let [from, to] = [input.trial_folder(&old.id), self.trial_folder(&new.id)];
        copy_folder(&from, &to).with_context(|| format!("cannot copy {}", from.display()))?;
        let write = |folder: &Path, record: &TrialRecord| -> Result<()> {
            fs::create_dir_all(folder)?;
            let stored = Stored { run_id: self.manifest.run_id.as_deref(), record };
            Ok(fs::write(folder.join(RECORD), serde_json::to_string_pretty(&stored)?)?)
        };
        // `recompute` derives the figures of release 9d025b0 from the record as that wrote it.
        if input.manifest.batch_of(old).is_of_first_release()
            && let Some(original) = input.original_record(old)
        {
            let TrialRecord { status, reason, metrics, details, warnings, .. } = original;
            let original = TrialRecord { status, reason, metrics, details, warnings, ..new.clone() };
            write(&self.revision_folder(1).join(TRIALS).join(&new.id), &original)?;
        }
        write(&to, new)
    }
}

/// Copies all but the trial's record. Files are not linked, so that an edit of the copy leaves the input as it is.
fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir(to)?;
    for entry in from.read_dir()? {
        let entry = entry?;
        let copy = to.join(entry.file_name());
        if entry.file_type()?.is_dir() {
            copy_folder(&entry.path(), &copy)?;
        } else if entry.file_name() != RECORD && entry.path().is_file() {
            io::copy(&mut File::open(entry.path())?, &mut File::create(copy)?)?;
        }
    }
    Ok(())
}
