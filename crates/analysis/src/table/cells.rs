//! Converts between [`Value`]s and the columns of polars.

use iommu_lab_types::Value;
use polars_core::prelude::*;

/// In a mixed column, a cell that begins with this is text. Any other is a switch or a number.
const TEXT_MARK: char = '"';

/// One column, for reading cell by cell.
#[derive(Clone, Copy)]
pub(crate) enum Cells<'a> {
    /// The table has no such column, so every cell is empty.
    Missing,
    Switches(&'a BooleanChunked),
    Integers(&'a Int64Chunked),
    Floats(&'a Float64Chunked),
    Texts(&'a StringChunked),
    /// Values of several types, as `moderation` has with `adaptive` and `50`. No type of polars holds those.
    Mixed(&'a BinaryChunked),
}

/// Builds a column of the narrowest type that holds all the values. Returns `None` if every cell is empty.
pub(crate) fn column_of(name: &str, values: &[Option<Value>]) -> Option<Column> {
    let cells = || values.iter().map(Option::as_ref);
    let all = |has_type: fn(&Value) -> bool| cells().flatten().all(has_type);
    let as_integer = |value: &Value| if let Value::Int(number) = value { Some(*number) } else { None };
    let series = if cells().all(|cell| cell.is_none()) {
        return None;
    } else if all(|value| matches!(value, Value::Bool(_))) {
        cells().map(|cell| cell?.as_bool()).collect::<BooleanChunked>().into_series()
    } else if all(|value| matches!(value, Value::Int(_))) {
        cells().map(|cell| as_integer(cell?)).collect::<Int64Chunked>().into_series()
    } else if all(fits_a_float) {
        cells().map(|cell| cell?.as_f64()).collect::<Float64Chunked>().into_series()
    } else if all(|value| matches!(value, Value::Text(_))) {
        cells().map(|cell| cell?.as_str()).collect::<StringChunked>().into_series()
    } else {
        cells().map(|cell| cell.map(encode)).collect::<BinaryChunked>().into_series()
    };
    Some(series.with_name(name.into()).into_column())
}

/// A very large integer, such as a sysctl's, would lose digits.
fn fits_a_float(value: &Value) -> bool {
    match value {
        Value::Float(_) => true,
        Value::Int(number) => Value::number(*number as f64) == *value,
        Value::Bool(_) | Value::Text(_) => false,
    }
}

fn encode(value: &Value) -> Vec<u8> {
    match value {
        Value::Text(text) => format!("{TEXT_MARK}{text}").into_bytes(),
        other => other.to_string().into_bytes(),
    }
}

fn decode(bytes: &[u8]) -> Option<Value> {
    let cell = str::from_utf8(bytes).ok()?;
    if let Some(text) = cell.strip_prefix(TEXT_MARK) {
        return Some(Value::text(text));
    }
    let switch = cell.parse().map(Value::Bool).ok();
    switch.or_else(|| cell.parse().map(Value::Int).ok()).or_else(|| cell.parse().map(Value::Float).ok())
}

impl<'a> Cells<'a> {
    pub(super) fn of(column: &'a Column) -> Self {
        let series = column.as_materialized_series();
        let cells = match series.dtype() {
            DataType::Boolean => series.bool().map(Self::Switches),
            DataType::Int64 => series.i64().map(Self::Integers),
            DataType::Float64 => series.f64().map(Self::Floats),
            DataType::String => series.str().map(Self::Texts),
            _ => series.binary().map(Self::Mixed),
        };
        cells.unwrap_or(Self::Missing)
    }

    pub fn value(self, row: usize) -> Option<Value> {
        match self {
            Self::Missing => None,
            Self::Switches(cells) => cells.get(row).map(Value::Bool),
            Self::Integers(cells) => cells.get(row).map(Value::Int),
            Self::Floats(cells) => cells.get(row).map(Value::number),
            Self::Texts(cells) => cells.get(row).map(|text| Value::Text(text.to_owned())),
            Self::Mixed(cells) => decode(cells.get(row)?),
        }
    }

    pub fn is_filled(self, row: usize) -> bool {
        self.text(row).is_some() || self.value(row).is_some()
    }

    pub fn number(self, row: usize) -> Option<f64> {
        match self {
            Self::Floats(cells) => cells.get(row),
            _ => self.value(row)?.as_f64(),
        }
    }

    pub fn text(self, row: usize) -> Option<&'a str> {
        match self {
            Self::Texts(cells) => cells.get(row),
            Self::Mixed(cells) => str::from_utf8(cells.get(row)?).ok()?.strip_prefix(TEXT_MARK),
            _ => None,
        }
    }

    /// Reads a whole number. A CSV's notes, such as `repeat`, hold theirs as text.
    pub fn count(self, row: usize) -> Option<usize> {
        let count = match self.text(row) {
            Some(text) => text.parse().ok()?,
            None => self.value(row)?.as_u32()?,
        };
        Some(count as usize)
    }

    /// Reads a switch. A trial's flags hold theirs as text.
    pub fn switch(self, row: usize) -> Option<bool> {
        match self.text(row) {
            Some(text) => Value::parse_switch(text),
            None => self.value(row)?.as_bool(),
        }
    }
}
