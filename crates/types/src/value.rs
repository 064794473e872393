//! A factor's value, or a cell of a table.

use std::fmt;
use std::str::FromStr;

use indexmap::IndexMap;
use serde::de::{self, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Factor values by factor name, in the order that they were given.
pub type Settings = IndexMap<String, Value>;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Value {
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(String),
}

/// The derived form tries each variant in turn and formats an error for each miss, which slows reading a large run.
impl<'de> Deserialize<'de> for Value {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ValueVisitor)
    }
}

struct ValueVisitor;

impl Visitor<'_> for ValueVisitor {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a boolean, a number or a string")
    }

    fn visit_bool<E: de::Error>(self, on: bool) -> Result<Value, E> {
        Ok(Value::Bool(on))
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Value, E> {
        Ok(i64::try_from(number).map_or(Value::Float(number as f64), Value::Int))
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Value, E> {
        Ok(Value::Text(text.to_owned()))
    }
}

impl Value {
    /// Returns a number in its canonical form: whole numbers are `Int`, so that 10 and 10.0 compare equal.
    pub fn number(number: f64) -> Self {
        if number.fract() == 0.0 && number.abs() < 1e15 {
            Self::Int(number as i64)
        } else {
            Self::Float(number)
        }
    }

    pub fn text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    /// Reads the usual spellings of on and off.
    pub fn parse_switch(text: &str) -> Option<bool> {
        match text.trim().to_ascii_lowercase().as_str() {
            "true" | "on" | "yes" => Some(true),
            "false" | "off" | "no" => Some(false),
            _ => None,
        }
    }

    pub fn as_bool(&self) -> Option<bool> {
        match self {
            Self::Bool(on) => Some(*on),
            _ => None,
        }
    }

    pub fn as_u32(&self) -> Option<u32> {
        match self {
            Self::Int(number) => u32::try_from(*number).ok(),
            _ => None,
        }
    }

    pub fn as_f64(&self) -> Option<f64> {
        match self {
            Self::Int(number) => Some(*number as f64),
            Self::Float(number) => Some(*number),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the value as one of a closed set of names, such as an IOMMU mode.
    pub fn as_name<T: FromStr>(&self) -> Option<T> {
        self.as_str()?.parse().ok()
    }
}

impl From<u32> for Value {
    fn from(number: u32) -> Self {
        Self::Int(number.into())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(on) => on.fmt(f),
            Self::Int(number) => number.fmt(f),
            Self::Float(number) => number.fmt(f),
            Self::Text(text) => text.fmt(f),
        }
    }
}

/// Returns settings as people read them: `iommu=strict mtu=1500`.
pub fn describe<'a>(settings: impl IntoIterator<Item = (&'a String, &'a Value)>) -> String {
    let pairs = settings.into_iter().map(|(name, value)| match value.as_str() {
        Some(text) if text.is_empty() || text.contains(' ') => format!("{name}={text:?}"),
        _ => format!("{name}={value}"),
    });
    pairs.collect::<Vec<_>>().join(" ")
}

/// Reads a whole number with thousands separators, such as `1,500` or `1 048 576`. Returns it with
/// the separator, since the caller must decide whether that can also mean something else.
pub fn parse_grouped(text: &str) -> Option<(u64, char)> {
    const SEPARATORS: [char; 8] = [',', '.', '\'', '\u{2019}', ' ', '\u{a0}', '\u{2009}', '\u{202f}'];
    let separator = text.chars().find(|c| SEPARATORS.contains(c))?;
    let (first, rest) = text.split_once(separator)?;
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    let is_first_group = (1..=3).contains(&first.len()) && is_digits(first) && !first.starts_with('0');
    if !is_first_group || !rest.split(separator).all(|group| group.len() == 3 && is_digits(group)) {
        return None;
    }
    Some((text.replace(separator, "").parse().ok()?, separator))
}

/// Formats a figure for display, with `digits` significant digits and never an exponent.
pub fn significant(number: f64, digits: i32) -> String {
    if number == 0.0 || !number.is_finite() {
        return number.abs().to_string();
    }
    let decimals = (digits - 1 - number.abs().log10().floor() as i32).clamp(0, 9);
    format!("{number:.*}", decimals as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_numbers_have_one_form() {
        assert_eq!(Value::number(10.0), Value::Int(10));
        assert_eq!(Value::number(0.5), Value::Float(0.5));
    }

    #[test]
    fn figures_keep_their_leading_digits() {
        let shown = [0.012345, 97.614, 1076.4, 3_344_185.75, -2.5, 0.0].map(|number| significant(number, 4));
        assert_eq!(shown, ["0.01235", "97.61", "1076", "3344186", "-2.500", "0"]);
    }
}
