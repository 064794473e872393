//! Which points an experiment has: every combination, except for factors that go together and exclusions.

use indexmap::IndexMap;
use iommu_lab_types::{Settings, Value};
use itertools::Itertools;

use super::Experiment;
use crate::base::diagnostic::Diagnostic;

/// Values by factor.
pub type Levels = IndexMap<String, Vec<Value>>;

impl Experiment {
    /// Returns every point, with the last factor varying fastest.
    pub fn points(&self) -> Vec<Settings> {
        let in_order = |parts: Vec<Settings>| {
            let mut point: Settings = parts.into_iter().flatten().collect();
            point.sort_by_cached_key(|key, _| self.factors.get_index_of(key));
            point
        };
        let all = self.axes().into_iter().multi_cartesian_product().map(in_order);
        all.filter(|point| !self.exclude.iter().any(|rule| matches(rule, point))).collect()
    }

    /// Returns the number of points before any is excluded. It can be too large for an integer.
    pub(super) fn combinations(&self) -> f64 {
        let alone = self.factors.iter().filter(|(key, _)| self.group_of(key).is_none());
        let steps = alone.map(|(_, values)| values.len()).chain(self.together.iter().map(Vec::len));
        steps.map(|steps| steps as f64).product()
    }

    /// Returns the steps of each factor that varies by itself, and of each group.
    fn axes(&self) -> Vec<Vec<Settings>> {
        let mut axes = Vec::new();
        for (key, values) in &self.factors {
            let Some(group) = self.group_of(key) else {
                axes.push(values.iter().map(|value| [(key.clone(), value.clone())].into()).collect());
                continue;
            };
            // A group takes the place of its first factor.
            let steps = &self.together[group];
            if steps.first().and_then(|step| step.keys().next()) == Some(key) {
                axes.push(steps.clone());
            }
        }
        axes
    }

    /// Returns the index of the group that a factor varies with.
    fn group_of(&self, key: &str) -> Option<usize> {
        self.together.iter().position(|steps| steps.first().is_some_and(|step| step.contains_key(key)))
    }

    /// Adds factors whose lists, all of one length, are stepped through side by side.
    pub(super) fn add_group(&mut self, group: &Levels) {
        let length = group.values().map(Vec::len).min().unwrap_or(0);
        let step =
            |index: usize| group.iter().map(|(key, values)| (key.clone(), values[index].clone())).collect();
        self.together.push((0..length).map(step).collect());
        self.tidy_groups();
    }

    pub fn drop_factor(&mut self, key: &str) {
        self.factors.shift_remove(key);
        for step in self.together.iter_mut().flatten() {
            step.shift_remove(key);
        }
        self.exclude.retain(|rule| !rule.contains_key(key));
        self.tidy_groups();
    }

    /// A factor of a group keeps its partners, so its new values can only choose among the steps.
    pub(super) fn replace_factor(&mut self, key: &str, values: Vec<Value>) -> Result<(), Diagnostic> {
        let Some(group) = self.group_of(key) else {
            self.factors.insert(key.to_owned(), values);
            return Ok(());
        };
        let steps = &mut self.together[group];
        if let Some(unknown_value) = values.iter().find(|value| steps.iter().all(|step| step[key] != **value))
        {
            let partners =
                steps.iter().take(1).flat_map(Settings::keys).filter(|name| *name != key).join(",");
            return Err(Diagnostic::new(
                format!("`{key}` goes together with {partners}, and no step has {unknown_value}"),
                format!("choose among {}, or add --unset {partners}", self.factors[key].iter().join(", ")),
            ));
        }
        steps.retain(|step| values.contains(&step[key]));
        self.tidy_groups();
        Ok(())
    }

    /// Brings `factors` in step with the groups, and dissolves those of one factor.
    fn tidy_groups(&mut self) {
        for steps in &mut self.together {
            *steps = steps.drain(..).unique_by(|step| iommu_lab_types::describe(step)).collect();
            for key in steps.iter().take(1).flat_map(Settings::keys) {
                let values = steps.iter().map(|step| step[key].clone()).unique_by(ToString::to_string);
                self.factors.insert(key.clone(), values.collect());
            }
        }
        self.together.retain(|steps| steps.first().is_some_and(|step| step.len() > 1));
    }
}

/// Returns a text that two points share if they have the same settings, in whatever order.
pub fn point_key(point: &Settings) -> String {
    iommu_lab_types::describe(point.iter().sorted_by_key(|(key, _)| *key))
}

fn matches(rule: &Levels, point: &Settings) -> bool {
    rule.iter().all(|(key, values)| point.get(key).is_some_and(|value| values.contains(value)))
}

/// Describes factors and their values, as in `iommu=off mtu=1500,9000`.
pub fn listed<'a>(levels: impl IntoIterator<Item = (&'a String, &'a Vec<Value>)>) -> String {
    levels.into_iter().map(|(key, values)| format!("{key}={}", values.iter().join(","))).join(" ")
}
