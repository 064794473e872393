//! Numbers as a file writes them: with a decimal point or comma, and perhaps with thousands separators.

use std::ops::RangeInclusive;

use iommu_lab_types::parse_grouped;

/// No figure is this large, and sums of smaller ones cannot overflow.
const MAX_MAGNITUDE: f64 = 1e18;

/// The errors of this module continue a sentence about the cell.
type Reading<T> = Result<T, String>;

/// What a file's numbers show of how they are written.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Notation {
    /// The decimal mark, or `None` if no number proves it. It is then taken to be a point.
    proven_mark: Option<char>,
    /// Whether some number shows that the other of point and comma separates thousands.
    groups_thousands: bool,
}

impl Notation {
    /// `figures` are the cells that must be numbers, and `whole` those that must be whole numbers.
    /// `others` may be text such as a version, and so count only where the figures prove nothing.
    pub fn of<'a>(
        figures: impl Iterator<Item = &'a str> + Clone,
        mut whole: impl Iterator<Item = &'a str>,
        others: impl Iterator<Item = &'a str> + Clone,
    ) -> Self {
        let Some(mark) = proven_mark(figures.clone()).or_else(|| proven_mark(others)) else {
            return Self::default();
        };
        let separator = other_than(mark);
        // Only a decimal mark or a second separator shows that a figure such as `1,044` is grouped.
        let is_unambiguous = |cell: &str| cell.contains(mark) || cell.matches(separator).count() > 1;
        let is_grouped = |cell: &str| {
            let digits = unsigned(cell).split(mark).next().unwrap_or_default();
            parse_grouped(digits).is_some_and(|(_, found)| found == separator)
        };
        let groups_thousands =
            whole.any(is_grouped) || figures.into_iter().any(|cell| is_grouped(cell) && is_unambiguous(cell));
        Self { proven_mark: Some(mark), groups_thousands }
    }

    /// Returns the decimal mark.
    pub fn mark(self) -> char {
        self.proven_mark.unwrap_or('.')
    }

    pub fn number(self, text: &str) -> Reading<f64> {
        let number = match text.parse::<f64>() {
            // Nearly every cell is written this way, and needs no copy.
            Ok(number) if self.mark() == '.' => Some(number),
            _ => self.in_plain_notation(text)?.parse().ok(),
        };
        number.filter(|number| number.abs() < MAX_MAGNITUDE).ok_or_else(|| "is not a number".into())
    }

    /// Rewrites a number without thousands separators, and with a decimal point and an ASCII minus.
    fn in_plain_notation(self, text: &str) -> Reading<String> {
        let mark = self.mark();
        let other = other_than(mark);
        let digits = unsigned(text).split(mark).next().unwrap_or_default();
        let plain = match parse_grouped(digits) {
            Some((whole, separator)) if separator != other || self.groups_thousands => {
                text.replacen(digits, &whole.to_string(), 1)
            }
            _ => text.to_owned(),
        };
        if plain.contains(other) && plain.contains(|c: char| c.is_ascii_digit()) {
            return Err(format!(
                "is ambiguous: `{other}` could be a decimal mark or a thousands separator; use `{mark}` for decimals and no separators"
            ));
        }
        Ok(plain.replace(mark, ".").replace('\u{2212}', "-"))
    }

    /// Reads a setting that must be a whole number within `range`, which settles most of what a point or
    /// a comma could mean: no MTU is 1.5.
    pub fn whole_number(self, text: &str, range: &RangeInclusive<u64>) -> Reading<u64> {
        let within = |number: f64| {
            if number.fract() != 0.0 {
                Err("is not a whole number".to_owned())
            } else if number < 0.0 || !range.contains(&(number as u64)) {
                Err(format!(
                    "is not from {} to {}; it may be in another unit, or another column",
                    range.start(),
                    range.end()
                ))
            } else {
                Ok(number as u64)
            }
        };
        let Some((grouped, separator @ ('.' | ','))) = parse_grouped(text) else {
            return within(self.number(text)?);
        };
        let as_decimal = text.replace(separator, ".").parse::<f64>().ok();
        match (as_decimal.filter(|number| *number >= *range.start() as f64), self.proven_mark) {
            (Some(number), Some(mark)) if mark == separator => within(number),
            (Some(number), _) if !range.contains(&grouped) => within(number),
            (Some(number), None) if number.fract() == 0.0 => Err(format!(
                "is ambiguous: it could be {number} or {grouped}; write it without `{separator}`"
            )),
            _ => within(grouped as f64),
        }
    }
}

/// Returns the decimal mark that these cells prove. A point wins where they prove both.
fn proven_mark<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> Option<char> {
    ['.', ','].into_iter().find(|mark| cells.clone().any(|cell| proves(unsigned(cell), *mark)))
}

/// Whether a number can be read only with this decimal mark.
fn proves(text: &str, mark: char) -> bool {
    let Some((whole, rest)) = text.split_once(mark) else {
        // A number has one decimal mark at most, so two of a kind separate thousands.
        return text.matches(other_than(mark)).count() > 1 && parse_grouped(text).is_some();
    };
    let decimals = rest.split(['e', 'E', '%', ' ']).next().unwrap_or_default();
    let is_number = is_digits(decimals) && (is_digits(whole) || parse_grouped(whole).is_some());
    is_number && parse_grouped(text).is_none()
}

pub(super) fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn other_than(mark: char) -> char {
    if mark == '.' { ',' } else { '.' }
}

fn unsigned(text: &str) -> &str {
    text.trim_start_matches(['-', '+', '\u{2212}'])
}
