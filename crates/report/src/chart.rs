//! Draws one chart as SVG.

use std::ops::Range;

use iommu_lab_types::{IommuMode, significant};
use itertools::Itertools;
use plotters::coord::ranged1d::{DefaultFormatting, KeyPointHint};
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;

use crate::ReportError;
use crate::table::Spread;

const SIZE: (u32, u32) = (440, 300);
const FONT: (&str, u32) = ("sans-serif", 15);
/// More ticks than this would overlap.
const MAX_TICKS: usize = 8;

/// The palette of Okabe and Ito, which holds up under colour blindness.
pub(crate) const INK: RGBColor = RGBColor(0x33, 0x33, 0x33);
const SPARE_COLOURS: [RGBColor; 3] =
    [RGBColor(0xcc, 0x79, 0xa7), RGBColor(0xe6, 0x9f, 0x00), RGBColor(0x56, 0xb4, 0xe9)];

/// A mode has one colour everywhere. Further series of the same mode take the spare ones in turn.
pub(crate) fn colour(mode: Option<IommuMode>, spare: Option<usize>) -> RGBColor {
    match (spare, mode) {
        (Some(turn), _) => SPARE_COLOURS[turn % SPARE_COLOURS.len()],
        (_, None | Some(IommuMode::Off)) => INK,
        (_, Some(IommuMode::Passthrough)) => RGBColor(0x00, 0x9e, 0x73),
        (_, Some(IommuMode::Lazy)) => RGBColor(0x00, 0x72, 0xb2),
        (_, Some(IommuMode::Strict)) => RGBColor(0xd5, 0x5e, 0x00),
    }
}

pub(crate) struct Series {
    pub colour: RGBColor,
    pub line: bool,
    pub markers: bool,
    pub points: Vec<(f64, Spread)>,
}

pub(crate) struct Chart {
    pub x_label: String,
    pub y_label: String,
    /// Where the x axis has values of its own, with their text.
    pub ticks: Vec<(f64, String)>,
    pub series: Vec<Series>,
}

impl Chart {
    pub fn svg(&self) -> Result<String, ReportError> {
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|error| ReportError::Chart(error.to_string()))?;
        Ok(svg)
    }

    fn draw(&self, svg: &mut String) -> Result<(), DrawingAreaErrorKind<std::io::Error>> {
        let points = || self.series.iter().flat_map(|series| &series.points);
        let x_range = padded(
            points().map(|(x, _)| *x).chain(self.ticks.iter().map(|(x, _)| *x)),
            if self.series.iter().any(|series| series.line) { 0.06 } else { 0.25 },
        );
        // From zero, so that a small difference looks small.
        let mut y_range = padded(points().flat_map(|(_, y)| [y.min, y.max]).chain([0.0]), 0.06);
        if points().all(|(_, y)| y.min >= 0.0) {
            y_range.start = 0.0;
        }
        let x_axis = Axis::new(x_range, self.ticks.iter().map(|(x, _)| *x).collect());
        let area = SVGBackend::with_string(svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin(10)
            .x_label_area_size(42)
            .y_label_area_size(62)
            .build_cartesian_2d(x_axis, Axis::new(y_range, Vec::new()))?;
        let x_text = |x: &f64| {
            self.ticks.iter().find(|(at, _)| at == x).map_or_else(|| tick_text(*x), |(_, text)| text.clone())
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(RGBColor(0xe4, 0xe4, 0xe4))
            .x_label_formatter(&x_text)
            .y_label_formatter(&|y| tick_text(*y))
            .label_style(FONT)
            .x_desc(&self.x_label)
            .y_desc(&self.y_label)
            .draw()?;
        for series in &self.series {
            if series.line {
                let medians = series.points.iter().map(|(x, y)| (*x, y.median));
                chart.draw_series(LineSeries::new(medians, series.colour.stroke_width(2)))?;
            }
            if series.markers {
                let spread = series.points.iter().filter(|(_, y)| y.min < y.max);
                chart.draw_series(spread.map(|(x, y)| {
                    ErrorBar::new_vertical(*x, y.min, y.median, y.max, series.colour.filled(), 8)
                }))?;
                chart.draw_series(
                    series.points.iter().map(|(x, y)| Circle::new((*x, y.median), 4, series.colour.filled())),
                )?;
            }
        }
        area.present()
    }
}

fn padded(values: impl Iterator<Item = f64>, share: f64) -> Range<f64> {
    let (low, high) = values.minmax().into_option().unwrap_or((0.0, 1.0));
    let room =
        if high - low > high.abs() * 1e-9 + 1e-12 { (high - low) * share } else { high.abs().max(1.0) };
    low - room..high + room
}

fn tick_text(value: f64) -> String {
    // A tick at zero can come out as 1e-17.
    let text = significant((value * 1e9).round() / 1e9, 4);
    if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.').to_owned() } else { text }
}

/// A linear axis whose ticks are the swept values themselves, thinned where they would overlap, or
/// else round numbers.
struct Axis {
    linear: RangedCoordf64,
    ticks: Vec<f64>,
}

impl Axis {
    fn new(range: Range<f64>, mut ticks: Vec<f64>) -> Self {
        let gap = (range.end - range.start) / (MAX_TICKS + 2) as f64;
        ticks.dedup_by(|next, kept| *next - *kept < gap);
        if ticks.is_empty() {
            ticks = round_ticks(&range);
        }
        Self { linear: range.into(), ticks }
    }
}

/// Multiples of 1, 2 or 5 times a power of ten. plotters' own search never ends on an extreme range.
fn round_ticks(range: &Range<f64>) -> Vec<f64> {
    let least = (range.end - range.start) / (MAX_TICKS - 1) as f64;
    let power = 10f64.powf(least.log10().floor());
    let step = [1.0, 2.0, 5.0]
        .into_iter()
        .map(|digit| digit * power)
        .find(|step| *step >= least)
        .unwrap_or(10.0 * power);
    let first = (range.start / step).ceil();
    (0..MAX_TICKS).map(|index| (first + index as f64) * step).filter(|tick| range.contains(tick)).collect()
}

impl Ranged for Axis {
    type FormatOption = DefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        self.linear.map(value, limit)
    }

    fn key_points<Hint: KeyPointHint>(&self, _: Hint) -> Vec<f64> {
        self.ticks.clone()
    }

    fn range(&self) -> Range<f64> {
        self.linear.range()
    }
}
