//! What a column is for, and what one of its cells says.

use iommu_lab_types::{Direction, IommuMode, Source, Status, Value, column};
use strum::VariantNames;

use crate::table::looks_like_a_formula;

const METRIC_ENDINGS: [&str; 10] = [
    column::EXPOSURE_KIB,
    "_gbps",
    "_pct",
    "_per_mib",
    "_per_page",
    "_per_s",
    "_per_packet",
    "_us",
    "window_s",
    "slowest_core_ghz",
];
/// They end like metrics, but were chosen and not measured.
const CHOSEN: [&str; 6] = [
    column::RATE_GBPS,
    column::LINK_GBPS,
    column::SPEED_GBPS,
    column::INDUCED_DROP_PCT,
    "set_pct",
    "offered_requests_per_s",
];
/// Factors whose names can end in anything.
const FAMILIES: [&str; 4] = ["generator.", "sysctl.", "module.", "param."];
const NOTES: [&str; 35] = [
    "",
    column::BOTTLENECK,
    column::BOTTLENECK_EVIDENCE,
    column::BOOTS,
    column::CAUTIONS,
    column::BASELINE,
    column::KERNEL_RELEASE,
    column::ATTEMPTS,
    column::RETRIED_AFTER,
    column::TOOL_LIMITED,
    column::FOREIGN_LOAD,
    column::SOURCE,
    column::STATUS,
    column::REASON,
    column::M_SOURCE,
    column::COUNTERS,
    column::GENERATOR_IOMMU,
    column::POINT,
    column::REPEAT,
    column::RUNS,
    column::BOOT_ID,
    column::STARTED_AT,
    column::WARNINGS,
    "cycles_source",
    "provenance",
    column::REFERENCE,
    "note",
    "notes",
    "comment",
    "comments",
    "run",
    "trial",
    "id",
    "date",
    "timestamp",
];
const WHOLE_NUMBERS: [&str; 6] = [column::MTU, "flows", "rx_ring", "tx_ring", "queues", "cores"];
const NO_VALUE: [&str; 7] = ["", "-", "na", "n/a", "#n/a", "nan", "null"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Setting,
    Metric,
    /// What a summary derives from a metric, such as its `_min`.
    Range,
    Note,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let is_measured = |name: &str| {
            let is_factor = FAMILIES.iter().any(|family| name.starts_with(family));
            !is_factor
                && (name.starts_with("iova_reuse_")
                    || METRIC_ENDINGS.iter().any(|ending| name.ends_with(ending)))
        };
        if NOTES.contains(&name) {
            Self::Note
        } else if column::OF_THE_WALL.contains(&name)
            || column::RANGE_ENDINGS.iter().filter_map(|ending| name.strip_suffix(ending)).any(is_measured)
        {
            Self::Range
        } else if is_measured(name) && !CHOSEN.contains(&name) {
            Self::Metric
        } else {
            Self::Setting
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

impl DecimalMark {
    /// A comma, if some number has one that cannot be a thousands separator and none has such a point.
    pub fn of<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Self {
        let proven = |mark| {
            cells
                .clone()
                .filter_map(|cell| digits_around(cell, mark))
                .any(|(whole, rest)| !could_group(whole, rest))
        };
        if proven(',') && !proven('.') { Self::Comma } else { Self::Point }
    }
}

fn digits_around(text: &str, mark: char) -> Option<(&str, &str)> {
    let (whole, rest) = text.trim_start_matches(['-', '+']).split_once(mark)?;
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    (is_digits(whole) && is_digits(rest)).then_some((whole, rest))
}

fn could_group(whole: &str, rest: &str) -> bool {
    rest.len() == 3 && whole.len() <= 3 && !whole.starts_with('0')
}

pub(super) fn is_empty(text: &str) -> bool {
    NO_VALUE.iter().any(|none| text.eq_ignore_ascii_case(none))
}

/// The cell's value; `None` for an empty one. The error continues a sentence about the cell.
pub(super) fn read(name: &str, role: Role, text: &str, mark: DecimalMark) -> Result<Option<Value>, String> {
    if is_empty(text) {
        return Ok(None);
    }
    let value = match (name, role) {
        (column::IOMMU | "generator.iommu", _) => one_of(text, IommuMode::VARIANTS)?,
        (column::DIRECTION, _) => one_of(text, Direction::VARIANTS)?,
        (column::SOURCE, _) => one_of(text, Source::VARIANTS)?,
        (column::STATUS, _) => one_of(text, Status::VARIANTS)?,
        (_, Role::Metric | Role::Range) => {
            let text = if name.contains("_pct") { text.trim_end_matches('%').trim_end() } else { text };
            Value::Float(number(text, mark)?)
        }
        _ if WHOLE_NUMBERS.contains(&name) => match Value::number(number(text, mark)?) {
            whole @ Value::Int(_)
                if digits_around(text, '.')
                    .or(digits_around(text, ','))
                    .is_none_or(|(whole, rest)| !could_group(whole, rest)) =>
            {
                whole
            }
            _ => return Err("is not a whole number; write it without separators".into()),
        },
        _ if CHOSEN.contains(&name) || name == column::PAGE_BYTES => Value::number(number(text, mark)?),
        (column::KERNEL, _) | (_, Role::Note) => plain_text(text),
        _ => match Value::parse_switch(text) {
            Some(on) => Value::Bool(on),
            None => number(text, mark).map_or_else(|_| plain_text(text), Value::number),
        },
    };
    Ok(Some(value))
}

/// Without the apostrophe that keeps a spreadsheet from taking it for a formula.
fn plain_text(text: &str) -> Value {
    Value::text(text.strip_prefix('\'').filter(|rest| looks_like_a_formula(rest)).unwrap_or(text))
}

fn one_of(text: &str, names: &[&str]) -> Result<Value, String> {
    let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
    name.map(Value::text).ok_or_else(|| format!("is none of {}", names.join(", ")))
}

fn number(text: &str, mark: DecimalMark) -> Result<f64, String> {
    let (ours, other) = if mark == DecimalMark::Comma { (',', '.') } else { ('.', ',') };
    if text.contains(other) && text.contains(|c: char| c.is_ascii_digit()) {
        return Err(format!(
            "is ambiguous: `{other}` could be a decimal mark or a thousands separator; use `{ours}` for decimals and no separators"
        ));
    }
    let number = text.replace(ours, ".").replace('\u{2212}', "-").parse::<f64>();
    number.ok().filter(|number| number.abs() < 1e18).ok_or_else(|| "is not a number".into())
}
