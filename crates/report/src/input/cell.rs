//! What one cell says.

use iommu_lab_types::{Direction, IommuMode, Source, Status, Value, column};
use strum::VariantNames;

use super::number::Notation;
use super::role::{self, Role};
use crate::table::looks_like_a_formula;

const NO_VALUE: [&str; 6] = ["", "-", "na", "n/a", "#n/a", "null"];
/// A column's ending, and a unit that its cells may repeat.
const UNITS: [(&str, &str); 5] =
    [("_pct", "%"), ("_gbps", "Gbps"), ("_gbps", "Gbit/s"), ("_us", "us"), ("_us", "µs")];

pub(super) fn is_empty(text: &str) -> bool {
    is_nan(text) || NO_VALUE.iter().any(|none| text.eq_ignore_ascii_case(none))
}

/// C's `printf` gives NaN a sign.
pub(super) fn is_nan(text: &str) -> bool {
    text.trim_start_matches(['-', '+']).eq_ignore_ascii_case("nan")
}

/// The cell's value; `None` for an empty one. The error continues a sentence about the cell.
pub(super) fn read(name: &str, role: Role, text: &str, notation: Notation) -> Result<Option<Value>, String> {
    if is_empty(text) {
        return Ok(None);
    }
    if let Some(range) = role::whole_range(name) {
        return Ok(Some(Value::number(notation.whole_number(text, &range)? as f64)));
    }
    let value = match (role::plain(name), role) {
        (column::IOMMU, _) => one_of(text, IommuMode::VARIANTS)?,
        (column::DIRECTION, _) => one_of(text, Direction::VARIANTS)?,
        (column::SOURCE, _) => one_of(text, Source::VARIANTS)?,
        (column::STATUS, _) => one_of(text, Status::VARIANTS)?,
        (_, Role::Metric | Role::Range) => Value::Float(notation.number(without_unit(name, text))?),
        _ if role::is_chosen_number(name) => Value::number(notation.number(without_unit(name, text))?),
        _ if role::is_named(name) => plain_text(&text.to_ascii_lowercase()),
        (column::KERNEL | "cmdline", _) | (_, Role::Note | Role::RunCounter) => plain_text(text),
        (plain, _) if ["sysctl.", "module.", "param."].iter().any(|family| plain.starts_with(family)) => {
            as_an_experiment_has_it(text, notation)
        }
        _ => match Value::parse_switch(text) {
            Some(on) => Value::Bool(on),
            None => notation.number(text).map_or_else(|_| plain_text(text), Value::number),
        },
    };
    Ok(Some(value))
}

/// These values go to a host as they are written, so `on` is not `true`, and `010` is not 10.
fn as_an_experiment_has_it(text: &str, notation: Notation) -> Value {
    if let Ok(on) = text.to_ascii_lowercase().parse() {
        return Value::Bool(on);
    }
    let text = plain_text(text).to_string();
    let digits = text.chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-' || *c == notation.mark());
    let digits = digits.collect::<String>().replace(notation.mark(), ".");
    // A space parts the values of a sysctl.
    let number = notation.number(&text).ok().filter(|_| !text.contains(' ')).map(Value::number);
    number.filter(|number| number.to_string() == digits).unwrap_or(Value::Text(text))
}

fn without_unit<'a>(name: &str, text: &'a str) -> &'a str {
    let mut units = UNITS.iter().filter(|(ending, _)| name.contains(ending));
    units.find_map(|(_, unit)| text.strip_suffix(unit)).map_or(text, str::trim_end)
}

/// Without the apostrophe that keeps a spreadsheet from taking it for a formula.
fn plain_text(text: &str) -> Value {
    Value::text(text.strip_prefix('\'').filter(|rest| looks_like_a_formula(rest)).unwrap_or(text))
}

fn one_of(text: &str, names: &[&str]) -> Result<Value, String> {
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
    name.map(Value::text).ok_or_else(|| format!("is none of {}", names.join(", ")))
}
