//! The tables of a run, which are derived from its trials' records.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Result;
use iommu_lab_analysis::{Dataset, DatasetBuilder, RunContext, Summary, Traces, summary};
use iommu_lab_types::{Facts, Role, Source, Status, TrialRecord, Value, column};
use itertools::Itertools;

use super::{Manifest, RunFolder, testbeds};
use crate::base::{text_file, ui};
use crate::collector::REUSE_FILE;
use crate::factor;
use crate::measure::{file_names, older_runs};
use crate::plan::scheduler::Scheduler;

pub(super) const TRIALS_CSV: &str = "trials.csv";
pub(super) const SUMMARY_CSV: &str = "summary.csv";
const MAX_NAMED_STRAYS: usize = 20;
const OUTDATED: &str = "release 9d025b0 derived these figures, and got some wrong, such as misses and M on AMD; `iommu-lab recompute` derives them again";

pub struct Tables {
    pub dataset: Dataset,
    pub summary: Summary,
    pub trial_count: usize,
    /// The status and the reason of each trial that is not `ok`, by its point and its repeat.
    pub not_ok: BTreeMap<(usize, u32), (Status, Option<String>)>,
    /// Whether a trial failed because its kernel did not come up.
    pub has_failed_boot: bool,
}

/// Follows a run's trials, to tell whether any more are due.
struct Progress {
    finished: usize,
    planned: usize,
    /// Only a run with a `precision` or a search has one. Any other is complete once it has its planned trials.
    scheduler: Option<Scheduler>,
}

impl Progress {
    fn new(manifest: &Manifest) -> Self {
        let Manifest { experiment, planned_trials, .. } = manifest;
        // Runs that were each complete are so together, even if their trials together would call for more.
        let is_adaptive =
            (experiment.precision_pct.is_some() || experiment.search.is_some()) && !manifest.is_only_merged();
        Self {
            finished: 0,
            planned: *planned_trials,
            scheduler: is_adaptive.then(|| Scheduler::new(experiment)),
        }
    }

    fn note(&mut self, trial: &TrialRecord) {
        self.finished += 1;
        if let Some(scheduler) = &mut self.scheduler {
            scheduler.note(trial);
        }
    }

    fn is_complete(&self) -> bool {
        match &self.scheduler {
            Some(scheduler) => scheduler.plan().groups.is_empty(),
            None => self.finished >= self.planned,
        }
    }
}

impl RunFolder {
    /// Whether no further trial is due.
    pub fn is_complete(&self) -> Result<bool> {
        let mut progress = Progress::new(&self.manifest);
        self.visit_trials(|_| (), |trial, ()| progress.note(&trial))?;
        Ok(progress.is_complete())
    }

    pub fn tables(&self) -> Result<Tables> {
        let mut builder = DatasetBuilder::default();
        let mut progress = Progress::new(&self.manifest);
        let mut not_ok = BTreeMap::new();
        let mut is_outdated = false;
        let mut has_failed_boot = false;
        let notes = notes_by_batch(&self.manifest);
        let strays = self.visit_trials(read_traces, |mut trial, traces| {
            has_failed_boot |= trial.details.contains_key(column::FAILED_STEP);
            add_notes(&mut trial, &notes);
            is_outdated = is_outdated || self.is_outdated(&trial);
            progress.note(&trial);
            if trial.status != Status::Ok {
                not_ok.insert((trial.point, trial.repeat), (trial.status, trial.reason.clone()));
            }
            builder.push(trial, traces);
        })?;
        let is_unfinished = !progress.is_complete();
        let mut dataset = builder.finish(&factor::core_names(), context_of(&self.manifest, is_unfinished))?;

        let Progress { finished, planned, .. } = progress;
        if is_unfinished {
            let of_planned = if finished < planned { format!(" of {planned}") } else { String::new() };
            dataset.warnings.push(format!("the run is unfinished: it has {finished}{of_planned} trials"));
        }
        if let Some(shard) = self.manifest.experiment.shard {
            dataset
                .warnings
                .push(format!("this is shard {shard} of its experiment; `iommu-lab merge` joins the shards"));
        }
        if !strays.is_empty() {
            let more = if strays.len() > MAX_NAMED_STRAYS { ", ..." } else { "" };
            let names = strays.iter().take(MAX_NAMED_STRAYS).join(", ");
            let warning = format!(
                "folders under trials/ that are not this run's trials are not counted: {names}{more}"
            );
            ui::warn(&warning);
            dataset.warnings.push(warning);
        }
        if is_outdated {
            ui::warn(format_args!("{}: {OUTDATED}", self.path.display()));
            dataset.warnings.insert(0, OUTDATED.into());
        }
        Ok(Tables {
            summary: Summary::of(&dataset)?,
            dataset,
            trial_count: finished,
            not_ok,
            has_failed_boot,
        })
    }

    /// Whether a trial still has the figures that the first release derived.
    fn is_outdated(&self, trial: &TrialRecord) -> bool {
        self.manifest.batch_of(trial).is_of_first_release()
            && trial.source != Source::Simulated
            && trial.status == Status::Ok
            && !older_runs::is_recomputed(trial)
            && !self.trial_folder(&trial.id).join(file_names::SETUP).exists()
    }

    pub fn write_tables(&self, dataset: &Dataset, summary: &Summary) -> Result<()> {
        text_file::replace(&self.path.join(TRIALS_CSV), dataset.data().to_csv()?)?;
        text_file::replace(&self.path.join(SUMMARY_CSV), summary::data(summary).to_csv()?)
    }
}

fn read_traces(trial_folder: &Path) -> Traces {
    let read = |name| fs::read_to_string(trial_folder.join(name)).unwrap_or_default();
    Traces::read(&read(file_names::SERIES), &read(REUSE_FILE))
}

/// Returns the cells that each batch's trials get in the tables: their testbed, their batch and their labels.
pub(super) fn notes_by_batch(manifest: &Manifest) -> Vec<Facts> {
    let batches = manifest.all_batches();
    let notes = |((batch, testbed), number): ((&Manifest, String), usize)| {
        let mut notes = Facts::from([(column::TESTBED.to_owned(), testbed)]);
        // The simulator has no drift, so its batches are all alike.
        if batches.len() > 1 && batch.source != Source::Simulated {
            notes.insert(column::BATCH_NUMBER.into(), number.to_string());
        }
        notes.extend(
            batch.labels.iter().map(|(key, value)| (format!("{}{key}", column::LABEL_PREFIX), value.clone())),
        );
        notes
    };
    batches.iter().zip(testbeds::names(batches)).zip(1..).map(notes).collect()
}

/// A note whose name is a factor's, as `testbed` can be after a merge, is left out.
pub(super) fn add_notes(trial: &mut TrialRecord, notes_by_batch: &[Facts]) {
    let notes = notes_by_batch.get(trial.batch).into_iter().flatten();
    let notes = notes.filter(|(name, _)| !trial.requested.contains_key(*name));
    trial.details.extend(notes.map(|(name, text)| (name.clone(), text.clone())));
}

pub(super) fn context_of(manifest: &Manifest, is_unfinished: bool) -> RunContext {
    let experiment = &manifest.experiment;
    let dut_fact = |name: &str| {
        manifest.all_batches().iter().find_map(|batch| batch.hosts.get(&Role::Dut.to_string())?.get(name))
    };
    let samples_boots = manifest.merge.as_ref().is_some_and(|merge| merge.samples_boots);
    let mut pending_rates = Vec::new();
    if is_unfinished && let Some(rates) = experiment.factors.get(column::RATE_GBPS) {
        pending_rates.extend(rates.iter().filter_map(Value::as_f64));
    }
    RunContext {
        question: experiment.question.clone(),
        planned_boots: if samples_boots { None } else { Some(experiment.boots) },
        precision_pct: experiment.precision_pct,
        is_search: experiment.search.is_some(),
        stated_delivered_pct: experiment.search.as_ref().map(|search| search.delivered_pct),
        is_unfinished,
        pending_rates,
        hypervisor: dut_fact("virtual_machine").cloned(),
        has_bounce_buffers: dut_fact("swiotlb").is_some(),
        gated_metrics: Vec::new(),
    }
}
