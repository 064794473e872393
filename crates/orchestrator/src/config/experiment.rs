//! An experiment with its overrides applied: what `run.json` stores.

use std::collections::BTreeSet;
use std::time::Duration;

use indexmap::IndexMap;
use iommu_lab_types::{Role, Settings, Value, column, describe};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::search::DELIVERED;
use super::sweep::{Levels, listed};
use super::{OwnCommands, WallSearch};
use crate::base::diagnostic::Diagnostic;
use crate::factor::{self, CMDLINE, Kind};
use crate::host::boot::cmdline;
use crate::workload;

const MAX_TRIALS: u32 = 100_000;
const DAY_S: f64 = 86_400.0;

/// The keys that say how points are measured, as opposed to which points, each with its meaning.
pub(super) const SCHEDULE: [(&str, Kind, &str); 8] = [
    ("runs", Kind::Whole { min: 1, max: MAX_TRIALS }, "Trials of each point"),
    ("boots", Kind::Whole { min: 1, max: MAX_TRIALS }, "Spreads the runs over this many boots"),
    (
        "seed",
        Kind::Whole { min: 0, max: u32::MAX },
        "Decides the order of trials, and what is random in them",
    ),
    ("warmup", Kind::Span { min: 0.0, max: DAY_S }, "Traffic before the measured window"),
    ("duration", Kind::Span { min: 0.1, max: DAY_S }, "The measured window"),
    (START_TIMEOUT, Kind::Span { min: 1.0, max: 3600.0 }, "How long a workload may take to become ready"),
    (PRECISION, Kind::Percent { min: 0.01, max: 100.0 }, "Repeats a point until its interval is this narrow"),
    (MAX_RUNS, Kind::Whole { min: 2, max: 1000 }, "The most trials of a point, with `precision`"),
];
pub(super) const PRECISION: &str = "precision";
const MAX_RUNS: &str = "max_runs";
const DEFAULT_MAX_RUNS: u32 = 20;
const START_TIMEOUT: &str = "start_timeout";
pub(super) const COLLECT: &str = "collect";
pub(super) const EXTRA: Kind = Kind::OneOf(&["series", "tracepoints", "cycles", "none"]);

/// What a trial on hosts can collect beyond its counters.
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
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Extra {
    Series,
    Tracepoints,
    Cycles,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Experiment {
    pub name: String,
    pub description: String,
    pub runs: u32,
    pub boots: u32,
    pub seed: u32,
    warmup_s: f64,
    duration_s: f64,
    /// Each factor's values; more than one make a sweep.
    pub factors: Levels,
    /// Groups of factors that vary together, each as its steps.
    pub together: Vec<Vec<Settings>>,
    /// A point is left out if it has one of the listed values for every factor of a rule.
    pub exclude: Vec<Levels>,
    pub collect: BTreeSet<Extra>,
    pub command: Option<OwnCommands>,
    start_timeout_s: f64,
    /// A point is repeated past `runs` until its interval reaches no further than this.
    pub precision_pct: Option<f64>,
    pub max_runs: Option<u32>,
    pub search: Option<WallSearch>,
    /// How the overrides depart from the file, in words.
    pub deviations: Vec<String>,
}

impl Default for Experiment {
    fn default() -> Self {
        Self {
            name: String::new(),
            description: String::new(),
            runs: 3,
            boots: 1,
            seed: 0,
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

    /// Of one point.
    pub fn most_runs(&self) -> u32 {
        self.precision_pct.map_or(self.runs, |_| self.max_runs.unwrap_or(DEFAULT_MAX_RUNS).max(self.runs))
    }

    pub fn runs_text(&self) -> String {
        match self.precision_pct {
            Some(pct) => format!("{} to {}, until within ±{pct}%", self.runs, self.most_runs()),
            None => self.runs.to_string(),
        }
    }

    /// The groups of factors that vary together, in words.
    pub fn together_text(&self) -> String {
        self.together.iter().map(|steps| steps.iter().map(describe).join(", ")).join("; ")
    }

    pub fn exclude_text(&self) -> String {
        self.exclude.iter().map(listed).join("; ")
    }

    pub fn is_swept(&self, key: &str) -> bool {
        self.factors.get(key).is_some_and(|values| values.len() > 1)
    }

    /// What would keep trials of `self` from being mixed with those of `earlier`, in words.
    pub fn changes_from(&self, earlier: &Self) -> Vec<String> {
        let (now, then) = (self.terms(), earlier.terms());
        let shown =
            |terms: &IndexMap<&str, String>, key| terms.get(key).map_or("not set", String::as_str).to_owned();
        let changed = then.keys().chain(now.keys()).unique().filter(|key| now.get(*key) != then.get(*key));
        let mut changes = changed
            .map(|key| format!("{key} was {}, is {}", shown(&then, key), shown(&now, key)))
            .collect_vec();
        let swept =
            |experiment: &Self| experiment.factors.keys().filter(|key| experiment.is_swept(key)).join(", ");
        if changes.is_empty() && swept(self) != swept(earlier) {
            changes.push(format!("the order of the sweep was {}, is {}", swept(earlier), swept(self)));
        }
        changes
    }

    pub(super) fn terms(&self) -> IndexMap<&str, String> {
        let schedule =
            [self.runs.into(), self.boots.into(), self.seed.into(), self.warmup_s, self.duration_s];
        let schedule = SCHEDULE.iter().zip(schedule).map(|((key, ..), value)| (*key, value.to_string()));
        let factors = self.factors.iter().map(|(key, values)| (key.as_str(), values.iter().join(",")));
        let others = [
            (PRECISION, self.precision_pct.map(|pct| format!("{pct}%")).unwrap_or_default()),
            (MAX_RUNS, self.max_runs.iter().join("")),
            (DELIVERED.0, self.search.iter().map(|search| format!("{}%", search.delivered_pct)).collect()),
            ("together", self.together_text()),
            ("exclude", self.exclude_text()),
            (COLLECT, self.collect.iter().join(",")),
            ("command", self.command.iter().filter_map(|own| serde_json::to_string(own).ok()).collect()),
        ];
        let others = others.into_iter().filter(|(_, text)| !text.is_empty());
        [("name", self.name.clone())].into_iter().chain(schedule).chain(factors).chain(others).collect()
    }

    /// Takes values that `EXTRA` accepted.
    pub(super) fn set_extras(&mut self, names: &[Value]) {
        self.collect = names.iter().filter_map(Value::as_name).collect();
    }

    /// Takes a value that the key's entry in `SCHEDULE` accepted.
    pub(super) fn schedule(&mut self, key: &str, value: &Value) {
        match (key, value.as_u32(), value.as_f64()) {
            ("runs", Some(runs), _) => self.runs = runs,
            ("boots", Some(boots), _) => self.boots = boots,
            ("seed", Some(seed), _) => self.seed = seed,
            ("warmup", _, Some(seconds)) => self.warmup_s = seconds,
            ("duration", _, Some(seconds)) => self.duration_s = seconds,
            (START_TIMEOUT, _, Some(seconds)) => self.start_timeout_s = seconds,
            (PRECISION, _, pct) => self.precision_pct = pct,
            (MAX_RUNS, runs, _) => self.max_runs = runs,
            _ => {}
        }
    }

    /// Checks what no single value shows. The error names the key to point at.
    pub(super) fn check(&self) -> Result<(), (String, Diagnostic)> {
        let trials = self.combinations() * f64::from(self.most_runs());
        if trials > f64::from(MAX_TRIALS) {
            let problem = format!("the plan has {trials} trials, past the limit of 100,000");
            return Err(("sweep".into(), Diagnostic::new(problem, "sweep fewer values, or lower `runs`")));
        }
        if !self.exclude.is_empty() && self.points().is_empty() {
            return Err((
                "exclude".into(),
                Diagnostic::new("every point is excluded", "drop a rule, or sweep more values"),
            ));
        }
        let is_own = |name: &Value| name.as_str() == Some(workload::OWN);
        if self.command.is_none()
            && self.factors.get(column::WORKLOAD).is_some_and(|names| names.iter().any(is_own))
        {
            let diagnostic = Diagnostic::new(
                "the workload `command` has no commands",
                "add a [command] section with `server` and `client`",
            );
            return Err((column::WORKLOAD.into(), diagnostic));
        }
        let runs_at_fault = match (self.precision_pct, self.max_runs) {
            (None, Some(_)) => Some((
                MAX_RUNS,
                "`max_runs` has no `precision` to reach",
                "add precision = \"2%\", or remove it",
            )),
            (_, Some(most)) if most < self.runs => Some((
                MAX_RUNS,
                "`max_runs` is less than `runs`",
                "raise it, or lower `runs`, which is the least",
            )),
            _ => None,
        };
        if let Some((key, problem, cure)) = runs_at_fault {
            return Err((key.into(), Diagnostic::new(problem, cure)));
        }
        if self.boots > self.runs {
            let problem = format!("{} boots cannot share {} runs", self.boots, self.runs);
            return Err(("boots".into(), Diagnostic::new(problem, "raise `runs`, or lower `boots`")));
        }
        for role in [Role::Dut, Role::Generator]
            .into_iter()
            .filter(|role| self.factors.contains_key(&role.key(column::IOMMU)))
        {
            let key = role.key(CMDLINE);
            if let Some(parameter) = self
                .factors
                .get(&key)
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .find_map(cmdline::sets_mode)
            {
                let problem = format!("`{parameter}` in `{key}` would overrule the `iommu` factor");
                return Err((key, Diagnostic::new(problem, "choose the mode with one of the two")));
            }
        }
        Ok(())
    }
}

pub(super) fn unknown_factor(key: &str) -> Diagnostic {
    match key.split_once('.').filter(|(_, name)| factor::find(name).is_some()) {
        Some(("dut" | "generator", name)) => {
            Diagnostic::new(format!("`{key}` is no factor"), format!("write `{name}` without the host"))
        }
        _ if SCHEDULE.iter().any(|(name, ..)| *name == key) || [COLLECT, "exclude"].contains(&key) => {
            Diagnostic::new(
                format!("`{key}` is no factor"),
                "it belongs at the top of the file, above every [section]",
            )
        }
        _ => unknown("factor", key, &factor::keys()),
    }
}

pub(super) fn unknown(what: &str, key: &str, known: &[String]) -> Diagnostic {
    let mut diagnostic = Diagnostic::unknown(what, key, known);
    if let Some(feature) = factor::as_feature(key).filter(|_| !known.contains(&key.replace('-', "_"))) {
        diagnostic.cure = format!("an ethtool feature is written `{feature}`");
    }
    diagnostic
}

pub(super) fn listed_twice(value: &Value) -> Diagnostic {
    Diagnostic::new(format!("`{value}` is listed twice"), "list it once; `runs` repeats each point")
}
