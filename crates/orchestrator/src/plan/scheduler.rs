//! Which trials are due. With a `precision` or a search, that follows from those that have finished.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use iommu_lab_model::wall::{Probe, Search};
use iommu_lab_model::{Repeats, SamplingUnit};
use iommu_lab_types::catalogue::{self, Use};
use iommu_lab_types::{Role, Settings, Status, TrialRecord, column, describe};
use itertools::Itertools;

use crate::config::{Experiment, Repetition};
use crate::factor;
use crate::plan::{Group, Plan, PointIndex, Trial, shards};

pub struct Scheduler {
    experiment: Experiment,
    points: Vec<Settings>,
    configurations: Vec<BootConfiguration>,
    /// The finished trials of each point, by repeat.
    finished: Vec<BTreeMap<u32, Finished>>,
    /// By the index of their point.
    repetitions: HashMap<usize, Repetition>,
}

/// The points that can run within one boot.
struct BootConfiguration {
    /// The settings that take a reboot.
    boot: Settings,
    series: Vec<RateSeries>,
}

/// The indices of the points that differ only in a searched rate, by rising rate. Without a search, each
/// point is a series of its own.
type RateSeries = Vec<usize>;

/// What a finished trial contributes to deciding the next ones.
struct Finished {
    is_ok: bool,
    /// Its throughput, and the other metrics that `precision` is about.
    figures: Vec<(&'static str, f64)>,
    boot_id: Option<String>,
}

impl Finished {
    fn of(trial: &TrialRecord) -> Self {
        let is_ok = trial.status == Status::Ok;
        let mut figures = Vec::new();
        if is_ok {
            let metrics = catalogue::metrics_for(Use::Precision);
            figures
                .extend(metrics.filter_map(|metric| Some((metric.name, *trial.metrics.get(metric.name)?))));
        }
        Self { is_ok, figures, boot_id: trial.boot_id.clone() }
    }

    fn figure(&self, metric: &str) -> Option<f64> {
        self.figures.iter().find(|(name, _)| *name == metric).map(|(_, figure)| *figure)
    }
}

impl Scheduler {
    pub fn new(experiment: &Experiment) -> Self {
        let points = experiment.points();
        let index = PointIndex::of(if experiment.repetitions.is_empty() { &[] } else { &points });
        let with_its_point =
            |repetition: &Repetition| Some((index.find(&repetition.point)?, repetition.clone()));
        Self {
            repetitions: experiment.repetitions.iter().filter_map(with_its_point).collect(),
            experiment: experiment.clone(),
            configurations: boot_configurations(&points, experiment),
            finished: points.iter().map(|_| BTreeMap::new()).collect(),
            points,
        }
    }

    /// Returns the scheduler of a run in which `trials` have finished.
    pub fn after<'a>(experiment: &Experiment, trials: impl IntoIterator<Item = &'a TrialRecord>) -> Self {
        let mut scheduler = Self::new(experiment);
        for trial in trials {
            scheduler.note(trial);
        }
        scheduler
    }

    /// Takes a finished trial into account.
    pub fn note(&mut self, trial: &TrialRecord) {
        // A record counts its points from 1.
        if let Some(finished) = self.finished.get_mut(trial.point.wrapping_sub(1)) {
            finished.insert(trial.repeat, Finished::of(trial));
        }
    }

    pub fn point(&self, trial: &Trial) -> &Settings {
        &self.points[trial.point]
    }

    /// Returns the trials that are due now, under their boots. There are none once the run is complete.
    pub fn plan(&self) -> Plan {
        let mut groups = Vec::new();
        for pass in 0..self.experiment.boots {
            for (configuration, BootConfiguration { boot, .. }) in self.configurations.iter().enumerate() {
                let must_boot = |role: &Role| {
                    !factor::settings_of(*role, boot).is_empty()
                        || (*role == Role::Dut && self.experiment.boots > 1)
                };
                let reboots = Role::BOTH.into_iter().filter(must_boot).collect();
                let mut group =
                    Group { boot: boot.clone(), reboots, trials: Vec::new(), configuration, pass };
                group.trials = self.due(&group);
                if !group.trials.is_empty() {
                    groups.push(group);
                }
            }
        }
        Plan { points: self.points.clone(), groups, switch: self.experiment.switch }
    }

    /// Returns the trials that are due within one boot, in rounds of one repeat each. Sorting a round by its
    /// ids shuffles it, and a resumed run finds the same order.
    pub fn due(&self, group: &Group) -> Vec<Trial> {
        let all_series = &self.configurations[group.configuration].series;
        let due = all_series.iter().flat_map(|series| self.due_in_series(series, group.pass));
        // A repeated baseline takes turns with the new points, although its runs have higher numbers.
        let round = |trial: &Trial| {
            trial
                .repeat
                .saturating_sub(self.repetitions.get(&trial.point).map_or(0, |repetition| repetition.after))
        };
        due.sorted_by(|a, b| (round(a), &a.id).cmp(&(round(b), &b.id))).collect()
    }

    fn due_in_series(&self, series: &[usize], pass: u32) -> Vec<Trial> {
        let complete = |point: &usize| self.missing_trials(*point, self.runs_wanted(*point), pass);
        let Some(search) = self.search() else { return series.iter().flat_map(complete).collect() };
        // A search finishes the rates that it has begun before it chooses another.
        let begun = series.iter().filter(|point| !self.finished[**point].is_empty());
        let unfinished = begun.flat_map(complete).collect_vec();
        if !unfinished.is_empty() {
            return unfinished;
        }
        let next = search.next(&self.probes(series)).into_iter();
        next.flat_map(|(index, runs)| self.missing_trials(series[index], runs, pass)).collect()
    }

    /// Returns those of a point's first `runs` trials that belong to this pass and have not finished.
    fn missing_trials(&self, point: usize, runs: u32, pass: u32) -> impl Iterator<Item = Trial> {
        let repeats = (pass + 1..=runs).step_by(self.experiment.boots as usize);
        let missing = repeats.filter(move |repeat| !self.finished[point].contains_key(repeat));
        missing.map(move |repeat| Trial::new(point, &self.points[point], repeat, self.experiment.seed))
    }

    /// Returns how many trials a search will add to those that are due, if its results are consistent.
    pub fn trials_to_come(&self) -> usize {
        let Some(search) = self.search() else { return 0 };
        let of_series = |series: &RateSeries| {
            let probes = self.probes(series);
            let next = search.next(&probes).into_iter();
            let due = next.map(|(index, runs)| runs.saturating_sub(probes[index].attempts));
            search.trials_left(&probes).saturating_sub(due.sum()) as usize
        };
        self.configurations.iter().flat_map(|configuration| &configuration.series).map(of_series).sum()
    }

    pub fn finished_trials(&self) -> usize {
        self.finished.iter().map(BTreeMap::len).sum()
    }

    /// Returns how many series of rates there are, each of which gets a search of its own.
    pub fn lines(&self) -> usize {
        self.configurations.iter().map(|configuration| configuration.series.len()).sum()
    }

    fn search(&self) -> Option<Search> {
        let delivered_pct = self.experiment.search.as_ref()?.delivered_pct;
        Some(Search { delivered_pct, runs: self.experiment.runs })
    }

    /// Returns what is known so far of each rate of a series.
    fn probes(&self, series: &[usize]) -> Vec<Probe> {
        let probe = |point: &usize| {
            let finished = &self.finished[*point];
            let gbps = finished.values().filter_map(|trial| trial.figure(column::THROUGHPUT_GBPS));
            let delivered_pct = gbps.map(|gbps| 100.0 * gbps / rate(&self.points[*point])).collect();
            Probe { attempts: finished.len() as u32, delivered_pct }
        };
        series.iter().map(probe).collect()
    }

    /// Returns how many runs a point should have. That is one more than it has, for as long as its interval
    /// is too wide and its last run gave a result.
    fn runs_wanted(&self, point: usize) -> u32 {
        let finished = &self.finished[point];
        let repeated =
            self.repetitions.get(&point).map(|repetition| repetition.after.saturating_add(repetition.runs));
        let runs = self.experiment.runs.max(repeated.unwrap_or_default());
        let Some((&last_repeat, last_trial)) = finished.last_key_value() else { return runs };
        let is_complete = last_repeat >= runs && finished.len() == last_repeat as usize;
        let needs_another = is_complete
            && last_repeat < self.experiment.most_runs()
            && last_trial.is_ok
            && self.is_imprecise(point);
        runs.max(last_repeat) + u32::from(needs_another)
    }

    /// Whether an interval of a point is wider than the experiment's `precision`.
    fn is_imprecise(&self, point: usize) -> bool {
        let Some(precision_pct) = self.experiment.precision_pct else { return false };
        catalogue::metrics_for(Use::Precision).any(|metric| {
            let trials = self.finished[point].values();
            let figures =
                trials.filter_map(|trial| Some((trial.figure(metric.name)?, trial.boot_id.as_deref())));
            let repeats = Repeats::by(SamplingUnit::for_planned_boots(self.experiment.boots), figures);
            repeats.estimate().is_some_and(|estimate| !estimate.is_within(precision_pct))
        })
    }
}

/// Groups the points of the shard, or all of them, by the settings that take a reboot, and within those into series.
fn boot_configurations(points: &[Settings], experiment: &Experiment) -> Vec<BootConfiguration> {
    let is_search = experiment.search.is_some();
    let mut by_boot: IndexMap<String, (Settings, IndexMap<String, RateSeries>)> = IndexMap::new();
    let own = experiment.shard.map(|shard| shards::points_of(shard, points, experiment));
    for (index, point) in points.iter().enumerate() {
        if own.as_ref().is_some_and(|own| !own.contains(&index)) {
            continue;
        }
        let boot = factor::boot_settings(point, experiment.switch);
        let series_name = describe(point.iter().filter(|(key, _)| !is_search || *key != column::RATE_GBPS));
        let (_, by_series) = by_boot.entry(describe(&boot)).or_insert((boot, IndexMap::new()));
        by_series.entry(series_name).or_default().push(index);
    }
    let by_rising_rate = |series: RateSeries| {
        series.into_iter().sorted_by(|a, b| rate(&points[*a]).total_cmp(&rate(&points[*b]))).collect()
    };
    // Points that take no reboot of the DUT rely on the boot that it was found in, so they go first.
    by_boot
        .into_values()
        .sorted_by_key(|(boot, _)| !factor::settings_of(Role::Dut, boot).is_empty())
        .map(|(boot, by_series)| BootConfiguration {
            boot,
            series: by_series.into_values().map(by_rising_rate).collect(),
        })
        .collect()
}

fn rate(point: &Settings) -> f64 {
    point.get(column::RATE_GBPS).and_then(|rate| rate.as_f64()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::{Source, Value};
    use proptest::prelude::*;

    use super::*;
    use crate::config::WallSearch;

    fn experiment(runs: u32, boots: u32) -> Experiment {
        let mut experiment = Experiment::default();
        experiment.runs = runs;
        experiment.boots = boots;
        experiment.factors.insert("iommu".into(), ["off", "lazy"].map(Value::text).into());
        experiment
    }

    fn searching(runs: u32, boots: u32) -> Experiment {
        let mut experiment = experiment(runs, boots);
        experiment
            .factors
            .insert("rate_gbps".into(), (1..=20).rev().map(|step| Value::from(step * 10)).collect());
        experiment.search = Some(WallSearch { delivered_pct: 98.0 });
        experiment
    }

    /// Runs trials as the runner does, until `limit` of them are done. Returns the number of boots.
    fn run(
        experiment: &Experiment,
        done: &mut Vec<TrialRecord>,
        limit: usize,
        gbps: impl Fn(&Settings, u32) -> Option<f64>,
    ) -> usize {
        let mut scheduler = Scheduler::after(experiment, &*done);
        let mut boots = 0;
        while let groups @ [_, ..] = &scheduler.plan().groups[..] {
            for group in groups {
                boots += 1;
                while let trials @ [_, ..] = &scheduler.due(group)[..] {
                    for trial in trials {
                        if done.len() == limit {
                            return boots;
                        }
                        let gbps = gbps(scheduler.point(trial), trial.repeat);
                        let mut record = TrialRecord::of(scheduler.point(trial).clone(), Source::Simulated);
                        record.id = trial.id.clone();
                        record.point = trial.point + 1;
                        record.repeat = trial.repeat;
                        record.status = if gbps.is_some() { Status::Ok } else { Status::Failed };
                        record.metrics.extend(gbps.map(|gbps| (column::THROUGHPUT_GBPS.into(), gbps)));
                        scheduler.note(&record);
                        done.push(record);
                    }
                }
            }
        }
        boots
    }

    #[test]
    fn a_point_is_repeated_until_it_is_precise_or_at_its_limit_and_not_after_a_failure() {
        for (boots, expected_boots) in [(1, 2), (3, 15)] {
            let mut experiment = experiment(3, boots);
            (experiment.precision_pct, experiment.max_runs) = (Some(2.0), Some(12));
            let runs = |lazy: &dyn Fn(u32) -> Option<f64>| {
                let mut done = Vec::new();
                let gbps = |point: &Settings, repeat| {
                    if point["iommu"] == Value::text("off") { Some(100.0) } else { lazy(repeat) }
                };
                let boots = run(&experiment, &mut done, usize::MAX, gbps);
                ([1, 2].map(|point| done.iter().filter(|trial| trial.point == point).count()), boots)
            };
            assert_eq!(runs(&|repeat| Some(50.0 + f64::from(repeat % 3) * 10.0)), ([3, 12], expected_boots));
            assert!((4..12).contains(&runs(&|repeat| Some(50.0 + f64::from(repeat % 3) * 0.7)).0[1]));
            assert_eq!(runs(&|repeat| (repeat < 5).then_some(f64::from(repeat))).0, [3, 5]);
        }
    }

    #[test]
    fn a_search_stops_at_a_rate_that_gives_no_result() {
        let mut done = Vec::new();
        run(&searching(2, 1), &mut done, usize::MAX, |point, _| {
            Some(rate(point)).filter(|rate| *rate < 150.0)
        });
        assert_eq!(
            done.iter().map(|trial| rate(&trial.requested)).dedup().collect_vec(),
            [100.0, 150.0, 100.0, 150.0]
        );
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn a_search_brackets_any_wall_in_five_rates_wherever_it_is_stopped(
            wall in 0..=20u32, boots in 1..3u32, more_runs in 0..3u32, stop in 0..40usize, is_precise: bool,
        ) {
            let mut experiment = searching(boots + more_runs, boots);
            let wall = f64::from(wall * 10);
            experiment.precision_pct = if is_precise && boots == 1 { Some(2.0) } else { None };
            let gbps = |point: &Settings, _| Some(rate(point).min(wall + 1.0));
            let mut whole = Vec::new();
            let mut resumed = Vec::new();
            let boots_taken = run(&experiment, &mut whole, usize::MAX, gbps);
            run(&experiment, &mut resumed, stop, gbps);
            run(&experiment, &mut resumed, usize::MAX, gbps);
            let ids = |trials: &[TrialRecord]| trials.iter().map(|trial| trial.id.clone()).sorted().collect_vec();
            prop_assert_eq!(ids(&whole), ids(&resumed));
            prop_assert!(ids(&whole).iter().all_unique() && (boots > 1 || boots_taken == 2));
            let rates = whole.iter().map(|trial| rate(&trial.requested) as u32).unique().collect_vec();
            let ends = [wall as u32, wall as u32 + 10].into_iter().filter(|end| (10..=200).contains(end));
            prop_assert!(rates.len() <= 5 && { ends }.all(|end| rates.contains(&end)), "{rates:?}");
            let fresh = Scheduler::new(&experiment);
            prop_assert!(is_precise || whole.len() <= fresh.plan().trials().count() + fresh.trials_to_come());
        }
    }
}
