//! The types of value that files and `--set` can give, and what each accepts.

use std::fmt;

use iommu_lab_types::{Value, parse_grouped};

use crate::base::diagnostic::Diagnostic;
use crate::host::boot::cmdline;

#[derive(Debug, Clone, Copy)]
pub enum Kind {
    Switch,
    Whole {
        min: u32,
        max: u32,
    },
    Number {
        min: f64,
        max: f64,
    },
    /// Seconds, or text such as "1m 30s".
    Span {
        min: f64,
        max: f64,
    },
    /// Written with its sign, since 0.02 could be a share or a percentage.
    Percent {
        min: f64,
        max: f64,
    },
    OneOf(&'static [&'static str]),
    /// A number, or one word that stands for more than a number can say.
    NumberOr {
        min: f64,
        max: f64,
        word: &'static str,
    },
    /// Whatever the setting itself takes, on one line.
    Any,
    /// The same, without spaces or quotes.
    Word,
    /// Safe as a file name.
    Name,
    BootParameters,
}

impl Kind {
    /// The value in its one canonical form.
    pub fn accept(self, key: &str, given: &Value) -> Result<Value, Diagnostic> {
        let text = given.to_string();
        let text = text.trim();
        let number = text.parse::<f64>().ok();
        let within = |number: Option<f64>, min: f64, max: f64| {
            number.filter(|number| (min..=max).contains(number)).map(Value::number)
        };
        let accepted = match self {
            Self::Switch => Value::parse_switch(text).map(Value::Bool),
            Self::Whole { min, max } => {
                // As an item of a list, `024` is what a comma has left of `1,024`.
                let is_a_group = text.len() == 3 && text.starts_with('0');
                let plain = number.filter(|number| number.fract() == 0.0 && !is_a_group);
                let plain = within(plain, min.into(), max.into());
                // A number that the file gave as one, such as 1.125, has no thousands separator.
                let grouped = given.as_str().and_then(|_| parse_grouped(text));
                match (
                    plain,
                    grouped.and_then(|(whole, _)| within(Some(whole as f64), min.into(), max.into())),
                ) {
                    (Some(_), Some(_)) => None,
                    (None, Some(_)) if could_be_a_list(text, min) => None,
                    (plain, grouped) => plain.or(grouped),
                }
            }
            Self::Number { min, max } => within(number, min, max),
            Self::Span { min, max } => {
                let with_unit = || humantime::parse_duration(&with_decimal_point(text).to_lowercase()).ok();
                // Months are out of every range, so a capital M can only mean minutes.
                within(number.or_else(|| Some(with_unit()?.as_secs_f64())), min, max)
            }
            Self::Percent { min, max } => within(
                text.strip_suffix('%').and_then(|it| with_decimal_point(it).trim().parse().ok()),
                min,
                max,
            ),
            Self::OneOf(names) => {
                let name = names.iter().find(|name| name.eq_ignore_ascii_case(text));
                return name
                    .map(Value::text)
                    .ok_or_else(|| Diagnostic::unknown(&format!("`{key}` value"), text, names));
            }
            Self::NumberOr { word, .. } if text.eq_ignore_ascii_case(word) => Some(Value::text(word)),
            Self::NumberOr { min, max, .. } => within(number, min, max),
            Self::Any | Self::Word => {
                let is_word = text.chars().all(|c| c.is_ascii_alphanumeric() || "._+-,:/".contains(c));
                let is_line = text.len() <= 1000 && !text.contains(|c: char| c.is_control() && c != '\t');
                let fits = !text.is_empty() && is_line && (is_word || matches!(self, Self::Any));
                fits.then(|| loose(text))
            }
            Self::Name => {
                let is_safe = text.chars().all(|c| c.is_alphanumeric() || "._+-".contains(c));
                let is_name = is_safe && text.len() <= 100 && text.starts_with(char::is_alphanumeric);
                (is_name && given.as_str().is_some()).then(|| Value::text(text))
            }
            Self::BootParameters if given.as_str().is_some() => {
                return cmdline::accept(text).map(Value::Text);
            }
            Self::BootParameters => None,
        };
        accepted.ok_or_else(|| {
            let cure = match (self, parse_grouped(text)) {
                (Self::Whole { min, max }, Some((whole, separator)))
                    if (min.into()..=max.into()).contains(&whole) =>
                {
                    format!(
                        "`{separator}` need not mark thousands here; write {whole}, or a list such as [2, 5]"
                    )
                }
                (Self::Whole { .. }, None) if text.len() == 3 && text.starts_with('0') => {
                    "write the numbers of a list without thousands separators or leading zeros".into()
                }
                (Self::Whole { .. }, Some(_)) => format!("expected {self}"),
                _ if text.contains(',') && text.replace(',', "").parse::<f64>().is_ok() => {
                    "the comma could mark decimals, thousands or a list; write 2.5, 2500 or [2, 5]".into()
                }
                _ => format!("expected {self}"),
            };
            Diagnostic::new(format!("`{key}` cannot be `{text}`"), cure)
        })
    }
}

/// Whether digits in groups could be several values of at least `min`, as `128,256` could be two ring sizes.
fn could_be_a_list(text: &str, min: u32) -> bool {
    let is_value = |part: &str| !part.starts_with('0') && part.parse::<u32>().is_ok_and(|value| value >= min);
    text.split([',', ' ']).all(is_value)
}

/// Before a unit a comma separates no list, and before one or two digits no thousands.
fn with_decimal_point(text: &str) -> String {
    let is_decimal = |(whole, rest): (&str, &str)| {
        whole.parse::<u32>().is_ok()
            && (1..=2).contains(&rest.chars().take_while(char::is_ascii_digit).count())
    };
    if text.split_once(',').is_some_and(is_decimal) { text.replacen(',', ".", 1) } else { text.to_owned() }
}

/// One form, whether it came from a file or from `--set`. Text such as `010` is not made a number.
fn loose(text: &str) -> Value {
    let number = text.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::number);
    let typed = text.parse().ok().map(Value::Bool).or(number.filter(|number| number.to_string() == text));
    typed.unwrap_or_else(|| Value::text(text.split_whitespace().collect::<Vec<_>>().join(" ")))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Switch => write!(f, "true or false"),
            Self::Whole { min, max } => write!(f, "a whole number from {min} to {max}"),
            Self::Number { min, max } => write!(f, "a number from {min} to {max}"),
            Self::Span { min, max } => {
                write!(f, "a time such as \"60s\" or \"1m\", from {min} to {max} seconds")
            }
            Self::Percent { min, max } => {
                write!(f, "a percentage with its sign, from \"{min}%\" to \"{max}%\"")
            }
            Self::OneOf(names) => write!(f, "{}", names.join(", ")),
            Self::NumberOr { min, max, word } => write!(f, "{word}, or a number from {min} to {max}"),
            Self::Any => write!(f, "a number, or a line of text"),
            Self::Word => write!(f, "a number, or a word of letters, digits and . _ + - , : /"),
            Self::Name => write!(f, "a name of letters, digits and . _ + -"),
            Self::BootParameters => write!(f, "text"),
        }
    }
}
