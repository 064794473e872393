//! Which finished points an extension measures again.
//!
//! A point is compared with its baseline within a batch, so that drift between nights cannot pass for an effect.
//! So where one of the two has trials to run, the other gets as many.

use std::collections::BTreeMap;

use iommu_lab_types::{IommuMode, Settings, Status, TrialRecord, column, describe};
use itertools::Itertools;

use crate::config::{Experiment, Repetition};
use crate::plan::scheduler::Scheduler;

/// Returns the repetitions that `experiment` needs after the `kept` trials, with those that it has already.
pub fn repetitions(experiment: &Experiment, kept: &[TrialRecord]) -> Vec<Repetition> {
    // A search chooses each point's rates anew, so no rate is known to be needed.
    if experiment.search.is_some() {
        return Vec::new();
    }
    let plan = Scheduler::after(experiment, kept).plan();
    let due = plan.trials().counts_by(|trial| trial.point);
    let due_of = |point: usize| due.get(&point).map_or(0, |count| *count as u32);
    let finished = kept.iter().into_group_map_by(|trial| trial.point - 1);
    let can_run = |point: &usize| {
        finished
            .get(point)
            .is_none_or(|trials| trials.iter().any(|trial| trial.status != Status::Unsupported))
    };

    let mut wanted: BTreeMap<usize, u32> = BTreeMap::new();
    for [point, baseline] in comparisons(experiment, &plan.points, can_run) {
        // A baseline's further runs alone are no reason to repeat a point that has been measured beside it.
        let is_new = !finished.contains_key(&baseline);
        for (index, runs) in [(baseline, due_of(point)), (point, if is_new { due_of(baseline) } else { 0 })] {
            if runs > due_of(index) {
                let most = wanted.entry(index).or_default();
                *most = runs.max(*most);
            }
        }
    }
    let mut repetitions = experiment.repetitions.clone();
    for (index, runs) in wanted {
        let point = plan.points[index].clone();
        let after =
            finished.get(&index).into_iter().flatten().map(|trial| trial.repeat).max().unwrap_or_default();
        repetitions.retain(|earlier| earlier.point != point);
        repetitions.push(Repetition { point, after, runs });
    }
    repetitions
}

/// Returns each point with each of its baselines: its twin without translation, and its twin in the experiment's `baseline`.
fn comparisons(
    experiment: &Experiment,
    points: &[Settings],
    can_run: impl Fn(&usize) -> bool,
) -> Vec<[usize; 2]> {
    let twins = |key: &str, value: &str, also_free: &[&str]| {
        let mut free = [&[key], also_free].concat();
        free.extend(followers(points, key));
        let load = |index: &usize| {
            describe(points[*index].iter().filter(|(name, _)| !free.contains(&name.as_str())))
        };
        let has_value = |index: &usize| points[*index].get(key).is_some_and(|own| own.to_string() == value);
        let baselines = (0..points.len()).filter(has_value).filter(&can_run).into_group_map_by(load);
        (0..points.len()).map(|index| baselines.get(&load(&index)).map(|found| found[0])).collect_vec()
    };
    let mut untranslated = vec![None; points.len()];
    // Where a kernel has no point without translation, another's stands in.
    let leeways: [&[&str]; 2] = [&[column::DPDK_DRIVER], &[column::DPDK_DRIVER, column::KERNEL]];
    for (also_free, mode) in leeways.into_iter().cartesian_product([IommuMode::Off, IommuMode::Passthrough]) {
        for (twin, candidate) in
            untranslated.iter_mut().zip(twins(column::IOMMU, &mode.to_string(), also_free))
        {
            *twin = twin.or(candidate);
        }
    }
    let chosen = experiment.question.baseline.as_ref().map(|(key, value)| twins(key, value, &[]));
    let pairs = [untranslated].into_iter().chain(chosen).flat_map(|twins| twins.into_iter().enumerate());
    pairs
        .filter_map(|(point, twin)| Some([point, twin?]))
        .filter(|[point, twin]| point != twin && can_run(point))
        .collect()
}

/// Returns the factors that only change along with `key`.
fn followers<'a>(points: &'a [Settings], key: &str) -> Vec<&'a str> {
    let combinations = |keys: &[&str]| {
        points
            .iter()
            .map(|point| describe(keys.iter().filter_map(|key| point.get_key_value(*key))))
            .unique()
            .count()
    };
    let values = combinations(&[key]);
    let names = points.iter().take(1).flat_map(Settings::keys).map(String::as_str);
    names.filter(|name| combinations(&[name]) == values && combinations(&[key, name]) == values).collect()
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::{Source, Value};

    use super::*;
    use crate::plan::{Plan, PointIndex};

    fn experiment(modes: &[&str], mtus: &[u32], runs: u32) -> Experiment {
        let mut experiment = Experiment::default();
        experiment.runs = runs;
        experiment.factors.insert("iommu".into(), modes.iter().map(Value::text).collect());
        experiment.factors.insert("mtu".into(), mtus.iter().copied().map(Value::from).collect());
        experiment
    }

    /// Returns the trials that each point gets when a finished run of `earlier` is extended.
    fn due(earlier: &Experiment, mut later: Experiment) -> Vec<String> {
        let plan = Plan::new(earlier);
        let index = PointIndex::of(&later.points());
        let record = |trial: &crate::plan::Trial| TrialRecord {
            point: index.find(&plan.points[trial.point]).unwrap() + 1,
            repeat: trial.repeat,
            ..TrialRecord::of(plan.points[trial.point].clone(), Source::Measured)
        };
        let kept = plan.trials().map(record).collect_vec();
        later.repetitions = repetitions(&later, &kept);
        let plan = Scheduler::after(&later, &kept).plan();
        let counts = plan.trials().counts_by(|trial| trial.point).into_iter().sorted();
        counts.map(|(point, count)| format!("{} {count}", plan.points[point].values().join(" "))).collect()
    }

    #[test]
    fn only_a_point_that_is_compared_with_a_new_one_is_measured_again() {
        let first = experiment(&["off", "lazy"], &[1500], 3);
        assert_eq!(
            due(&first, experiment(&["off", "lazy"], &[1500, 9000], 3)),
            ["off 9000 3", "lazy 9000 3"]
        );
        assert_eq!(due(&first, experiment(&["off", "lazy"], &[1500], 5)), ["off 1500 2", "lazy 1500 2"]);
        assert_eq!(
            due(&first, experiment(&["off", "lazy", "strict"], &[1500], 3)),
            ["off 1500 3", "strict 1500 3"]
        );
        assert_eq!(
            due(&first, experiment(&["off", "lazy", "strict"], &[1500], 4)),
            ["off 1500 4", "lazy 1500 1", "strict 1500 4"]
        );
        assert_eq!(due(&experiment(&["lazy"], &[1500], 3), first.clone()), ["off 1500 3", "lazy 1500 3"]);

        let mut by_mtu = experiment(&["lazy"], &[1500, 3000, 9000], 3);
        by_mtu.question.baseline = Some(("mtu".into(), "1500".into()));
        assert_eq!(due(&experiment(&["lazy"], &[1500, 3000], 3), by_mtu), ["lazy 1500 3", "lazy 9000 3"]);
    }
}
