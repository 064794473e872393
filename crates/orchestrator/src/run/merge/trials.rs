//! Gives each trial of the inputs one place in the merged run.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};
use indexmap::IndexMap;
use indexmap::map::Entry;
use iommu_lab_types::{Source, Status, TrialRecord, describe};
use itertools::Itertools;

use super::{Batch, Input, is_same_batch};
use crate::base::error::bad_input;
use crate::config::Experiment;
use crate::plan::{PointIndex, Trial};
use crate::run::folder::CopiedTrial;
use crate::testbed::sim;

/// Returns the distinct trials, and how many were copies of those.
pub(super) fn renumbered<'a>(
    inputs: &'a [Input],
    batches: &[Batch<'_>],
    experiment: &Experiment,
) -> Result<(Vec<CopiedTrial<'a>>, usize)> {
    let mut trials = distinct(inputs, batches)?;
    let duplicates = inputs.iter().map(|input| input.trials.len()).sum::<usize>() - trials.len();
    let points = experiment.points();
    let index = PointIndex::of(&points);
    // Trials of the merged run's seed keep their numbers where they can. On the simulator, a later extension would
    // otherwise repeat one of them under another number.
    let has_other_seed =
        |trial: &TrialRecord| batches[trial.batch].manifest.experiment.seed != experiment.seed;
    trials.sort_by_key(|trial| (has_other_seed(&trial.new), trial.new.batch, trial.new.repeat));
    let mut taken = HashSet::new();
    let mut displaced = Vec::new();
    for CopiedTrial { new, .. } in &mut trials {
        let point = index
            .find(&new.requested)
            .with_context(|| format!("no run's experiment has {}", describe(&new.requested)))?;
        new.point = point + 1;
        new.requested = points[point].clone();
        if !taken.insert((new.point, new.repeat)) {
            displaced.push(new);
        }
    }
    let mut last_given: HashMap<usize, u32> = HashMap::new();
    for trial in displaced {
        let repeat = last_given.entry(trial.point).or_default();
        *repeat += 1;
        while !taken.insert((trial.point, *repeat)) {
            *repeat += 1;
        }
        trial.repeat = *repeat;
    }
    for CopiedTrial { old, new, .. } in &mut trials {
        new.id = Trial::new(new.point - 1, &new.requested, new.repeat, experiment.seed).id;
        new.first_id = Some(first_id(old).to_owned()).filter(|first| *first != new.id);
    }
    Ok((trials, duplicates))
}

fn first_id(trial: &TrialRecord) -> &str {
    trial.first_id.as_ref().unwrap_or(&trial.id)
}

fn distinct<'a>(inputs: &'a [Input], batches: &[Batch<'_>]) -> Result<Vec<CopiedTrial<'a>>> {
    let mut trials: IndexMap<(&str, String), CopiedTrial<'_>> = IndexMap::new();
    for input in inputs {
        for old in &input.trials {
            let manifest = input.folder.manifest.batch_of(old);
            let Some(batch) = batches.iter().position(|batch| is_same_batch(batch.manifest, manifest)) else {
                continue;
            };
            let mut new = TrialRecord { batch, ..old.clone() };
            new.requested.extend(batches[batch].added.clone());
            // A simulated trial follows from its id alone, so running it twice gives no second sample.
            let occasion = if old.source == Source::Simulated {
                let revision = manifest.hosts.get(sim::HOST).and_then(|facts| facts.get(sim::REVISION));
                format!("{revision:?} {}", describe(&batches[batch].added))
            } else {
                old.started_at.clone()
            };
            match trials.entry((first_id(old), occasion)) {
                Entry::Vacant(entry) => {
                    _ = entry.insert(CopiedTrial { input: &input.folder, old: old.clone(), new })
                }
                Entry::Occupied(entry) => check_agreement(entry.get(), input, old)?,
            }
        }
    }
    // An input may be a copy from before `--retry-failed` replaced some of its trials.
    let attempt_of = |trial: &CopiedTrial<'_>| (trial.new.batch, first_id(&trial.old).to_owned());
    let last_attempts = trials
        .values()
        .map(|trial| (attempt_of(trial), trial.old.started_at.clone()))
        .into_grouping_map()
        .max();
    let is_replaced = |trial: &CopiedTrial<'_>| {
        trial.old.status != Status::Ok && last_attempts[&attempt_of(trial)] != trial.old.started_at
    };
    Ok(trials.into_values().filter(|trial| !is_replaced(trial)).collect())
}

fn check_agreement(kept: &CopiedTrial<'_>, input: &Input, copy: &TrialRecord) -> Result<()> {
    let differs =
        |(name, figure): (&String, &f64)| copy.metrics.get(name).is_some_and(|other| other != figure);
    // A later simulator can give further metrics. On hosts, one that is absent was emptied by `recompute`.
    let has_same_metrics = copy.source == Source::Simulated || copy.metrics.len() == kept.old.metrics.len();
    if kept.old.status == copy.status && has_same_metrics && !kept.old.metrics.iter().any(differs) {
        return Ok(());
    }
    Err(bad_input(format!(
        "{} and {} both have trial {}, with different figures; run `iommu-lab recompute` on both, or leave one out",
        kept.input.path.display(),
        input.name(),
        copy.id
    )))
}
