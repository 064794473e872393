//! One chart: what it shows, as SVG and as CSV.

mod axis;
mod draw;
mod marks;
pub(crate) mod style;

use iommu_lab_analysis::{CsvWriter, words};
use iommu_lab_model::Interval;
use iommu_lab_types::catalogue::{self, Unit};
use iommu_lab_types::{Source, Value, column};
use itertools::Itertools;

use crate::Result;
pub(crate) use axis::{Axis, Scale};
pub(crate) use draw::Svg;
pub(crate) use style::Style;

/// More series cannot be told apart, and their legend would dwarf the chart.
const MAX_SERIES: usize = 42;
const MAX_FILE_STEM: usize = 80;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Markers that are joined by a line.
    Line,
    Markers,
    /// A line without markers, which shows its values on hover.
    Curve,
    /// The area within each datum's range.
    Band,
    /// A line for reference, which is not data.
    Guide,
    /// Horizontal bars, in rows that the x axis names.
    Bars,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Datum {
    pub x: f64,
    pub y: f64,
    /// The 95% interval.
    pub range: Option<Interval>,
    /// Where its bar begins, in a stack.
    pub start: f64,
    /// Its settings, where the axes and the series do not say them all.
    pub point: String,
}

#[derive(Debug, Clone)]
pub(crate) struct Series {
    pub name: String,
    /// Where its data comes from. A model or a guide has none.
    pub source: Option<String>,
    pub style: Style,
    pub shape: Shape,
    pub data: Vec<Datum>,
}

#[derive(Debug, Clone)]
pub(crate) struct Chart {
    pub title: String,
    /// Whose data it is. The sources follow from the series.
    pub subject: String,
    pub x: Axis,
    pub y: Axis,
    pub series: Vec<Series>,
    /// Bars that are named by their rows need no legend.
    pub has_legend: bool,
    /// What the ranges are, if not 95% intervals.
    pub range_meaning: Option<&'static str>,
}

impl Datum {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, ..Self::default() }
    }

    /// Whether the two would be drawn on top of each other.
    pub fn coincides_with(&self, other: &Self) -> bool {
        self.x == other.x && (self.y - other.y).abs() <= 0.005 * self.y.abs()
    }
}

impl Series {
    /// Returns a series that was computed, such as a model's curve.
    pub fn derived(name: &str, shape: Shape, data: Vec<Datum>) -> Self {
        Self { name: name.into(), source: None, style: Style::plain(style::INK), shape, data }
    }

    pub fn source_text(source: Option<Source>, reference: Option<&str>) -> Option<String> {
        Some(match (source, reference) {
            (Some(Source::Published), Some(reference)) => {
                format!("published, from another machine ({reference})")
            }
            (Some(Source::Published), None) => "published, from another machine".into(),
            _ => words::source(source),
        })
    }
}

impl Chart {
    pub fn new(mut title: String, x: Axis, y: Axis, mut series: Vec<Series>) -> Self {
        for series in &mut series {
            series.data.retain(|datum| x.can_show(datum.x) && y.can_show(datum.y));
        }
        series.retain(|series| !series.data.is_empty());
        if series.len() > MAX_SERIES {
            title += &format!(" (the first {MAX_SERIES} of {} series)", series.len());
            series.truncate(MAX_SERIES);
        }
        Self { title, subject: String::new(), x, y, series, has_legend: true, range_meaning: None }
    }

    /// Returns a chart whose title says what its axes are, and then `conditions`.
    pub fn of_axes(conditions: &str, x: Axis, y: Axis, series: Vec<Series>) -> Self {
        let by = if x.label.is_empty() { x.column.clone() } else { x.name_within_a_sentence() };
        let separator = if conditions.is_empty() || conditions.starts_with(' ') { "" } else { ", " };
        Self::new(format!("{} by {by}{separator}{conditions}", y.name()), x, y, series)
    }

    /// Returns its title in the characters that any file system and TeX take.
    pub fn file_stem(&self) -> String {
        let words = self.title.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
        { words }.join("-").to_lowercase().chars().take(MAX_FILE_STEM).collect()
    }

    pub fn has_data(&self) -> bool {
        self.series.iter().any(|series| series.source.is_some())
    }

    /// Returns the values that the y axis must hold. An interval far wider than the data is cut off at the frame.
    pub fn y_values(&self) -> Vec<f64> {
        let data = || {
            self.series.iter().filter(|series| series.shape != Shape::Guide).flat_map(|series| &series.data)
        };
        let values =
            data().map(|datum| datum.start + datum.y).chain(self.y.covers.iter().copied()).collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option().unwrap_or_default();
        let is_percent = catalogue::unit(&self.y.column) == Some(Unit::Percent);
        let room = low.abs().max(high.abs()) * if is_percent { 1.0 } else { 0.25 };
        let ends =
            data().flat_map(|datum| datum.range).flatten().map(|end| end.max(low - room).min(high + room));
        values.iter().copied().chain(ends).filter(|value| self.y.can_show(*value)).collect()
    }

    fn is_sideways(&self) -> bool {
        self.series.iter().any(|series| series.shape == Shape::Bars)
    }

    /// Returns the line that names the data's source. It is part of the SVG, so that it goes with it into a paper.
    fn source_line(&self) -> String {
        let sources = self.series.iter().filter_map(|series| series.source.clone()).unique().collect_vec();
        let has_ranges =
            self.series.iter().flat_map(|series| &series.data).any(|datum| datum.range.is_some());
        let usual = match sources.iter().filter(|source| source.starts_with("simulated")).count() {
            0 => "95% intervals",
            simulated if simulated == sources.len() => "across seeds only",
            _ => "95% intervals; where simulated, across seeds only",
        };
        let ranges = has_ranges.then(|| format!(" Ranges: {}.", self.range_meaning.unwrap_or(usual)));
        format!(
            "Data: {}. iommu-lab, {}.{}",
            words::some_of(&sources, 3),
            self.subject,
            ranges.unwrap_or_default()
        )
    }

    /// Returns the chart's data, without the columns that would be empty.
    pub fn csv(&self) -> Result<Vec<u8>> {
        let [.., ci_low, ci_high] = column::RANGE_ENDINGS;
        let endings = if self.range_meaning.is_some() { ["_low", "_high"] } else { [ci_low, ci_high] };
        let [low, high] = endings.map(|ending| format!("{}{ending}", self.y.column));
        let names = ["series", "point", &self.x.column, &self.y.column, &low, &high, column::SOURCE, "input"];
        let shown = self.series.iter().filter(|series| series.shape != Shape::Guide);
        let rows = shown
            .flat_map(|series| series.data.iter().map(|datum| self.csv_row(series, datum)))
            .collect_vec();

        let is_filled = |cell: &Option<Value>| cell.as_ref().is_some_and(|value| value.as_str() != Some(""));
        let columns =
            (0..names.len()).filter(|index| rows.iter().any(|row| is_filled(&row[*index]))).collect_vec();
        let mut csv = CsvWriter::new(columns.iter().map(|index| names[*index]))?;
        for mut row in rows {
            csv.write_row(columns.iter().map(|index| row[*index].take()))?;
        }
        Ok(csv.finish()?)
    }

    fn csv_row(&self, series: &Series, datum: &Datum) -> [Option<Value>; 8] {
        let x = if self.is_sideways() { Value::Text(self.x.text(datum.x)) } else { self.x.value(datum.x) };
        [
            Some(Value::text(&series.name)),
            Some(Value::text(&datum.point)),
            Some(x),
            Some(Value::Float(datum.y)),
            datum.range.map(|[low, _]| Value::Float(low)),
            datum.range.map(|[_, high]| Value::Float(high)),
            Some(Value::text(series.source.as_deref().unwrap_or("model"))),
            Some(Value::text(&self.subject)),
        ]
    }
}
