//! `--set` and `--unset`.

use anyhow::Result;
use iommu_lab_types::{Value, column};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::Experiment;
use super::experiment::{COLLECT, EXTRA, PRECISION, SCHEDULE, listed_twice, unknown, unknown_factor};
use super::search::DELIVERED;
use crate::base::diagnostic::Diagnostic;
use crate::base::error::bad_input;
use crate::factor::{self, Kind};

/// As they were typed.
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
                (self.precision_pct, self.max_runs) = (None, None);
                continue;
            }
            // Without rates there is nothing to search.
            self.search.take_if(|_| key == column::RATE_GBPS);
            factor::find(key).ok_or_else(|| refuse(format!("--unset {key}"), unknown_factor(key)))?;
            self.drop_factor(key);
        }
        for (key, values) in &overrides.set {
            let outcome = if overrides.unset.contains(key) {
                Err(Diagnostic::new(format!("`{key}` is also given to --unset"), "drop one of the two"))
            } else {
                self.set(key, values)
            };
            outcome.map_err(|diagnostic| refuse(format!("--set {key}={values}"), diagnostic))?;
        }
        let (then, now) = (before.terms(), self.terms());
        let changed = then.keys().chain(now.keys()).unique().filter(|key| then.get(*key) != now.get(*key));
        let deviation = |key: &&str| match (then.get(key), now.get(key)) {
            (Some(then), Some(now)) => format!("{key} is {now}, where the experiment has {then}"),
            (Some(then), None) => format!("{key} is not set, where the experiment has {then}"),
            (None, now) => {
                format!("{key} is {}, which the experiment does not set", now.map_or("", String::as_str))
            }
        };
        self.deviations =
            changed.filter(|key| !["together", "exclude"].contains(key)).map(deviation).collect();
        Ok(())
    }

    fn set(&mut self, key: &str, values: &str) -> Result<(), Diagnostic> {
        if values.contains(',') && (key == DELIVERED.0 || SCHEDULE.iter().any(|(name, ..)| *name == key)) {
            return Err(Diagnostic::new(format!("`{key}` takes one value"), "write decimals with a point"));
        }
        if let Some((_, kind, _)) = SCHEDULE.iter().find(|(name, ..)| *name == key) {
            self.schedule(key, &kind.accept(key, &Value::text(values))?);
            return Ok(());
        }
        if let Some(search) = self.search.as_mut().filter(|_| key == DELIVERED.0) {
            search.delivered_pct =
                DELIVERED.1.accept(key, &Value::text(values))?.as_f64().unwrap_or(search.delivered_pct);
            return Ok(());
        }
        let kind = factor::find(key)
            .map(|factor| factor.kind)
            .or((key == COLLECT).then_some(EXTRA))
            .ok_or_else(|| {
                let known = factor::keys()
                    .into_iter()
                    .chain(SCHEDULE.map(|(name, ..)| name.to_owned()))
                    .chain([COLLECT.into()]);
                unknown("key", key, &known.collect_vec())
            })?;
        // `1,024` is one number, although the comma otherwise parts a list.
        if let (Kind::Whole { .. }, Ok(value)) = (kind, kind.accept(key, &Value::text(values))) {
            return self.replace_factor(key, vec![value]);
        }
        let texts = values
            .replace("\\,", "\0")
            .split(',')
            .map(|text| Value::Text(text.replace('\0', ",")))
            .collect_vec();
        let values: Vec<Value> = texts.iter().map(|text| kind.accept(key, text)).try_collect()?;
        if let Some(twice) = values.iter().duplicates_by(ToString::to_string).next() {
            return Err(listed_twice(twice));
        }
        if key == COLLECT {
            self.set_extras(&values);
            return Ok(());
        }
        self.replace_factor(key, values)
    }
}
