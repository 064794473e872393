//! Derives one trial's record again.

use iommu_lab_types::{Status, TrialRecord, column};

use super::changes::{self, Change};
use crate::base::raw_files::RawFiles;
use crate::measure::older_runs::OlderTrial;
use crate::measure::{self, Figures, Rejection, Unreadable, file_names, watch};
use crate::run::folder::{RunFolder, TrialUpdate};

/// The details that the runner adds to a record. They do not follow from the trial's own files.
const RUNNERS_DETAILS: [&str; 2] = [column::ATTEMPTS, column::RETRIED_AFTER];

pub(super) enum Outcome {
    Recomputed(Box<Recomputed>),
    /// The trial ended before it had all its samples, so it has no figures to derive.
    NoSamples,
    /// It has figures and yet is not `ok`. No run writes that, so the user has set it aside.
    SetAside,
    /// Its raw files are missing or damaged, in the way that the text says.
    Unreadable(String),
}

pub(super) struct Recomputed {
    pub update: TrialUpdate,
    pub changes: Vec<Change>,
    /// The columns that the files of an older release do not allow to be derived.
    pub kept_columns: Vec<&'static str>,
    /// The checks for which those files have no samples.
    pub skipped_checks: Vec<&'static str>,
}

pub(super) fn recompute(folder: &RunFolder, record: &TrialRecord) -> Outcome {
    try_recompute(folder, record).unwrap_or_else(|error| Outcome::Unreadable(format!("{error:#}")))
}

fn try_recompute(folder: &RunFolder, record: &TrialRecord) -> anyhow::Result<Outcome> {
    if record.status != Status::Ok && !record.metrics.is_empty() {
        return Ok(Outcome::SetAside);
    }
    let files = folder.raw_files(&record.id)?;
    if files.has(file_names::SETUP) {
        let figures = measure::derive(&record.requested, &files)?;
        return Ok(Outcome::Recomputed(Box::new(Recomputed::new(record, &files, figures))));
    }
    if let Some(device) = record.requested.get(watch::DEVICE).filter(|_| files.has(watch::SETUP_FILE)) {
        let figures = watch::derive(&device.to_string(), &files)?;
        return Ok(Outcome::Recomputed(Box::new(Recomputed::new(record, &files, figures))));
    }
    // Starting from what the run wrote keeps the result the same however often this is done.
    let original = folder.original_record(record).unwrap_or_else(|| record.clone());
    if original.status != Status::Ok {
        return Ok(Outcome::NoSamples);
    }
    let manifest = folder.manifest.batch_of(record);
    if !manifest.is_of_first_release() {
        return Err(Unreadable::missing(file_names::SETUP).into());
    }
    let older = OlderTrial {
        record: &original,
        files: &files,
        experiment: &manifest.experiment,
        hosts: &manifest.hosts,
    };
    let older = older.derive()?;
    Ok(Outcome::Recomputed(Box::new(Recomputed {
        kept_columns: older.kept_columns,
        skipped_checks: older.skipped_checks,
        ..Recomputed::new(record, &files, older.figures)
    })))
}

impl Recomputed {
    fn new(old: &TrialRecord, old_files: &RawFiles, figures: Figures) -> Self {
        let Figures { metrics, mut details, warnings, files, rejection, .. } = figures;
        let from_runner = old.details.iter().filter(|(name, _)| RUNNERS_DETAILS.contains(&name.as_str()));
        details.extend(from_runner.map(|(name, text)| (name.clone(), text.clone())));
        let (status, reason) = match rejection.map(Rejection::into_status) {
            None => (Status::Ok, None),
            // The run could still ask the hosts, and so may have found a better reason.
            Some((status, _)) if status == old.status => (status, old.reason.clone()),
            Some((status, reason)) => (status, Some(reason)),
        };
        let record = TrialRecord { status, reason, metrics, details, warnings, ..old.clone() };

        let mut changed_files = RawFiles::default();
        // The series is named here too, so that it goes if the trial no longer has one.
        for name in files.keys().map(String::as_str).chain([file_names::SERIES]) {
            if files.text(name) != old_files.text(name) {
                changed_files.insert(name.into(), files.text(name).into());
            }
        }
        let mut changes = changes::between(old, &record);
        changes.extend(
            changed_files.iter().map(|(name, text)| Change::of_file(name, old_files.text(name), text)),
        );
        let update = TrialUpdate { record, files: changed_files };
        Self { update, changes, kept_columns: Vec::new(), skipped_checks: Vec::new() }
    }
}
