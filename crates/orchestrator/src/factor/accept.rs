//! Checks a value that a file or `--set` gives against its key's kind.

use iommu_lab_types::catalogue::Kind;
use iommu_lab_types::{Value, parse_grouped};

use crate::base::diagnostic::Diagnostic;
use crate::host::boot::cmdline;

/// Returns the value in its canonical form, so that two spellings of one value compare equal.
pub fn accept(kind: Kind, key: &str, given: &Value) -> Result<Value, Diagnostic> {
    let text = given.to_string();
    let text = text.trim();
    let is_text = given.as_str().is_some();
    let number = text.parse::<f64>().ok();
    let accepted = match kind {
        Kind::Switch => Value::parse_switch(text).map(Value::Bool),
        Kind::Whole { min, max } => whole_number(text, is_text, min, max),
        Kind::Number { min, max } => within(number, min, max),
        Kind::Duration { min, max } => within(number.or_else(|| seconds_with_unit(text)), min, max),
        Kind::Percent { min, max } => {
            let number =
                text.strip_suffix('%').and_then(|digits| with_decimal_point(digits).trim().parse().ok());
            within(number, min, max)
        }
        Kind::OneOf(names) => {
            let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
            return name
                .map(Value::text)
                .ok_or_else(|| Diagnostic::unknown(&format!("`{key}` value"), text, names));
        }
        Kind::NumberOr { word, .. } if text.eq_ignore_ascii_case(word) => Some(Value::text(word)),
        Kind::NumberOr { min, max, .. } => within(number, min, max),
        Kind::Any => is_one_line(text).then(|| inferred(text)),
        Kind::Word => {
            let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-,:/".contains(c));
            (is_word && is_one_line(text)).then(|| inferred(text))
        }
        Kind::Name => (is_text && is_safe_name(text)).then(|| Value::text(text)),
        Kind::BootParameters if is_text => return cmdline::accept(text).map(Value::Text),
        Kind::BootParameters => None,
    };
    accepted.ok_or_else(|| Diagnostic::new(format!("`{key}` cannot be `{text}`"), what_to_write(kind, text)))
}

fn within(number: Option<f64>, min: f64, max: f64) -> Option<Value> {
    number.filter(|number| (min..=max).contains(number)).map(Value::number)
}

/// Reads a whole number, with or without thousands separators. Text that can be read in two ways is refused.
fn whole_number(text: &str, is_text: bool, min: u32, max: u32) -> Option<Value> {
    let plain = text.parse::<f64>().ok().filter(|number| number.fract() == 0.0 && !is_split_off_group(text));
    let plain = within(plain, min.into(), max.into());
    // A number that the file gave as a number, such as 1.125, has no thousands separator.
    let grouped = if is_text { parse_grouped(text) } else { None };
    let grouped = within(grouped.map(|(whole, _)| whole as f64), min.into(), max.into());
    match (plain, grouped) {
        (Some(_), Some(_)) => None,
        (None, Some(_)) if could_be_a_list(text, min) => None,
        (plain, grouped) => plain.or(grouped),
    }
}

/// Whether an item of a list looks like the `024` that splitting `1,024` at its comma leaves.
fn is_split_off_group(text: &str) -> bool {
    text.len() == 3 && text.starts_with('0')
}

/// Whether digits in groups could be several values of at least `min`, as `128,256` could be two ring sizes.
fn could_be_a_list(text: &str, min: u32) -> bool {
    let is_value = |part: &str| !part.starts_with('0') && part.parse::<u32>().is_ok_and(|value| value >= min);
    text.split([',', ' ']).all(is_value)
}

fn seconds_with_unit(text: &str) -> Option<f64> {
    // Months are beyond every range, so a capital M can only mean minutes.
    let duration = humantime::parse_duration(&with_decimal_point(text).to_lowercase()).ok()?;
    Some(duration.as_secs_f64())
}

/// Turns a decimal comma into a point. A value with a unit is no list, and a comma before only one or two
/// digits is no thousands separator.
fn with_decimal_point(text: &str) -> String {
    let is_decimal = |(whole, rest): (&str, &str)| {
        whole.parse::<u32>().is_ok()
            && (1..=2).contains(&rest.chars().take_while(char::is_ascii_digit).count())
    };
    if text.split_once(',').is_some_and(is_decimal) { text.replacen(',', ".", 1) } else { text.to_owned() }
}

fn is_one_line(text: &str) -> bool {
    (1..=1000).contains(&text.len()) && !text.contains(|c: char| c.is_control() && c != '\t')
}

fn is_safe_name(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(char::is_alphanumeric)
        && text.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c))
}

/// Gives text from `--set` the type that it would have in a file. Text such as `010`, which a number would
/// not print as, stays text.
fn inferred(text: &str) -> Value {
    if let Ok(on) = text.parse() {
        return Value::Bool(on);
    }
    let number = text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::number);
    match number {
        Some(number) if number.to_string() == text => number,
        _ => Value::text(text.split_whitespace().collect::<Vec<_>>().join(" ")),
    }
}

/// Returns the advice for a value that was refused.
fn what_to_write(kind: Kind, text: &str) -> String {
    match (kind, parse_grouped(text)) {
        (Kind::Whole { min, max }, Some((whole, separator)))
            if (min.into()..=max.into()).contains(&whole) =>
        {
            format!("`{separator}` need not mark thousands here; write {whole}, or a list such as [2, 5]")
        }
        (Kind::Whole { .. }, Some(_)) => format!("expected {kind}"),
        (Kind::Whole { .. }, None) if is_split_off_group(text) => {
            "write the numbers of a list without thousands separators or leading zeros".into()
        }
        _ if text.contains(',') && text.replace(',', "").parse::<f64>().is_ok() => {
            "the comma could mark decimals, thousands or a list; write 2.5, 2500 or [2, 5]".into()
        }
        _ => format!("expected {kind}"),
    }
}
