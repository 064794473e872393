//! An experiment with its overrides applied: what `run.json` stores.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use iommu_lab_analysis::Question;
use iommu_lab_types::{ModeSwitch, Settings, Value, WorkloadName, column, describe};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::schedule::{BOOTS, COLLECT, DURATION, MAX_RUNS, PRECISION, RUNS, SEED, SWITCH, WARMUP};
use super::search::DELIVERED;
use super::sweep::{Levels, listed};
use super::{Extra, OwnCommands, Repetition, Shard, WallSearch};

const DEFAULT_MAX_RUNS: u32 = 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    pub name: String,
    pub description: String,
    pub question: Question,
    /// The preset that it runs on where there is no testbed.
    pub simulator: Option<String>,
    pub runs: u32,
    pub boots: u32,
    pub seed: u32,
    pub switch: ModeSwitch,
    pub(super) warmup_s: f64,
    pub(super) duration_s: f64,
    /// Each factor's values; more than one make a sweep.
    pub factors: Levels,
    /// Groups of factors that vary together, each as its steps.
    pub together: Vec<Vec<Settings>>,
    /// A point is left out if it has one of the listed values for every factor of a rule.
    pub exclude: Vec<Levels>,
    pub collect: BTreeSet<Extra>,
    pub command: Option<OwnCommands>,
    pub(super) start_timeout_s: f64,
    /// A point is repeated past `runs` until its interval reaches no further than this.
    pub precision_pct: Option<f64>,
    pub max_runs: Option<u32>,
    pub search: Option<WallSearch>,
    /// How the overrides depart from the file, in words.
    pub deviations: Vec<String>,
    /// Set if only this part of the points is run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// The points that an extension measures again.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repetitions: Vec<Repetition>,
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            question: Question::default(),
            simulator: None,
            runs: 3,
            boots: 1,
            seed: 0,
            switch: ModeSwitch::Boot,
            warmup_s: 2.0,
            duration_s: 10.0,
            factors: Levels::new(),
            together: Vec::new(),
            exclude: Vec::new(),
            collect: [Extra::Series].into(),
            command: None,
            start_timeout_s: 120.0,
            precision_pct: None,
            max_runs: None,
            search: None,
            deviations: Vec::new(),
            shard: None,
            repetitions: Vec::new(),
        }
    }
}

impl Experiment {
    pub fn warmup(&self) -> Duration {
        Duration::try_from_secs_f64(self.warmup_s).unwrap_or_default()
    }

    pub fn duration(&self) -> Duration {
        Duration::try_from_secs_f64(self.duration_s).unwrap_or_default()
    }

    /// How long a trial's traffic runs.
    pub fn trial_length(&self) -> Duration {
        self.warmup() + self.duration()
    }

    /// How long a workload may take to become ready.
    pub fn start_timeout(&self) -> Duration {
        Duration::try_from_secs_f64(self.start_timeout_s).unwrap_or_default()
    }

    /// Returns the most runs that one point can get.
    pub fn most_runs(&self) -> u32 {
        self.precision_pct.map_or(self.runs, |_| self.max_runs.unwrap_or(DEFAULT_MAX_RUNS).max(self.runs))
    }

    /// Describes how often each point is run.
    pub fn runs_text(&self) -> String {
        match self.precision_pct {
            Some(pct) => format!("{} to {}, until within ±{pct}%", self.runs, self.most_runs()),
            None => self.runs.to_string(),
        }
    }

    /// Describes the groups of factors that vary together.
    pub fn together_text(&self) -> String {
        self.together.iter().map(|steps| steps.iter().map(describe).join(", ")).join("; ")
    }

    /// Describes the rules that exclude points.
    pub fn exclude_text(&self) -> String {
        self.exclude.iter().map(listed).join("; ")
    }

    /// Whether the device under test is the DUT's disk. No experiment tests both that and the NIC.
    pub fn tests_a_disk(&self) -> bool {
        self.workloads().any(WorkloadName::tests_a_disk)
    }

    /// Returns the workloads that it names.
    pub(super) fn workloads(&self) -> impl Iterator<Item = WorkloadName> {
        self.factors.get(column::WORKLOAD).into_iter().flatten().filter_map(Value::as_name)
    }

    /// Returns the default experiment for a disk.
    pub fn of_a_disk() -> Self {
        let factors = [(column::WORKLOAD.to_owned(), vec![Value::text(WorkloadName::FOR_A_DISK)])];
        Self { factors: factors.into(), ..Self::default() }
    }

    /// Returns what stands for a watch in its run folder: one run for each value of the factor `key`.
    pub fn of_a_watch(key: &str, devices: Vec<Value>, duration_s: f64) -> Self {
        Self {
            name: "watch".into(),
            description: "What does the IOMMU do under this host's own load?".into(),
            runs: 1,
            warmup_s: 0.0,
            duration_s,
            factors: [(key.to_owned(), devices)].into(),
            ..Self::default()
        }
    }

    pub fn is_swept(&self, key: &str) -> bool {
        self.factors.get(key).is_some_and(|values| values.len() > 1)
    }

    /// Describes each difference that would keep trials of `self` from being mixed with those of `earlier`.
    pub fn changes_from(&self, earlier: &Self) -> Vec<String> {
        let mut changes = self.changes_among(earlier, |_| true);
        let swept =
            |experiment: &Self| experiment.factors.keys().filter(|key| experiment.is_swept(key)).join(", ");
        if changes.is_empty() && swept(self) != swept(earlier) {
            changes.push(format!("the order of the sweep was {}, is {}", swept(earlier), swept(self)));
        }
        changes
    }

    /// Describes how the keys of the definition that `is_wanted` differ from those of `earlier`.
    pub(super) fn changes_among(&self, earlier: &Self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        let now = self.definition();
        let then = earlier.definition();
        let shown = |definition: &IndexMap<&str, String>, key| {
            definition.get(key).map_or("not set", String::as_str).to_owned()
        };
        let changed = then.keys().chain(now.keys()).unique().filter(|key| now.get(*key) != then.get(*key));
        let wanted = changed.filter(|key| is_wanted(key));
        wanted.map(|key| format!("{key} was {}, is {}", shown(&then, key), shown(&now, key))).collect()
    }

    /// Returns everything that decides the trials and their figures, as text by key.
    pub(super) fn definition(&self) -> IndexMap<&str, String> {
        let schedule = [
            (RUNS, self.runs.to_string()),
            (BOOTS, self.boots.to_string()),
            (SEED, self.seed.to_string()),
            (WARMUP, self.warmup_s.to_string()),
            (DURATION, self.duration_s.to_string()),
        ];
        let factors = self.factors.iter().map(|(key, values)| (key.as_str(), values.iter().join(",")));
        let others = [
            (PRECISION, self.precision_pct.map(|pct| format!("{pct}%")).unwrap_or_default()),
            (SWITCH, if self.switch == ModeSwitch::Live { self.switch.to_string() } else { String::new() }),
            (MAX_RUNS, self.max_runs.iter().join("")),
            (DELIVERED, self.search.iter().map(|search| format!("{}%", search.delivered_pct)).collect()),
            ("together", self.together_text()),
            ("exclude", self.exclude_text()),
            (COLLECT, self.collect.iter().join(",")),
            ("shard", self.shard.iter().join("")),
            ("command", self.command.iter().filter_map(|own| serde_json::to_string(own).ok()).collect()),
        ];
        let others = others.into_iter().filter(|(_, text)| !text.is_empty());
        [("name", self.name.clone())].into_iter().chain(schedule).chain(factors).chain(others).collect()
    }

    /// Stores the accepted values of `collect`. `none` is no `Extra`, and so adds nothing.
    pub(super) fn set_extras(&mut self, names: &[Value]) {
        self.collect = names.iter().filter_map(Value::as_name).collect();
    }
}
