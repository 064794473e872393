//! One chart: what it shows, as SVG and as CSV.

mod axis;
mod draw;
mod marks;
pub(crate) mod style;

use iommu_lab_model::Interval;
use iommu_lab_types::{Source, Value, column};
use itertools::Itertools;

use crate::dataset::Cells;
use crate::{ReportError, table, words};
pub(crate) use axis::{Axis, Scale};
pub(crate) use draw::Svg;
pub(crate) use style::Style;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// Markers, joined.
    Line,
    Markers,
    /// Values on hover, and no markers.
    Curve,
    /// The area within each datum's range.
    Band,
    /// For reference, and not data.
    Guide,
    /// Lying on the rows that the x axis names.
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
    /// `None` for a model or a guide.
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
    /// Bars that their rows name need none.
    pub has_legend: bool,
    /// What the ranges are, if not 95% intervals.
    pub range_meaning: Option<&'static str>,
}

impl Datum {
    pub fn at(x: f64, y: f64) -> Self {
        Self { x, y, ..Self::default() }
    }
}

impl Series {
    /// Of something that was computed.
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
    pub fn new(title: String, x: Axis, y: Axis, mut series: Vec<Series>) -> Self {
        for series in &mut series {
            series.data.retain(|datum| x.can_show(datum.x) && y.can_show(datum.y));
        }
        series.retain(|series| !series.data.is_empty());
        Self { title, subject: String::new(), x, y, series, has_legend: true, range_meaning: None }
    }

    pub fn has_data(&self) -> bool {
        self.series.iter().any(|series| series.source.is_some())
    }

    /// What the y axis must hold. An interval far wider than the data is cut off at the frame.
    pub fn y_values(&self) -> Vec<f64> {
        let data = || {
            self.series.iter().filter(|series| series.shape != Shape::Guide).flat_map(|series| &series.data)
        };
        let values =
            data().map(|datum| datum.start + datum.y).chain(self.y.covers.iter().copied()).collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option().unwrap_or_default();
        let room = low.abs().max(high.abs()) * if self.y.column.ends_with("_pct") { 1.0 } else { 0.25 };
        let ends =
            data().flat_map(|datum| datum.range).flatten().map(|end| end.max(low - room).min(high + room));
        values.iter().copied().chain(ends).filter(|value| self.y.can_show(*value)).collect()
    }

    fn is_sideways(&self) -> bool {
        self.series.iter().any(|series| series.shape == Shape::Bars)
    }

    /// It travels with the chart into a paper.
    fn stamp(&self) -> String {
        let sources = self.series.iter().filter_map(|series| series.source.clone()).unique().collect_vec();
        let has_ranges =
            self.series.iter().flat_map(|series| &series.data).any(|datum| datum.range.is_some());
        let ranges =
            has_ranges.then(|| format!(" Ranges: {}.", self.range_meaning.unwrap_or("95% intervals")));
        format!(
            "Data: {}. iommu-lab, {}.{}",
            words::some_of(&sources, 3),
            self.subject,
            ranges.unwrap_or_default()
        )
    }

    pub fn csv(&self) -> Result<Vec<u8>, ReportError> {
        let [.., low, high] = column::RANGE_ENDINGS;
        let endings = if self.range_meaning.is_some() { ["_low", "_high"] } else { [low, high] };
        let [low, high] = endings.map(|ending| format!("{}{ending}", self.y.column));
        let names = ["series", "point", &self.x.column, &self.y.column, &low, &high, column::SOURCE, "input"];
        let row = |(series, datum): (&Series, &Datum)| {
            let x =
                if self.is_sideways() { Value::Text(self.x.text(datum.x)) } else { self.x.value(datum.x) };
            let ends = [0, 1].map(|end| datum.range.map(|range| Value::Float(range[end])));
            let texts = [&datum.point, &self.subject].map(|text| Some(Value::text(text)));
            let ([low, high], [point, subject]) = (ends, texts);
            let source = Value::text(series.source.as_deref().unwrap_or("model"));
            let cells = [
                Some(Value::text(&series.name)),
                point,
                Some(x),
                Some(Value::Float(datum.y)),
                low,
                high,
                Some(source),
                subject,
            ];
            names
                .iter()
                .zip(cells)
                .filter_map(|(name, cell)| Some(((*name).to_owned(), cell?)))
                .collect::<Cells>()
        };
        let shown = self.series.iter().filter(|series| series.shape != Shape::Guide);
        let rows = shown
            .flat_map(|series| series.data.iter().map(move |datum| (series, datum)))
            .map(row)
            .collect_vec();
        let names = names.into_iter().unique().filter(|name| {
            rows.iter().any(|row| row.get(*name).is_some_and(|cell| cell.as_str() != Some("")))
        });
        table::to_csv(&names.map(String::from).collect_vec(), &rows.iter().collect_vec(), &Cells::new())
    }
}
