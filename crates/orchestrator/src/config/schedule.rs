//! The keys of an experiment that say how its points are measured, as opposed to which points it has.

use iommu_lab_types::catalogue::Kind;
use iommu_lab_types::{ModeSwitch, Value};
use serde::{Deserialize, Serialize};
use strum::VariantNames;

use super::Experiment;

pub(super) const RUNS: &str = "runs";
pub(super) const BOOTS: &str = "boots";
pub(super) const SEED: &str = "seed";
pub(super) const WARMUP: &str = "warmup";
pub(super) const DURATION: &str = "duration";
pub(super) const PRECISION: &str = "precision";
pub(super) const MAX_RUNS: &str = "max_runs";
pub(super) const COLLECT: &str = "collect";

pub(super) const SWITCH: &str = "switch";
pub(super) const MAX_TRIALS: u32 = 100_000;
const DAY_S: f64 = 86_400.0;

/// A key at the top of the file that takes one value.
pub(super) struct ScheduleKey {
    pub name: &'static str,
    pub kind: Kind,
    pub help: &'static str,
    store: Store,
}

/// Puts an accepted value into the experiment.
enum Store {
    Number(fn(&mut Experiment, f64)),
    Name(fn(&mut Experiment, &Value)),
}

pub(super) static SCHEDULE: [ScheduleKey; 9] = [
    ScheduleKey {
        name: RUNS,
        kind: Kind::Whole { min: 1, max: MAX_TRIALS },
        help: "Trials of each point",
        store: Store::Number(|experiment, runs| experiment.runs = runs as u32),
    },
    ScheduleKey {
        name: BOOTS,
        kind: Kind::Whole { min: 1, max: MAX_TRIALS },
        help: "Spreads the runs over this many boots",
        store: Store::Number(|experiment, boots| experiment.boots = boots as u32),
    },
    ScheduleKey {
        name: SEED,
        kind: Kind::Whole { min: 0, max: u32::MAX },
        help: "Decides the order of trials, and what is random in them",
        store: Store::Number(|experiment, seed| experiment.seed = seed as u32),
    },
    ScheduleKey {
        name: WARMUP,
        kind: Kind::Duration { min: 0.0, max: DAY_S },
        help: "Traffic before the measured window",
        store: Store::Number(|experiment, seconds| experiment.warmup_s = seconds),
    },
    ScheduleKey {
        name: DURATION,
        kind: Kind::Duration { min: 0.1, max: DAY_S },
        help: "The measured window",
        store: Store::Number(|experiment, seconds| experiment.duration_s = seconds),
    },
    ScheduleKey {
        name: "start_timeout",
        kind: Kind::Duration { min: 1.0, max: 3600.0 },
        help: "How long a workload may take to become ready",
        store: Store::Number(|experiment, seconds| experiment.start_timeout_s = seconds),
    },
    ScheduleKey {
        name: PRECISION,
        kind: Kind::Percent { min: 0.01, max: 100.0 },
        help: "Repeats a point until its interval is this narrow",
        store: Store::Number(|experiment, pct| experiment.precision_pct = Some(pct)),
    },
    ScheduleKey {
        name: MAX_RUNS,
        kind: Kind::Whole { min: 2, max: 1000 },
        help: "The most trials of a point, with `precision`",
        store: Store::Number(|experiment, runs| experiment.max_runs = Some(runs as u32)),
    },
    ScheduleKey {
        name: SWITCH,
        kind: Kind::OneOf(ModeSwitch::VARIANTS),
        help: "How the DUT gets each `iommu` mode: by a reboot, or live through sysfs",
        store: Store::Name(|experiment, name| {
            experiment.switch = name.as_name().unwrap_or(experiment.switch)
        }),
    },
];

impl ScheduleKey {
    pub fn find(name: &str) -> Option<&'static Self> {
        SCHEDULE.iter().find(|key| key.name == name)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        SCHEDULE.iter().map(|key| key.name)
    }

    /// Stores a value that this key's kind has accepted.
    pub fn set(&self, experiment: &mut Experiment, value: &Value) {
        match (&self.store, value.as_f64()) {
            (Store::Number(store), Some(number)) => store(experiment, number),
            (Store::Number(_), None) => {}
            (Store::Name(store), _) => store(experiment, value),
        }
    }
}

/// What a trial on hosts can collect beyond its counters. Each variant is a value of `collect`.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::VariantNames,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Extra {
    Series,
    Tracepoints,
    Cycles,
    LateWrites,
}

/// The values of `collect`: each `Extra`, and then `none`.
pub(super) const COLLECT_KIND: Kind = Kind::OneOf(&{
    let mut names = ["none"; Extra::VARIANTS.len() + 1];
    names.split_at_mut(Extra::VARIANTS.len()).0.copy_from_slice(Extra::VARIANTS);
    names
});
