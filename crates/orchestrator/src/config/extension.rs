//! Which changes to an experiment leave the meaning of its finished trials as it is.

use std::collections::HashSet;

use iommu_lab_types::{Settings, describe};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::schedule::{BOOTS, COLLECT, DURATION, RUNS, SEED, SWITCH, WARMUP};
use super::{Experiment, point_key};

/// The keys that say how each trial is measured.
const METHOD: [&str; 5] = [WARMUP, DURATION, SWITCH, COLLECT, "command"];

/// Further runs of a point that already has its own, so that it is measured beside the points that it is compared with.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Repetition {
    pub point: Settings,
    /// The number of its last run before these.
    pub after: u32,
    pub runs: u32,
}

impl Experiment {
    /// Describes each way in which the trials of the two are not measured alike, or do not have the same factors.
    pub fn changes_of_method(&self, earlier: &Self) -> Vec<String> {
        let is_in_only_one = |key: &str| self.factors.contains_key(key) != earlier.factors.contains_key(key);
        let mut changes = self.changes_among(earlier, |key| METHOD.contains(&key) || is_in_only_one(key));
        match (&earlier.search, &self.search) {
            (Some(_), None) => changes.push("it was a search, and is a sweep".into()),
            (None, Some(_)) => changes.push("it was a sweep, and is a search".into()),
            _ => {}
        }
        changes
    }

    /// Describes each reason why this experiment cannot keep all the trials of `earlier`.
    pub fn obstacles_to_extending(&self, earlier: &Self) -> Vec<String> {
        let mut obstacles = self.changes_of_method(earlier);
        let has_fewer = |key: &str| {
            (key == RUNS && self.runs < earlier.runs) || (key == BOOTS && self.boots < earlier.boots)
        };
        obstacles.extend(self.changes_among(earlier, |key| key == SEED || has_fewer(key)));
        let further_boots = self.boots.saturating_sub(earlier.boots);
        if further_boots > self.runs.saturating_sub(earlier.runs) {
            obstacles.push(format!(
                "boots was {}, is {}, and the kept runs stay in their boots, so that takes runs={} or more",
                earlier.boots,
                self.boots,
                earlier.runs.saturating_add(further_boots)
            ));
        }
        for (key, values) in &self.factors {
            let old_values = earlier.factors.get(key).into_iter().flatten();
            let dropped = old_values.filter(|value| !values.contains(value)).join(",");
            if !dropped.is_empty() {
                obstacles.push(format!("{key} is {}, and must also keep {dropped}", values.iter().join(",")));
            }
        }
        if obstacles.is_empty() {
            let points: HashSet<String> = self.points().iter().map(point_key).collect();
            let dropped = earlier.points().into_iter().find(|point| !points.contains(&point_key(point)));
            obstacles.extend(
                dropped.map(|point| format!("`exclude` or `together` now leaves out {}", describe(&point))),
            );
        }
        obstacles
    }
}
