//! Which trials are due. With a `precision` or a search, that follows from those that have finished.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use iommu_lab_model::wall::{Probe, Search};
use iommu_lab_model::{Repeats, SamplingUnit};
use iommu_lab_types::{Role, Settings, Status, TrialRecord, column, describe};
use itertools::Itertools;

use crate::config::Experiment;
use crate::factor;
use crate::plan::{Group, Plan, Trial};

pub struct Scheduler {
    experiment: Experiment,
    points: Vec<Settings>,
    /// The settings that take a reboot, each with its lines: the points that differ only in a searched
    /// rate, by rising rate. Without a search, each point is a line.
    configurations: Vec<(Settings, Vec<Vec<usize>>)>,
    /// For each point, by repeat.
    finished: Vec<BTreeMap<u32, Finished>>,
}

struct Finished {
    /// Those of `column::PRECISE`; `None` if the trial gave no result.
    figures: Option<[Option<f64>; 2]>,
    boot_id: Option<String>,
}

impl Scheduler {
    pub fn new(experiment: &Experiment) -> Self {
        let points = experiment.points();
        let mut configurations: IndexMap<String, (Settings, IndexMap<String, Vec<usize>>)> = IndexMap::new();
        for (index, point) in points.iter().enumerate() {
            let boot: Settings =
                point.clone().into_iter().filter(|(key, _)| factor::needs_boot(key)).collect();
            let line = describe(
                point.iter().filter(|(key, _)| experiment.search.is_none() || *key != column::RATE_GBPS),
            );
            let (_, lines) = configurations.entry(describe(&boot)).or_insert((boot, IndexMap::new()));
            lines.entry(line).or_default().push(index);
        }
        let by_rate = |line: Vec<usize>| {
            line.into_iter().sorted_by(|a, b| rate(&points[*a]).total_cmp(&rate(&points[*b]))).collect()
        };
        let configurations = configurations
            .into_values()
            .map(|(boot, lines)| (boot, lines.into_values().map(by_rate).collect()));
        Self {
            experiment: experiment.clone(),
            configurations: configurations.collect(),
            finished: points.iter().map(|_| BTreeMap::new()).collect(),
            points,
        }
    }

    pub fn after<'a>(experiment: &Experiment, trials: impl IntoIterator<Item = &'a TrialRecord>) -> Self {
        let mut scheduler = Self::new(experiment);
        trials.into_iter().for_each(|trial| scheduler.note(trial));
        scheduler
    }

    pub fn note(&mut self, trial: &TrialRecord) {
        let figures = (trial.status == Status::Ok)
            .then(|| column::PRECISE.map(|name| trial.metrics.get(name).copied()));
        if let Some(finished) = self.finished.get_mut(trial.point.wrapping_sub(1)) {
            finished.insert(trial.repeat, Finished { figures, boot_id: trial.boot_id.clone() });
        }
    }

    pub fn point(&self, trial: &Trial) -> &Settings {
        &self.points[trial.point]
    }

    /// The trials that are due now, under their boots. None are once the run is complete.
    pub fn plan(&self) -> Plan {
        let passes = (0..self.experiment.boots).cartesian_product(self.configurations.iter().enumerate());
        let group = |(pass, (configuration, (boot, _))): (u32, (usize, &(Settings, _)))| {
            let must_boot = |role: &Role| {
                !factor::settings_of(*role, boot).is_empty()
                    || (*role == Role::Dut && self.experiment.boots > 1)
            };
            let reboots = [Role::Dut, Role::Generator].into_iter().filter(must_boot).collect();
            let mut group = Group { boot: boot.clone(), reboots, trials: Vec::new(), configuration, pass };
            group.trials = self.due(&group);
            group
        };
        Plan {
            points: self.points.clone(),
            groups: passes.map(group).filter(|group| !group.trials.is_empty()).collect(),
        }
    }

    /// In whole rounds. Sorting a round by its ids shuffles it, and a resumed run finds the same order.
    pub fn due(&self, group: &Group) -> Vec<Trial> {
        let missing = |point: usize, runs: u32| {
            let repeats = (group.pass + 1..=runs).step_by(self.experiment.boots as usize);
            let missing = repeats.filter(move |repeat| !self.finished[point].contains_key(repeat));
            missing.map(move |repeat| Trial::new(point, &self.points[point], repeat, self.experiment.seed))
        };
        let of_line = |line: &Vec<usize>| {
            let begun = line
                .iter()
                .filter(|point| self.experiment.search.is_none() || !self.finished[**point].is_empty());
            let unfinished = begun.flat_map(|point| missing(*point, self.runs_wanted(*point))).collect_vec();
            match self.search().filter(|_| unfinished.is_empty()) {
                Some(search) => search
                    .next(&self.probes(line))
                    .into_iter()
                    .flat_map(|(at, runs)| missing(line[at], runs))
                    .collect(),
                None => unfinished,
            }
        };
        let lines = &self.configurations[group.configuration].1;
        lines.iter().flat_map(of_line).sorted_by(|a, b| (a.repeat, &a.id).cmp(&(b.repeat, &b.id))).collect()
    }

    /// Those that a search will add to the ones that are due, if nothing surprises it.
    pub fn trials_to_come(&self) -> usize {
        let Some(search) = self.search() else { return 0 };
        let of_line = |line: &Vec<usize>| {
            let probes = self.probes(line);
            let due =
                search.next(&probes).into_iter().map(|(at, runs)| runs.saturating_sub(probes[at].attempts));
            search.trials_left(&probes).saturating_sub(due.sum()) as usize
        };
        self.configurations.iter().flat_map(|(_, lines)| lines).map(of_line).sum()
    }

    pub fn finished_trials(&self) -> usize {
        self.finished.iter().map(BTreeMap::len).sum()
    }

    pub fn lines(&self) -> usize {
        self.configurations.iter().map(|(_, lines)| lines.len()).sum()
    }

    fn search(&self) -> Option<Search> {
        let delivered_pct = self.experiment.search.as_ref()?.delivered_pct;
        Some(Search { delivered_pct, runs: self.experiment.runs })
    }

    fn probes(&self, line: &[usize]) -> Vec<Probe> {
        let probe = |point: &usize| {
            let gbps = self.finished[*point].values().filter_map(|trial| trial.figures?[0]);
            let delivered_pct = gbps.map(|gbps| 100.0 * gbps / rate(&self.points[*point])).collect();
            Probe { attempts: self.finished[*point].len() as u32, delivered_pct }
        };
        line.iter().map(probe).collect()
    }

    /// One more than it has, for as long as its interval is too wide and its last run gave a result.
    fn runs_wanted(&self, point: usize) -> u32 {
        let (finished, Experiment { runs, boots, precision_pct, .. }) =
            (&self.finished[point], &self.experiment);
        let Some((last, trial)) = finished.last_key_value() else { return *runs };
        let is_wide = |pct: f64, metric: usize| {
            let figures = finished
                .values()
                .filter_map(|trial| Some((trial.figures?[metric]?, trial.boot_id.as_deref())));
            let repeats = Repeats::by(SamplingUnit::for_planned_boots(*boots), figures);
            repeats.estimate().is_some_and(|estimate| !estimate.is_within(pct))
        };
        let may_grow =
            last >= runs && finished.len() == *last as usize && *last < self.experiment.most_runs();
        let grows = may_grow
            && trial.figures.is_some()
            && precision_pct.is_some_and(|pct| is_wide(pct, 0) || is_wide(pct, 1));
        *runs.max(last) + u32::from(grows)
    }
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
        (experiment.runs, experiment.boots) = (runs, boots);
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

    /// As the runner does, but for at most `limit` trials. Returns the number of boots.
    fn run(
        experiment: &Experiment,
        done: &mut Vec<TrialRecord>,
        limit: usize,
        gbps: impl Fn(&Settings, u32) -> Option<f64>,
    ) -> usize {
        let (mut scheduler, mut boots) = (Scheduler::after(experiment, &*done), 0);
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
                        (record.id, record.point, record.repeat) =
                            (trial.id.clone(), trial.point + 1, trial.repeat);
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
            let (mut experiment, wall) = (searching(boots + more_runs, boots), f64::from(wall * 10));
            experiment.precision_pct = Some(2.0).filter(|_| is_precise && boots == 1);
            let gbps = |point: &Settings, _| Some(rate(point).min(wall + 1.0));
            let (mut whole, mut resumed) = (Vec::new(), Vec::new());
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
