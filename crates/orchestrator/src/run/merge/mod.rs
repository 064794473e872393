//! Works out what one run made of several holds. Nothing here writes.

mod trials;

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use iommu_lab_analysis::{is_free_for_a_setting, words};
use iommu_lab_types::{Settings, Source, TrialRecord, Value, column};
use itertools::Itertools;

use crate::base::error::bad_input;
use crate::config::{Experiment, Shard};
use crate::plan::scheduler::Scheduler;
use crate::run::folder::testbeds::{self, Differences};
use crate::run::folder::{CopiedTrial, Manifest, Merge, RunFolder};

const MAX_NAMED: usize = 5;

pub struct Input {
    pub folder: RunFolder,
    pub trials: Vec<TrialRecord>,
    pub is_complete: bool,
}

pub struct Merged<'a> {
    pub manifest: Manifest,
    pub trials: Vec<CopiedTrial<'a>>,
    /// How many trials were left out because another input has them too.
    pub duplicates: usize,
    pub warnings: Vec<String>,
}

/// A batch of the merged run.
struct Batch<'a> {
    manifest: &'a Manifest,
    /// The first input that has it.
    input: &'a Input,
    /// Its values of the factors that `--factor` adds.
    added: Settings,
}

impl Input {
    pub fn read(folder: RunFolder) -> Result<Self> {
        Ok(Self { trials: folder.trials()?, is_complete: folder.is_complete()?, folder })
    }

    fn name(&self) -> String {
        self.folder.path.display().to_string()
    }

    /// Returns its experiment without the factors that an earlier merge added.
    fn experiment(&self) -> Experiment {
        let manifest = &self.folder.manifest;
        let mut experiment = manifest.experiment.clone();
        manifest.merge.iter().flat_map(|merge| &merge.factors).for_each(|key| experiment.drop_factor(key));
        experiment
    }
}

/// `factors` are `testbed` or the keys of labels.
pub fn merge<'a>(inputs: &'a [Input], factors: &[String]) -> Result<Merged<'a>> {
    let inherited =
        inputs.iter().flat_map(|input| &input.folder.manifest.merge).flat_map(|merge| &merge.factors);
    let factors = inherited.chain(factors).unique().cloned().collect_vec();
    let batches = batches_of(inputs, &factors)?;
    let Some(first) = batches.first() else {
        return Err(bad_input("none of the runs has a trial, so there is nothing to merge"));
    };
    check_methods(first.input, inputs)?;
    let mut warnings = check_testbeds(&batches)?;
    let experiment = experiment_of(first.input, inputs, &batches);
    let (trials, duplicates) = trials::renumbered(inputs, &batches, &experiment)?;

    let gaps = gaps(inputs);
    let missing =
        Scheduler::after(&experiment, trials.iter().map(|trial| &trial.new)).plan().trials().count();
    let missing = if gaps.is_empty() { 0 } else { missing };
    warnings.extend(gaps);
    let hosts_trials =
        trials.iter().map(|trial| &trial.new).filter(|trial| trial.source != Source::Simulated);
    let batches_by_point = hosts_trials.map(|trial| (trial.point, trial.batch)).unique().collect_vec();
    let merge = Merge {
        inputs: inputs.iter().map(Input::name).collect(),
        factors,
        batches: batches.len(),
        samples_boots: !batches_by_point.iter().map(|(point, _)| point).all_unique()
            || inputs.iter().any(|input| input.folder.manifest.experiment.boots > experiment.boots),
    };
    // Where sources are mixed, the run as a whole goes by the one that is furthest from hardware.
    let source = batches.iter().map(|batch| batch.manifest.source).max().unwrap_or(first.manifest.source);
    let Manifest { overrides, invocation, hosts, started_at, .. } = first.manifest;
    let mut manifest =
        Manifest::new(&experiment, overrides, invocation, trials.len() + missing, source, hosts.clone());
    manifest.started_at.clone_from(started_at);
    let manifest = manifest.merged_from(batches.iter().map(|batch| batch.manifest.clone()).collect(), merge);
    Ok(Merged { manifest, trials, duplicates, warnings })
}

fn is_same_batch(a: &Manifest, b: &Manifest) -> bool {
    a.run_id == b.run_id && a.started_at == b.started_at
}

/// Returns each batch that has a trial, once, by the time that it began.
fn batches_of<'a>(inputs: &'a [Input], factors: &[String]) -> Result<Vec<Batch<'a>>> {
    let mut batches: Vec<Batch<'_>> = Vec::new();
    for input in inputs {
        for trial in input.trials.iter().unique_by(|trial| trial.batch) {
            let manifest = input.folder.manifest.batch_of(trial);
            if !batches.iter().any(|batch| is_same_batch(batch.manifest, manifest)) {
                batches.push(Batch { manifest, input, added: Settings::new() });
            }
        }
    }
    batches.sort_by_key(|batch| &batch.manifest.started_at);
    let names = testbeds::names(&batches.iter().map(|batch| batch.manifest.clone()).collect_vec());
    for (batch, testbed) in batches.iter_mut().zip(names) {
        for key in factors {
            let value = if key == column::TESTBED { &testbed } else { label_of(batch, key)? };
            batch.added.insert(key.clone(), Value::text(value));
        }
    }
    Ok(batches)
}

fn label_of<'a>(batch: &Batch<'a>, key: &str) -> Result<&'a String> {
    let Some(value) = batch.manifest.labels.get(key) else {
        let input = batch.input.name();
        return Err(bad_input(format!(
            "--factor {key}: {input} has no such label. A factor is `testbed`, or a label that every run has; `run EXPERIMENT --out {input} --label {key}=VALUE` adds one"
        )));
    };
    if !is_free_for_a_setting(key) {
        return Err(bad_input(format!(
            "--factor {key}: a column of that name has another meaning; give the label another key"
        )));
    }
    Ok(value)
}

fn check_methods(first: &Input, inputs: &[Input]) -> Result<()> {
    let reference = first.experiment();
    for input in inputs {
        let experiment = input.experiment();
        let mut changes = experiment.changes_of_method(&reference);
        if changes.is_empty() && experiment.search != reference.search {
            changes.push("they differ in the share that counts as `delivered`".into());
        }
        if !changes.is_empty() {
            let [a, b] = [first, input].map(Input::name);
            return Err(bad_input(format!(
                "the trials of {a} and {b} were not measured alike. From the first to the second: {}. `iommu-lab report {a} {b}` lays them over each other",
                changes.join("; ")
            )));
        }
    }
    Ok(())
}

/// Refuses other hardware unless a factor tells it apart. Returns a warning for each small difference.
fn check_testbeds(batches: &[Batch<'_>]) -> Result<Vec<String>> {
    let mut warnings = Vec::new();
    for (a, b) in batches.iter().tuple_combinations().filter(|(a, b)| a.added == b.added) {
        let Differences { major, minor } = Differences::between(a.manifest, b.manifest);
        if !major.is_empty() {
            return Err(bad_input(format!(
                "{} and {} did not run on like testbeds: {}. With `--factor testbed` each keeps its own points",
                a.input.name(),
                b.input.name(),
                words::some_of(&major, MAX_NAMED)
            )));
        }
        warnings.extend(
            minor.into_iter().map(|difference| format!("the testbeds differ a little: {difference}")),
        );
    }
    Ok(warnings.into_iter().unique().take(MAX_NAMED).collect())
}

/// Returns the experiment that has every input's points, each with the added factors of the batches that ran it.
fn experiment_of(first: &Input, inputs: &[Input], batches: &[Batch<'_>]) -> Experiment {
    let with_added = |input: &Input, batch: &Batch<'_>| {
        let mut experiment = input.experiment();
        experiment.factors.extend(batch.added.iter().map(|(key, value)| (key.clone(), vec![value.clone()])));
        experiment
    };
    let mut experiments = Vec::new();
    for input in inputs {
        let own = input.folder.manifest.all_batches();
        let of_input =
            batches.iter().filter(|batch| own.iter().any(|other| is_same_batch(batch.manifest, other)));
        experiments.extend(of_input.map(|batch| with_added(input, batch)));
    }
    with_added(first, &batches[0]).united_with(&experiments)
}

/// Names the inputs that are unfinished, and the shards that are absent.
fn gaps(inputs: &[Input]) -> Vec<String> {
    let unfinished = inputs.iter().filter(|input| !input.is_complete);
    let mut gaps = unfinished.map(|input| format!("{} is unfinished", input.name())).collect_vec();
    let shard_of = |input: &Input| {
        let experiment = &input.folder.manifest.experiment;
        Some((serde_json::to_string(&experiment.factors).ok()?, experiment.shard?))
    };
    let present: HashSet<(String, Shard)> = inputs.iter().filter_map(shard_of).collect();
    let mut absent = BTreeSet::new();
    for (sweep, Shard { count, .. }) in present.iter().unique_by(|(sweep, shard)| (sweep, shard.count)) {
        let all = (1..=*count).map(|number| Shard { number, count: *count });
        absent.extend(
            all.filter(|shard| !present.contains(&(sweep.clone(), *shard)))
                .map(|shard| (shard.count, shard.number)),
        );
    }
    if !absent.is_empty() && !present.iter().map(|(sweep, _)| sweep).all_equal() {
        gaps.push("the shards are of different sweeps, so points may be missing; give each the same file and overrides".into());
    } else if !absent.is_empty() {
        let names = absent.iter().map(|(count, number)| format!("{number}/{count}")).collect_vec();
        gaps.push(format!("these shards are not among the runs: {}", words::some_of(&names, 2 * MAX_NAMED)));
    }
    gaps
}
