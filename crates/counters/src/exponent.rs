//! Numbers that a spreadsheet wrote in exponent form, such as `6.4E+07`.

/// With fewer digits, rounding can show in the figures.
const ENOUGH_DIGITS: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Exponential {
    pub value: f64,
    pub digits: usize,
}

impl Exponential {
    /// Accepts a point or a comma as the decimal mark.
    pub fn parse(text: &str) -> Option<Self> {
        let (mantissa, _) = text.split_once(['E', 'e'])?;
        if !mantissa.starts_with(|c: char| c.is_ascii_digit()) {
            return None;
        }
        let value: f64 = text.replace(',', ".").parse().ok()?;
        let digits = mantissa.bytes().filter(u8::is_ascii_digit).count();
        // No counter has more than 64 bits.
        (value <= u64::MAX as f64).then_some(Self { value, digits })
    }
}

/// Warns of a file that was rounded too much. Spreadsheets drop trailing zeros, so only the count with
/// the most digits tells how it was rounded.
pub(crate) fn rounding_warning(max_digits: Option<usize>) -> Option<String> {
    let digits = max_digits.filter(|digits| *digits < ENOUGH_DIGITS)?;
    Some(format!(
        "counts in exponent form have at most {digits} digits; if a spreadsheet rounded them, use the file as the tool wrote it"
    ))
}
