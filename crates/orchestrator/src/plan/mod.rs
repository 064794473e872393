//! The trials that are due, in their order, and what they will take.

pub mod repetition;
pub mod scheduler;
pub mod shards;
pub mod time_budget;

use std::collections::HashMap;
use std::time::Duration;

use iommu_lab_types::{ModeSwitch, Role, Settings, column};
use itertools::Itertools;

use crate::base::hash::short_hash;
use crate::config::{Experiment, point_key};
use crate::factor;
use crate::plan::scheduler::Scheduler;

#[derive(Debug)]
pub struct Plan {
    pub points: Vec<Settings>,
    pub groups: Vec<Group>,
    pub switch: ModeSwitch,
}

/// Trials that run within one boot.
#[derive(Debug, Clone)]
pub struct Group {
    /// The settings that take a reboot.
    pub boot: Settings,
    /// The hosts that boot before the first trial.
    pub reboots: Vec<Role>,
    pub trials: Vec<Trial>,
    /// An index into the experiment's boot configurations.
    pub configuration: usize,
    /// Which of that configuration's `boots` it is, from 0.
    pub pass: u32,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Trial {
    /// It follows from the settings, the repeat and the seed alone.
    pub id: String,
    /// An index into `Plan::points`.
    pub point: usize,
    /// Which of the point's runs this is, from 1.
    pub repeat: u32,
}

/// Finds a point's index by its settings.
pub struct PointIndex(HashMap<String, usize>);

impl PointIndex {
    pub fn of(points: &[Settings]) -> Self {
        Self(points.iter().map(point_key).zip(0..).collect())
    }

    pub fn find(&self, point: &Settings) -> Option<usize> {
        // Making the key is most of the work, and every trial of a run is looked up.
        if self.0.is_empty() { None } else { self.0.get(&point_key(point)).copied() }
    }
}

impl Trial {
    pub fn new(point: usize, settings: &Settings, repeat: u32, seed: u32) -> Self {
        Self { id: trial_id(settings, repeat, seed), point, repeat }
    }

    /// Returns the seed for whatever is random in the trial.
    pub fn seed(&self) -> u64 {
        u64::from_str_radix(&self.id, 16).unwrap_or_default()
    }
}

/// What the steps of a run are expected to take.
#[derive(Debug, Clone, Copy)]
pub struct TimeEstimates {
    pub trial_overhead: Duration,
    pub reboot: Duration,
    /// Whether the warm-up and the duration take real time, as they do not in a simulation.
    pub is_real_time: bool,
}

impl Plan {
    /// Returns the plan of an experiment before any trial has run.
    pub fn new(experiment: &Experiment) -> Self {
        Scheduler::new(experiment).plan()
    }

    pub fn trials(&self) -> impl Iterator<Item = &Trial> {
        self.groups.iter().flat_map(|group| &group.trials)
    }

    /// Drops trials, and the boots that are then left with none.
    pub fn retain(&mut self, mut keep: impl FnMut(&Trial) -> bool) {
        self.groups.iter_mut().for_each(|group| group.trials.retain(&mut keep));
        self.groups.retain(|group| !group.trials.is_empty());
    }

    pub fn skip_reboots(&mut self) {
        self.groups.iter_mut().for_each(|group| group.reboots.clear());
    }

    /// Whether any point gets its IOMMU mode without a reboot.
    pub fn switches_live(&self) -> bool {
        self.points.iter().any(|point| factor::live_mode(point, self.switch).is_some())
    }

    pub fn reboots_host(&self, role: Role) -> bool {
        self.groups.iter().any(|group| group.reboots.contains(&role))
    }

    /// Returns the command-line option with which a host would not have to reboot.
    pub fn without_reboots(&self, role: Role) -> String {
        let boot_settings = self
            .groups
            .iter()
            .filter(|group| group.reboots.contains(&role))
            .take(1)
            .flat_map(|group| factor::settings_of(role, &group.boot));
        let keys = boot_settings.map(|(name, _)| role.key(&name)).join(",");
        match keys.as_str() {
            "" => "--set boots=1".into(),
            column::IOMMU if self.switch == ModeSwitch::Live => "--set iommu=passthrough,lazy,strict".into(),
            _ => format!("--unset {keys}"),
        }
    }

    /// Returns the number of reboots, including the last one that restores the hosts.
    /// Two hosts that boot together count once.
    pub fn reboots(&self) -> usize {
        match self.groups.iter().filter(|group| !group.reboots.is_empty()).count() {
            0 => 0,
            boots => boots + 1,
        }
    }
}

impl TimeEstimates {
    pub const OF_TWO_SERVERS: Self =
        Self { trial_overhead: Duration::from_secs(3), reboot: Duration::from_secs(180), is_real_time: true };

    /// Returns how long a trial's traffic occupies the testbed.
    pub fn traffic(self, experiment: &Experiment) -> Duration {
        if self.is_real_time { experiment.trial_length() } else { Duration::ZERO }
    }

    /// Adds the time of binding a driver again, if the experiment's trials switch the mode live. A NIC's link
    /// takes some seconds to come back, and a disk is there at once.
    pub fn with_switches_of(self, experiment: &Experiment) -> Self {
        if !self.is_real_time || experiment.switch == ModeSwitch::Boot || !experiment.is_swept(column::IOMMU)
        {
            return self;
        }
        let switch = Duration::from_secs(if experiment.tests_a_disk() { 2 } else { 8 });
        Self { trial_overhead: self.trial_overhead + switch, ..self }
    }

    /// Returns how long so many trials and reboots should take.
    pub fn expect(self, experiment: &Experiment, trials: usize, reboots: usize) -> Duration {
        let trial = self.traffic(experiment) + self.trial_overhead;
        trial.mul_f64(trials as f64) + self.reboot.mul_f64(reboots as f64)
    }
}

fn trial_id(settings: &Settings, repeat: u32, seed: u32) -> String {
    short_hash(format!("{seed} {repeat} {}", point_key(settings)))
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Value;
    use proptest::prelude::*;

    use super::*;
    use crate::base::testing::seeded;

    fn experiment(modes: usize, mtus: u32, runs: u32, boots: u32, seed: u32) -> Experiment {
        let mut experiment = Experiment::default();
        experiment.runs = runs;
        experiment.boots = boots;
        experiment.seed = seed;
        experiment.factors.insert("mtu".into(), (0..mtus).map(|step| Value::from(1500 + step)).collect());
        if modes > 0 {
            experiment
                .factors
                .insert("iommu".into(), ["off", "lazy", "strict"][..modes].iter().map(Value::text).collect());
        }
        experiment
    }

    #[test]
    fn trial_ids_are_fixed_because_run_folders_are_named_by_them() {
        let settings =
            Settings::from([("mtu".into(), Value::Int(1500)), ("iommu".into(), Value::text("off"))]);
        assert_eq!(trial_id(&settings, 1, 0), "9521c439648ec2ef");
    }

    #[test]
    fn rounds_and_seeds_each_have_their_own_order() {
        let order =
            |seed| Plan::new(&experiment(0, 8, 2, 1, seed)).trials().map(|trial| trial.point).collect_vec();
        assert_ne!(order(0)[..8], order(0)[8..]);
        assert_ne!(order(0), order(1));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_trial_runs_once_in_whole_rounds_under_its_own_boot(
            modes in 0..=3usize, mtus in 1..6u32, boots in 1..4u32, more_runs in 0..4u32, seed: u32,
        ) {
            let runs = boots + more_runs;
            let plan = Plan::new(&experiment(modes, mtus, runs, boots, seed));
            prop_assert_eq!(plan.trials().count(), modes.max(1) * (mtus * runs) as usize);
            prop_assert!(plan.trials().map(|trial| &trial.id).all_unique());
            prop_assert!(plan.trials().map(|trial| (trial.point, trial.repeat)).all_unique());
            let expected = if modes == 0 && boots == 1 { 0 } else { modes.max(1) * boots as usize + 1 };
            prop_assert_eq!(plan.reboots(), expected);
            for group in &plan.groups {
                prop_assert!(group.trials.iter().all(|trial| plan.points[trial.point].get("iommu") == group.boot.get("iommu")));
                prop_assert!(group.trials.chunks(mtus as usize).all(|round| round.iter().map(|trial| trial.repeat).all_equal()));
            }
        }
    }
}
