//! A factor's values in a file: one, a list, or a range.

use std::rc::Rc;

use anyhow::Result;
use iommu_lab_types::Value;
use iommu_lab_types::catalogue::{self, Factor, Kind};

use super::document::Entry;
use crate::base::diagnostic::Diagnostic;
use crate::factor;

const RANGE_KEYS: [&str; 3] = ["from", "to", "step"];
const ANY_NUMBER: Kind = Kind::Number { min: -1e12, max: 1e12 };
/// A longer list would pass the limit of a plan.
const MAX_VALUES: usize = 100_000;
/// Ranges let a short file stand for more values than memory holds.
const MAX_VALUES_IN_A_FILE: usize = 5 * MAX_VALUES;

/// Returns a section's entries under their full keys. TOML reads `generator.mtu = 1500` as a table within it.
pub fn flattened<'a>(section: &Entry<'a>) -> Result<Vec<Entry<'a>>> {
    fn collect_under<'a>(section: &Entry<'a>, prefix: &str, flat: &mut Vec<Entry<'a>>) -> Result<()> {
        for mut entry in section.table_as_written()? {
            let written = format!("{prefix}{}", entry.key);
            entry.key = factor::normalised(&written);
            let holds_values = |factor: &Factor| !factor.is_family() || is_range(&entry);
            if !entry.is_table() || catalogue::factor(&entry.key).is_some_and(holds_values) {
                flat.push(entry);
            } else {
                collect_under(&entry, &format!("{written}."), flat)?;
            }
        }
        Ok(())
    }
    let mut flat = Vec::new();
    collect_under(section, "", &mut flat).map(|()| flat)
}

pub fn is_range(entry: &Entry<'_>) -> bool {
    entry.is_table()
        && entry.table().is_ok_and(|parts| parts.iter().any(|part| RANGE_KEYS.contains(&part.key.as_str())))
}

/// Returns each value, with the item of the list that gives it. There is at least one.
pub fn of<'a>(entry: &Entry<'a>, kind: Kind) -> Result<Vec<(Value, Rc<Entry<'a>>)>> {
    let mut values = Vec::new();
    for item in entry.items().into_iter().map(Rc::new) {
        if is_range(&item) {
            let steps = range(&item, kind, MAX_VALUES.saturating_sub(values.len()))?;
            values.extend(steps.into_iter().map(|value| (value, item.clone())));
        } else {
            values.push((item.accept(kind)?, item));
        }
    }
    if values.is_empty() {
        let problem = format!("`{}` has no values", entry.key);
        return Err(entry.bad_value(Diagnostic::new(problem, "give at least one, or remove the line")));
    }
    if entry.count_values(values.len()) > MAX_VALUES_IN_A_FILE {
        let problem = "with these values the plan is far past the limit of 100,000 trials";
        return Err(entry.bad_key(Diagnostic::new(problem, "sweep fewer values")));
    }
    Ok(values)
}

/// Returns a range's values, which include `to` if a step lands there.
fn range(entry: &Entry<'_>, kind: Kind, max_values: usize) -> Result<Vec<Value>> {
    let refuse = |problem: &str, cure: &str| {
        entry.bad_value(Diagnostic::new(format!("the range of `{}` {problem}", entry.key), cure))
    };
    let mut given = [None; 3];
    for part in entry.table()? {
        let index = RANGE_KEYS.iter().position(|key| *key == part.key);
        let index = index.ok_or_else(|| part.bad_key(Diagnostic::unknown("key", &part.key, &RANGE_KEYS)))?;
        given[index] = part.accept(ANY_NUMBER)?.as_f64();
    }
    let [Some(from), Some(to), Some(step)] = given else {
        return Err(refuse("is not complete", "write { from = 1500, to = 9000, step = 1500 }"));
    };
    if step <= 0.0 || to < from {
        return Err(refuse("leads nowhere", "make `step` more than 0, and `to` no less than `from`"));
    }
    // Tenths are not exact in binary, which must not cost the last step or show in a label.
    let steps = ((to - from) / step + 1e-9).floor();
    if steps >= max_values as f64 {
        return Err(refuse("has more values than the limit of 100,000", "raise `step`"));
    }
    let value = |index: u32| {
        let number = Value::number(((from + step * f64::from(index)) * 1e9).round() / 1e9);
        factor::accept(kind, &entry.key, &number).map_err(|diagnostic| entry.bad_value(diagnostic))
    };
    (0..=steps as u32).map(value).collect()
}
