//! The experiment of a merged run: the points of several experiments together.

use iommu_lab_types::{Settings, Value};
use itertools::Itertools;

use super::sweep::Levels;
use super::{Experiment, point_key};

impl Experiment {
    /// Returns an experiment that has exactly the points of this one and of `others`, which must have the same factors.
    /// Its name, its question and its seed are this one's.
    pub fn united_with(&self, others: &[Self]) -> Self {
        let all = || [self].into_iter().chain(others);
        let mut union = Self { shard: None, repetitions: Vec::new(), ..self.clone() };
        union.runs = all().map(|experiment| experiment.runs).max().unwrap_or(self.runs);
        union.boots = all().map(|experiment| experiment.boots).min().unwrap_or(self.boots);
        if !all().map(|experiment| (experiment.precision_pct, experiment.max_runs)).all_equal() {
            union.precision_pct = None;
            union.max_runs = None;
        }
        if !all().map(|experiment| &experiment.deviations).all_equal() {
            union.deviations = vec!["it is merged from runs that had different overrides".into()];
        }
        let points = all().flat_map(Self::points).unique_by(point_key).collect_vec();
        if points.len() == self.points().len() {
            return union;
        }
        for (key, values) in &mut union.factors {
            let of_all = all().filter_map(|experiment| experiment.factors.get(key)).flatten();
            *values = in_order(of_all.unique_by(ToString::to_string).cloned().collect());
        }
        union.together.clear();
        union.exclude.clear();
        if union.combinations() > points.len() as f64 {
            union.together = vec![as_steps(&points, &union.factors)];
        }
        union
    }
}

/// Numbers rise, and names keep their order.
fn in_order(mut values: Vec<Value>) -> Vec<Value> {
    values.sort_by(|a, b| a.as_f64().unwrap_or(f64::MAX).total_cmp(&b.as_f64().unwrap_or(f64::MAX)));
    values
}

/// Returns the points as the steps of one group of all swept factors, in the order of a sweep.
fn as_steps(points: &[Settings], factors: &Levels) -> Vec<Settings> {
    let swept = factors.iter().filter(|(_, values)| values.len() > 1).collect_vec();
    let place = |point: &&Settings| {
        swept
            .iter()
            .map(|(key, values)| values.iter().position(|value| point.get(*key) == Some(value)))
            .collect_vec()
    };
    let step = |point: &Settings| {
        swept.iter().filter_map(|(key, _)| Some(((*key).clone(), point.get(*key)?.clone()))).collect()
    };
    points.iter().sorted_by_cached_key(place).map(step).collect()
}
