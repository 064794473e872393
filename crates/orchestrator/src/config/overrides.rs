//! `--set` and `--unset`.

use anyhow::Result;
use iommu_lab_types::catalogue::{self, Kind};
use iommu_lab_types::{Value, column};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Experiment;
use super::hints::{listed_twice, unknown, unknown_factor};
use super::question::{BASELINE, METRIC};
use super::schedule::{COLLECT, COLLECT_KIND, PRECISION, SWITCH, ScheduleKey};
use super::search::{DELIVERED, DELIVERED_KIND};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;
use crate::factor;

/// The keys and values of the two options, as they were typed.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Overrides {
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
}

impl Experiment {
    pub(super) fn apply(&mut self, overrides: &Overrides) -> Result<()> {
        let refuse = |flag: String, diagnostic: Diagnostic| {
            bad_input(format!("{flag}: {}; {}", diagnostic.problem, diagnostic.cure))
        };
        let before = self.clone();
        for key in &overrides.unset {
            if key == PRECISION {
                self.precision_pct = None;
                self.max_runs = None;
                continue;
            }
            if key == METRIC {
                self.question.metric = None;
                continue;
            }
            if key == BASELINE {
                self.question.baseline = None;
                continue;
            }
            if catalogue::factor(key).is_none() {
                return Err(refuse(format!("--unset {key}"), unknown_factor(key)));
            }
            if key == column::RATE_GBPS {
                // Without rates there is nothing to search.
                self.search = None;
            }
            self.drop_factor(key);
        }
        // A baseline is checked against the sweep that the other overrides leave.
        for (key, values) in overrides.set.iter().sorted_by_key(|(key, _)| key == BASELINE) {
            let outcome = if overrides.unset.contains(key) {
                Err(Diagnostic::new(format!("`{key}` is also given to --unset"), "drop one of the two"))
            } else {
                self.set(key, values)
            };
            outcome.map_err(|diagnostic| refuse(format!("--set {key}={values}"), diagnostic))?;
        }
        self.deviations = self.deviations_from(&before);
        Ok(())
    }

    /// Describes how the overrides have changed the experiment that the file gave.
    fn deviations_from(&self, original: &Self) -> Vec<String> {
        let then = original.definition();
        let now = self.definition();
        let changed = then.keys().chain(now.keys()).unique().filter(|key| then.get(*key) != now.get(*key));
        let deviation = |key: &&str| match (then.get(key), now.get(key)) {
            (Some(then), Some(now)) => format!("{key} is {now}, where the experiment has {then}"),
            (Some(then), None) => format!("{key} is not set, where the experiment has {then}"),
            (None, now) => {
                format!("{key} is {}, which the experiment does not set", now.map_or("", String::as_str))
            }
        };
        // These two change only along with a factor, which is named already.
        changed.filter(|key| !["together", "exclude"].contains(key)).map(deviation).collect()
    }

    fn set(&mut self, key: &str, text: &str) -> Result<(), Diagnostic> {
        if text.contains(',') && (key == DELIVERED || ScheduleKey::find(key).is_some()) {
            let cure = if key == SWITCH { "make a run with each" } else { "write decimals with a point" };
            return Err(Diagnostic::new(format!("`{key}` takes one value"), cure));
        }
        let accept = |kind| factor::accept(kind, key, &Value::text(text));
        if let Some(schedule_key) = ScheduleKey::find(key) {
            schedule_key.set(self, &accept(schedule_key.kind)?);
        } else if key == DELIVERED
            && let Some(search) = &mut self.search
        {
            search.delivered_pct = accept(DELIVERED_KIND)?.as_f64().unwrap_or(search.delivered_pct);
        } else if key == METRIC {
            self.set_metric(text)?;
        } else if key == BASELINE {
            self.set_baseline(text)?;
        } else if key == COLLECT {
            self.set_extras(&accept_list(COLLECT_KIND, key, text)?);
        } else if let Some(factor) = catalogue::factor(key) {
            self.replace_factor(key, accept_list(factor.kind, key, text)?)?;
        } else {
            let mut known = factor::keys();
            known.extend(ScheduleKey::names().chain([COLLECT, METRIC, BASELINE]).map(String::from));
            return Err(unknown("key", key, &known));
        }
        Ok(())
    }
}

/// Reads values that commas separate. `\,` is a comma within a value.
fn accept_list(kind: Kind, key: &str, text: &str) -> Result<Vec<Value>, Diagnostic> {
    // `1,024` is one number, and no list.
    if matches!(kind, Kind::Whole { .. })
        && let Ok(value) = factor::accept(kind, key, &Value::text(text))
    {
        return Ok(vec![value]);
    }
    // No argument of a command can hold a NUL, so one can stand in for each escaped comma.
    let text = text.replace("\\,", "\0");
    let items = text.split(',').map(|item| Value::Text(item.replace('\0', ",")));
    let values: Vec<Value> = items.map(|item| factor::accept(kind, key, &item)).try_collect()?;
    match values.iter().duplicates_by(ToString::to_string).next() {
        Some(duplicate) => Err(listed_twice(duplicate)),
        None => Ok(values),
    }
}
