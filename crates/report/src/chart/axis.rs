//! An axis: its scale, its span and its ticks.

use std::ops::Range;

use iommu_lab_types::{Value, catalogue, significant};
use itertools::Itertools;
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, ValueFormatter};
use plotters::prelude::Ranged;

const ROUND_TICKS: usize = 7;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Scale {
    /// A linear scale that includes zero, so that a small difference looks small.
    FromZero,
    Linear,
    Log,
}

#[derive(Debug, Clone)]
pub(crate) struct Axis {
    /// Its name in the chart's CSV.
    pub column: String,
    /// Its caption, with the unit.
    pub label: String,
    pub scale: Scale,
    /// The values that get a tick, each with its text. If there are none, the ticks are round numbers.
    pub ticks: Vec<(f64, String)>,
    /// The values that the axis spans besides the data, so that charts side by side share a scale.
    pub covers: Vec<f64>,
}

/// An axis as plotters takes it.
#[derive(Clone)]
pub(super) struct Ruler {
    /// On a log scale, its ends are logarithms.
    span: Range<f64>,
    is_log: bool,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    pub fn new(column: &str, label: impl Into<String>, scale: Scale) -> Self {
        Self { column: column.into(), label: label.into(), scale, ticks: Vec::new(), covers: Vec::new() }
    }

    pub fn of_metric(column: &str) -> Self {
        Self::new(column, catalogue::label(column), Scale::FromZero)
    }

    /// Returns an axis with ticks at the swept values. Values that grow by factors get a log scale.
    pub fn of_factor(column: &str, values: impl Iterator<Item = f64>) -> Self {
        let values = values.sorted_by(f64::total_cmp).dedup().collect_vec();
        let grows = match values[..] {
            [low, _, .., high] if low > 0.0 && high >= 8.0 * low => {
                let middle = values[(values.len() - 1) / 2];
                (middle - (low * high).sqrt()).abs() < (middle - low.midpoint(high)).abs()
            }
            _ => false,
        };
        let mut axis =
            Self::new(column, catalogue::label(column), if grows { Scale::Log } else { Scale::Linear });
        if values.len() <= 10 {
            axis.ticks = values.into_iter().map(|value| (value, tick_text(value))).collect();
        }
        axis
    }

    /// Returns an axis with names at 0, 1, 2 and so on.
    pub fn of_names(column: &str, label: &str, names: impl IntoIterator<Item = String>) -> Self {
        let ticks = names.into_iter().enumerate().map(|(position, name)| (position as f64, name)).collect();
        Self { ticks, ..Self::new(column, label, Scale::Linear) }
    }

    pub(super) fn can_show(&self, value: f64) -> bool {
        value.abs() < 1e30 && (self.scale != Scale::Log || value > 0.0)
    }

    /// Returns its label without the unit.
    pub(super) fn name(&self) -> &str {
        self.label.split(" (").next().unwrap_or_default()
    }

    /// The same without a capital, unless it begins with an abbreviation.
    pub(super) fn name_within_a_sentence(&self) -> String {
        let name = self.name();
        if name.chars().nth(1).is_some_and(char::is_lowercase) {
            name.to_lowercase()
        } else {
            name.to_owned()
        }
    }

    pub(super) fn caption(&self) -> String {
        format!("{}{}", self.label, if self.scale == Scale::Log { ", log scale" } else { "" })
    }

    pub(super) fn text(&self, value: f64) -> String {
        let own = self.ticks.iter().find(|(position, _)| *position == value);
        own.map_or_else(|| tick_text(value), |(_, text)| text.clone())
    }

    /// Returns a position as a CSV's cell. A tick that is named with a number stands for that number.
    pub(super) fn value(&self, value: f64) -> Value {
        let own = self.ticks.iter().find(|(position, text)| *position == value && *text != tick_text(value));
        Value::number(own.and_then(|(_, text)| text.parse().ok()).unwrap_or(value))
    }

    /// `characters_across` is the number that fit side by side along the axis, or `None` if it is upright.
    pub(super) fn ruler(&self, values: impl Iterator<Item = f64>, characters_across: Option<f64>) -> Ruler {
        let is_log = self.scale == Scale::Log;
        let values =
            values.chain(self.ticks.iter().map(|(position, _)| *position)).chain(self.covers.iter().copied());
        let values = values
            .chain((self.scale == Scale::FromZero).then_some(0.0))
            .filter(|value| self.can_show(*value));
        let (low, high) = values
            .map(|value| if is_log { value.log10() } else { value })
            .minmax()
            .into_option()
            .unwrap_or((0.0, 1.0));
        let room = if high - low > high.abs() * 1e-9 + 1e-9 {
            (high - low) * 0.05
        } else {
            high.abs().max(1.0) / 2.0
        };
        let start = if self.scale == Scale::FromZero && low == 0.0 { 0.0 } else { low - room };
        let mut ruler = Ruler { span: start..high + room, is_log, ticks: self.ticks.clone() };
        if ruler.ticks.is_empty() {
            ruler.ticks = ruler.round_values().into_iter().map(|value| (value, tick_text(value))).collect();
        }
        if let Some(characters_across) = characters_across {
            // A tick goes if its text would run into the one before.
            let mut ticks = ruler.ticks.clone();
            ticks.dedup_by(|(next, text), (kept, earlier)| {
                (ruler.share(*next) - ruler.share(*kept)) * characters_across
                    < (text.len() + earlier.len()) as f64 / 2.0 + 0.7
            });
            ruler.ticks = ticks;
        }
        ruler
    }
}

impl Ruler {
    /// Returns the ruler for rows of bars, which are named where they are drawn.
    pub fn of_rows(rows: usize) -> Self {
        Self { span: rows as f64 - 0.55..-0.7, is_log: false, ticks: Vec::new() }
    }

    /// Returns where a value lies along the axis, from 0 to 1. What lies outside is drawn at the frame.
    fn share(&self, value: f64) -> f64 {
        let scaled = if self.is_log { value.max(f64::MIN_POSITIVE).log10() } else { value };
        ((scaled - self.span.start) / (self.span.end - self.span.start)).clamp(0.0, 1.0)
    }

    pub fn holds(&self, value: f64) -> bool {
        let scaled = if self.is_log { value.log10() } else { value };
        (self.span.start..=self.span.end).contains(&scaled)
    }

    /// Returns multiples of 1, 2 or 5 times a power of ten. plotters' own search never ends on an extreme range.
    fn round_values(&self) -> Vec<f64> {
        let Range { start, end } = self.range();
        if self.is_log && end > 8.0 * start {
            let digits: &[f64] = if end > 300.0 * start { &[1.0] } else { &[1.0, 2.0, 5.0] };
            let powers = (self.span.start.floor() as i32..=self.span.end.ceil() as i32)
                .step_by(1 + (self.span.end - self.span.start) as usize / ROUND_TICKS);
            let values = powers.cartesian_product(digits).map(|(power, digit)| digit * 10f64.powi(power));
            return values.filter(|value| self.holds(*value)).collect();
        }
        let least = (end - start) / ROUND_TICKS as f64;
        let power = 10f64.powf(least.log10().floor());
        let step = [1.0, 2.0, 5.0].into_iter().map(|digit| digit * power).find(|step| *step >= least);
        let step = step.unwrap_or(10.0 * power);
        let first = (start / step).ceil();
        (0..=ROUND_TICKS).map(|index| (first + index as f64) * step).filter(|tick| *tick <= end).collect()
    }
}

fn tick_text(value: f64) -> String {
    let (value, suffix) = match value.abs() {
        1e12.. => return format!("{value:.1e}"),
        1e6.. if value % 1e4 == 0.0 => (value / 1e6, "M"),
        1e4.. if value % 1e3 == 0.0 => (value / 1e3, "k"),
        // A tick at zero can come out as 1e-17.
        _ => ((value * 1e9).round() / 1e9, ""),
    };
    let text = significant(value, 4);
    format!(
        "{}{suffix}",
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { &text }
    )
}

impl Ranged for Ruler {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, (from, to): (i32, i32)) -> i32 {
        from + (self.share(*value) * f64::from(to - from)).round() as i32
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.iter().map(|(position, _)| *position).collect()
    }

    fn range(&self) -> Range<f64> {
        if self.is_log { 10f64.powf(self.span.start)..10f64.powf(self.span.end) } else { self.span.clone() }
    }
}

impl ValueFormatter<f64> for Ruler {
    fn format_ext(&self, value: &f64) -> String {
        self.ticks
            .iter()
            .find(|(position, _)| position == value)
            .map(|(_, text)| text.clone())
            .unwrap_or_default()
    }
}
