//! What one cell says.

use iommu_lab_types::{Direction, IommuMode, Source, Status, Value, column};
use strum::VariantNames;

use super::number::Notation;
use super::role::{self, Role};
use crate::table::looks_like_a_formula;

const NO_VALUE: [&str; 6] = ["", "-", "na", "n/a", "#n/a", "null"];
/// A column's ending, and the spellings of its unit that its cells may repeat. Messages use the first.
const UNITS: [(&str, &[&str]); 3] = [
    ("_pct", &["%"]),
    ("_gbps", &["Gbit/s", "Gbps", "gbps", "Gb/s", "Gbits/sec"]),
    ("_us", &["µs", "\u{3bc}s", "us", "usec"]),
];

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
        let number = notation.whole_number(text, &range);
        let number = number.map_err(|problem| blame_unit(name, text, notation).unwrap_or(problem))?;
        return Ok(Some(Value::number(number as f64)));
    }
    let value = match (role::plain(name), role) {
        (column::IOMMU, _) => one_of(text, IommuMode::VARIANTS)?,
        (column::DIRECTION, _) => one_of(text, Direction::VARIANTS)?,
        (column::SOURCE, _) => one_of(text, Source::VARIANTS)?,
        (column::STATUS, _) => one_of(text, Status::VARIANTS)?,
        (_, Role::Metric | Role::Range) => Value::Float(quantity(name, text, notation)?),
        _ if role::is_chosen_number(name) => Value::number(quantity(name, text, notation)?),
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

/// A number, with or without its column's unit.
fn quantity(name: &str, text: &str, notation: Notation) -> Result<f64, String> {
    let bare = units_of(name).iter().find_map(|unit| text.strip_suffix(unit)).map_or(text, str::trim_end);
    notation.number(bare).map_err(|problem| blame_unit(name, text, notation).unwrap_or(problem))
}

fn units_of(name: &str) -> &'static [&'static str] {
    UNITS.iter().find(|(ending, _)| name.contains(ending)).map_or(&[], |(_, units)| units)
}

/// What is wrong with a cell that is a number and some other unit than its column's; `None` for any other.
fn blame_unit(name: &str, text: &str, notation: Notation) -> Option<String> {
    let begins_a_unit = |c: char| c.is_alphabetic() || ['%', char::REPLACEMENT_CHARACTER].contains(&c);
    let (number, unit) = text.split_at(text.find(begins_a_unit)?);
    notation.number(number.trim_end()).ok()?;
    if unit.contains(|c: char| c.is_ascii_digit()) || units_of(name).contains(&unit) {
        return None;
    }
    Some(match units_of(name).first() {
        _ if unit.contains(char::REPLACEMENT_CHARACTER) => {
            "has a unit that is not UTF-8; save the file as UTF-8".into()
        }
        Some(own) => format!(
            "ends in `{unit:.20}`, but the column is in {own}; convert it, as iommu-lab converts no unit"
        ),
        None => format!("ends in `{unit:.20}`; write the number alone, in the column's own unit"),
    })
}

/// Without the apostrophe that keeps a spreadsheet from taking it for a formula.
fn plain_text(text: &str) -> Value {
    Value::text(text.strip_prefix('\'').filter(|rest| looks_like_a_formula(rest)).unwrap_or(text))
}

fn one_of(text: &str, names: &[&str]) -> Result<Value, String> {
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
    name.map(Value::text).ok_or_else(|| format!("is none of {}", names.join(", ")))
}
