//! Reads the cells of one column, in the way that the catalogue gives for it.

use iommu_lab_types::Value;
use iommu_lab_types::catalogue::{self, CellKind, Unit};

use super::RowError;
use super::number::Notation;
use super::role::{self, Role};
use crate::output::looks_like_a_formula;

const NO_VALUE: [&str; 6] = ["", "-", "na", "n/a", "#n/a", "null"];

pub(super) fn is_empty(text: &str) -> bool {
    is_nan(text) || NO_VALUE.iter().any(|none| text.eq_ignore_ascii_case(none))
}

/// C's `printf` gives NaN a sign.
pub(super) fn is_nan(text: &str) -> bool {
    text.trim_start_matches(['-', '+']).eq_ignore_ascii_case("nan")
}

pub(super) struct CellReader<'a> {
    name: &'a str,
    role: Role,
    kind: CellKind,
    /// The spellings of the column's unit, which its cells may repeat. Messages use the first.
    units: &'static [&'static str],
    notation: Notation,
}

impl<'a> CellReader<'a> {
    pub fn new(name: &'a str, role: Role, notation: Notation) -> Self {
        let of_detail = catalogue::detail(name).map(|detail| detail.cell);
        let kind = match role {
            Role::Metric | Role::Derived => CellKind::Number,
            Role::Setting | Role::Unknown => catalogue::setting_cell(name).unwrap_or(CellKind::Inferred),
            Role::Note | Role::RunCounter | Role::Context => of_detail.unwrap_or(CellKind::Text),
        };
        let unit = catalogue::unit(role::without_range_ending(name).unwrap_or(name));
        Self { name, role, kind, units: unit.map_or(&[], Unit::spellings), notation }
    }

    /// Takes every cell as it is written, even one that looks like a number.
    pub fn keep_as_text(&mut self) {
        self.kind = CellKind::Text;
    }

    /// Returns each cell's value, and the first cell that cannot be read. From that one on, all are empty.
    pub fn read_all<'t>(
        &self,
        cells: impl Iterator<Item = &'t str>,
    ) -> (Vec<Option<Value>>, Option<RowError>) {
        let mut first_error = None;
        let read = |(row, text): (usize, &str)| {
            if first_error.is_some() || is_empty(text) {
                return None;
            }
            let describe = |problem| Some((row, format!("`{text:.80}` under `{}` {problem}", self.name)));
            self.read(text).map_err(|problem| first_error = describe(problem)).ok()
        };
        let values = cells.enumerate().map(read).collect();
        (values, first_error)
    }

    /// The error continues a sentence about the cell.
    fn read(&self, text: &str) -> Result<Value, String> {
        let with_cause = |problem: String| self.wrong_unit(text).unwrap_or(problem);
        Ok(match self.kind {
            CellKind::Whole { min, max } => {
                let number =
                    self.notation.whole_number(text, &(min.into()..=max.into())).map_err(with_cause)?;
                Value::number(number as f64)
            }
            CellKind::Number => {
                let bare =
                    self.units.iter().find_map(|unit| text.strip_suffix(unit)).map_or(text, str::trim_end);
                let number = self.notation.number(bare).map_err(with_cause)?;
                if self.role.is_figure() { Value::Float(number) } else { Value::number(number) }
            }
            CellKind::OneOf(names) => match names.iter().find(|name| name.eq_ignore_ascii_case(text)) {
                Some(name) => Value::text(name),
                None => return Err(format!("is none of {}", names.join(", "))),
            },
            CellKind::LowerCase => Value::Text(unescaped(text).to_ascii_lowercase()),
            CellKind::Text => Value::Text(unescaped(text).to_owned()),
            CellKind::AsWritten => self.as_an_experiment_has_it(text),
            CellKind::Inferred => match (Value::parse_switch(text), self.notation.number(text)) {
                (Some(on), _) => Value::Bool(on),
                (None, Ok(number)) => Value::number(number),
                (None, Err(_)) => Value::Text(unescaped(text).to_owned()),
            },
        })
    }

    /// Such a value goes to a host as it is written, so `on` is not `true`, and `010` is not 10.
    fn as_an_experiment_has_it(&self, text: &str) -> Value {
        if let Ok(on) = text.to_ascii_lowercase().parse() {
            return Value::Bool(on);
        }
        let text = unescaped(text);
        let mark = self.notation.mark();
        let ungrouped: String =
            text.chars().filter(|c| c.is_ascii_alphanumeric() || ['-', mark].contains(c)).collect();
        match self.notation.number(text).map(Value::number) {
            // A space separates the values of a sysctl, and never thousands.
            Ok(number) if !text.contains(' ') && number.to_string() == ungrouped.replace(mark, ".") => number,
            _ => Value::text(text),
        }
    }

    /// Says what is wrong with a cell that is a number and some other unit than its column's.
    fn wrong_unit(&self, text: &str) -> Option<String> {
        let begins_a_unit = |c: char| c.is_alphabetic() || ['%', char::REPLACEMENT_CHARACTER].contains(&c);
        let (number, unit) = text.split_at(text.find(begins_a_unit)?);
        let is_number = self.notation.number(number.trim_end()).is_ok();
        if !is_number || unit.contains(|c: char| c.is_ascii_digit()) || self.units.contains(&unit) {
            return None;
        }
        Some(match self.units.first() {
            _ if unit.contains(char::REPLACEMENT_CHARACTER) => {
                "has a unit that is not UTF-8; save the file as UTF-8".into()
            }
            Some(own) => format!(
                "ends in `{unit:.20}`, but the column is in {own}; convert it, as iommu-lab converts no unit"
            ),
            None => format!("ends in `{unit:.20}`; write the number alone, in the column's own unit"),
        })
    }
}

/// Removes the apostrophe that keeps a spreadsheet from taking text for a formula.
fn unescaped(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| looks_like_a_formula(rest)).unwrap_or(text)
}
