//! `run.json`: what a run is of, where it ran, and how it has grown.

use std::time::SystemTime;

use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source, TrialRecord};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::base::clock::now;
use crate::base::hash::short_hash;
use crate::base::process;
use crate::config::{Experiment, Overrides};

const FIRST_FORMAT: u32 = 1;
/// A shard, an extended run and a merged one have this, since a program that knows only the first would misread them.
pub(super) const NEWEST_FORMAT: u32 = 2;

/// The content of `run.json`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    pub iommu_lab_version: String,
    /// Tells this run's trials from those of any other. Runs of release 9d025b0 have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run_id: Option<String>,
    pub started_at: String,
    pub source: Source,
    pub experiment: Experiment,
    pub overrides: Overrides,
    #[serde(default)]
    pub invocation: Invocation,
    /// With a `precision` or a search, this is only what was expected at the start.
    pub planned_trials: usize,
    /// The facts about each host, as it was before any change.
    pub hosts: IndexMap<String, Facts>,
    /// What `--label` gave.
    #[serde(default, skip_serializing_if = "Facts::is_empty")]
    pub labels: Facts,
    /// If the run was extended or merged, each batch of its trials as that began. They have no batches of their own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<Manifest>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merge: Option<Merge>,
}

/// How a merged run was made.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    /// The runs, as they were named.
    pub inputs: Vec<String>,
    /// What `--factor` gave.
    pub factors: Vec<String>,
    /// How many of the run's batches, from the first on, were copied from those runs.
    pub batches: usize,
    /// Whether a point's boots count as its samples, although the experiment asks for only one.
    pub samples_boots: bool,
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
            format_version: if experiment.shard.is_some() { NEWEST_FORMAT } else { FIRST_FORMAT },
            iommu_lab_version: env!("CARGO_PKG_VERSION").into(),
            run_id: Some(short_hash(format!("{} {:?}", process::who(), SystemTime::now()))),
            started_at: now(),
            source,
            experiment: experiment.clone(),
            overrides: overrides.clone(),
            invocation: invocation.clone(),
            planned_trials,
            hosts,
            labels: Facts::new(),
            batches: Vec::new(),
            merge: None,
        }
    }

    /// Returns this manifest as that of a run which is merged from `batches`.
    pub fn merged_from(self, batches: Vec<Self>, merge: Merge) -> Self {
        Self { format_version: NEWEST_FORMAT, batches, merge: Some(merge), ..self }
    }

    /// Takes over the experiment of a new batch. The batch itself is kept if it is to have trials.
    pub(super) fn extend(&mut self, batch: Self, has_trials: bool) {
        self.batches = self.all_batches().to_vec();
        self.format_version = NEWEST_FORMAT;
        self.experiment = batch.experiment.clone();
        self.overrides = batch.overrides.clone();
        self.invocation = batch.invocation.clone();
        self.planned_trials = batch.planned_trials;
        if has_trials {
            self.batches.push(batch);
        }
    }

    /// Returns at least one. A run that was neither extended nor merged is its own only batch.
    pub fn all_batches(&self) -> &[Self] {
        if self.batches.is_empty() { std::slice::from_ref(self) } else { &self.batches }
    }

    pub fn batch_of(&self, trial: &TrialRecord) -> &Self {
        self.all_batches().get(trial.batch).unwrap_or(self)
    }

    /// Returns the batch that further trials would join.
    pub fn last_batch(&self) -> &Self {
        self.batches.last().unwrap_or(self)
    }

    pub(super) fn last_batch_mut(&mut self) -> &mut Self {
        match self.batches.len() {
            0 => self,
            count => &mut self.batches[count - 1],
        }
    }

    /// Whether all its batches were copied by `merge`. Further trials then need a batch of their own.
    pub fn is_only_merged(&self) -> bool {
        self.merge.as_ref().is_some_and(|merge| merge.batches == self.batches.len())
    }

    /// Returns the labels of all batches. Where they differ, it lists the values.
    pub fn all_labels(&self) -> Facts {
        let batches = self.all_batches();
        let keys = batches.iter().flat_map(|batch| batch.labels.keys()).unique();
        keys.map(|key| {
            (key.clone(), batches.iter().filter_map(|batch| batch.labels.get(key)).unique().join(", "))
        })
        .collect()
    }

    /// Whether release 9d025b0 began the run or the batch. Its trials have no `setup.json`, and some of their figures are wrong.
    pub fn is_of_first_release(&self) -> bool {
        self.run_id.is_none()
    }
}
