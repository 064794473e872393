//! Finds what differs between two records of a trial, and puts it in words.

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_analysis::words;
use iommu_lab_types::{TrialRecord, Value, column, significant};
use itertools::Itertools;

use crate::base::ui;

/// With more changed trials than this, the changes are summed up by column.
const MAX_LISTED_TRIALS: usize = 10;

/// A cell that has changed. `None` is an empty cell. Each warning and each derived file counts as a cell.
#[derive(Debug, PartialEq)]
pub(super) struct Change {
    column: String,
    old: Option<Value>,
    new: Option<Value>,
}

pub(super) struct ChangedTrial {
    id: String,
    point: usize,
    repeat: u32,
    changes: Vec<Change>,
}

impl ChangedTrial {
    pub fn new(record: &TrialRecord, changes: Vec<Change>) -> Self {
        Self { id: record.id.clone(), point: record.point, repeat: record.repeat, changes }
    }
}

pub(super) fn between(old: &TrialRecord, new: &TrialRecord) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut compare = |column: &str, old: Option<Value>, new: Option<Value>| {
        if old != new {
            changes.push(Change { column: column.into(), old, new });
        }
    };
    compare(column::STATUS, Some(Value::text(old.status)), Some(Value::text(new.status)));
    compare(column::REASON, old.reason.as_ref().map(Value::text), new.reason.as_ref().map(Value::text));
    for name in new.metrics.keys().chain(old.metrics.keys()).unique() {
        let [old, new] = [old, new].map(|record| record.metrics.get(name).copied().map(Value::Float));
        compare(name, old, new);
    }
    for name in new.details.keys().chain(old.details.keys()).unique() {
        compare(name, old.details.get(name).map(Value::text), new.details.get(name).map(Value::text));
    }
    for dropped in old.warnings.iter().filter(|warning| !new.warnings.contains(warning)) {
        compare(column::WARNINGS, Some(Value::text(dropped)), None);
    }
    for added in new.warnings.iter().filter(|warning| !old.warnings.contains(warning)) {
        compare(column::WARNINGS, None, Some(Value::text(added)));
    }
    changes
}

impl Change {
    pub fn of_file(name: &str, old_text: &str, new_text: &str) -> Self {
        let state = |text: &str, words: &str| (!text.is_empty()).then(|| Value::text(words));
        Self {
            column: name.into(),
            old: state(old_text, "as recorded"),
            new: state(new_text, "derived again"),
        }
    }

    /// Returns the size of the change as a share of the larger value. A cell that is filled or emptied,
    /// or that holds text, has changed wholly.
    fn size(&self) -> f64 {
        match (&self.old, &self.new) {
            (Some(Value::Float(old)), Some(Value::Float(new))) => {
                (new - old).abs() / old.abs().max(new.abs())
            }
            _ => 1.0,
        }
    }

    /// Returns `OLD -> NEW`. Two numbers get as many digits as it takes to tell them apart.
    fn in_words(&self) -> String {
        if let (Some(Value::Float(old)), Some(Value::Float(new))) = (&self.old, &self.new) {
            let mut roundings = (4..10).map(|digits| (significant(*old, digits), significant(*new, digits)));
            let (old, new) =
                roundings.find(|(old, new)| old != new).unwrap_or((old.to_string(), new.to_string()));
            return format!("{old} -> {new}");
        }
        let shown = |cell: &Option<Value>| match cell {
            Some(Value::Float(number)) => significant(*number, 4),
            Some(text) => text.to_string(),
            None => "(empty)".into(),
        };
        format!("{} -> {}", shown(&self.old), shown(&self.new))
    }
}

/// Lists each change of a few trials, or the largest change in each column of many.
pub(super) fn describe(trials: &[ChangedTrial]) -> String {
    if trials.len() > MAX_LISTED_TRIALS {
        return describe_by_column(trials) + "\n";
    }
    let describe_trial = |trial: &ChangedTrial| {
        let rows = trial.changes.iter().map(|change| (format!("  {}", change.column), change.in_words()));
        format!(
            "trial {} (point {}, run {})\n{}\n",
            trial.id,
            trial.point,
            trial.repeat,
            ui::pairs(&rows.collect_vec())
        )
    };
    trials.iter().map(describe_trial).join("\n")
}

fn describe_by_column(trials: &[ChangedTrial]) -> String {
    let mut by_column: IndexMap<&str, Vec<(&str, &Change)>> = IndexMap::new();
    for trial in trials {
        for change in &trial.changes {
            by_column.entry(&change.column).or_default().push((&trial.id, change));
        }
    }
    let row = |(column, changes): (&&str, &Vec<(&str, &Change)>)| {
        let count = words::count(changes.iter().map(|(id, _)| id).dedup().count(), "trial");
        let (id, largest) = changes.iter().max_by(|(_, a), (_, b)| a.size().total_cmp(&b.size()))?;
        Some((column.to_string(), format!("{count}; most in {id}: {}", largest.in_words())))
    };
    ui::pairs(&by_column.iter().filter_map(row).collect_vec())
}

/// Returns every change as a row of CSV, with all its digits.
pub(super) fn to_csv(trials: &[ChangedTrial]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(["trial", column::POINT, column::REPEAT, "column", "old", "new"])?;
    for trial in trials {
        for change in &trial.changes {
            writer.serialize((
                &trial.id,
                trial.point,
                trial.repeat,
                &change.column,
                &change.old,
                &change.new,
            ))?;
        }
    }
    Ok(writer.into_inner()?)
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::{Settings, Source};

    use super::*;

    fn changed(number: usize, old_gbps: f64, new_gbps: f64) -> ChangedTrial {
        let [old, new] = [old_gbps, new_gbps].map(|gbps| TrialRecord {
            id: format!("trial-{number}"),
            metrics: [(column::THROUGHPUT_GBPS.to_owned(), gbps)].into(),
            ..TrialRecord::of(Settings::new(), Source::Measured)
        });
        ChangedTrial::new(&old, between(&old, &new))
    }

    #[test]
    fn a_small_change_is_shown_with_the_digits_that_differ() {
        let text = describe(&[changed(1, 97.61234, 97.61299)]);
        assert_eq!(text, "trial trial-1 (point 1, run 1)\n  throughput_gbps  97.612 -> 97.613\n");
    }

    #[test]
    fn a_thousand_trials_take_one_line_for_each_column_and_are_all_in_the_csv() {
        let trials = (0..1000).map(|number| changed(number, 10.0, if number == 700 { 5.0 } else { 9.0 }));
        let trials = trials.collect_vec();
        assert_eq!(describe(&trials), "throughput_gbps  1000 trials; most in trial-700: 10.00 -> 5.000\n");
        let csv = String::from_utf8(to_csv(&trials).unwrap()).unwrap();
        assert_eq!(csv.lines().nth(701), Some("trial-700,1,1,throughput_gbps,10.0,5.0"));
        assert_eq!(csv.lines().count(), 1001);
    }
}
