//! Lays a chart out, and draws it. plotters has whole pixels only, so all is drawn at twice its size.

use itertools::Itertools;
use maud::html;
use plotters::prelude::*;

use super::axis::Ruler;
use super::marks::{Canvas, Drawn, FONT, Pixel, printable, shortened, wrapped};
use super::style::{DOTTED, FAINT, GRID, INK, PAPER};
use super::{Chart, Datum, Series, Shape, Style};
use crate::ReportError;
use crate::words::{figure, within};

const WIDTH: i32 = 880;
const PLOT_HEIGHT: i32 = 500;
const ROW_HEIGHT: i32 = 62;
const AXIS_HEIGHT: i32 = 84;
const LINE: i32 = 32;
const SMALL_LINE: i32 = 26;
const EDGE: i32 = 16;
/// Sizes of text, the characters that fit on a line, and the width of one in a legend.
const TEXT: (u32, usize) = (31, 62);
const SMALL: (u32, usize) = (25, 80);
const CHARACTER: i32 = 14;
const SAMPLE: i32 = 62;
/// More would run into each other.
const MAX_MARKERS: usize = 40;
const MAX_LEGEND: usize = 24;

pub(crate) struct Svg {
    /// For a file of its own.
    pub plain: String,
    /// For the page, whose style sheet shows a value while it is hovered over.
    pub with_tips: String,
}

struct Tip {
    at: Pixel,
    value: String,
    detail: String,
}

struct Layout {
    title: Vec<String>,
    /// Each entry's series and place.
    legend: Vec<(usize, Pixel)>,
    stamp: Vec<String>,
    plot: std::ops::Range<i32>,
    stamp_top: i32,
    height: i32,
}

impl Chart {
    pub fn svg(&self) -> Result<Svg, ReportError> {
        let (layout, mut svg, mut tips) = (self.layout(), String::new(), Vec::new());
        let height = layout.height;
        let canvas =
            Canvas(SVGBackend::with_string(&mut svg, (WIDTH as u32, height as u32)).into_drawing_area());
        self.draw(&canvas, &layout, &mut tips).map_err(|error| ReportError::Chart(error.to_string()))?;
        drop(canvas);
        let size = |scale: i32| format!("<svg width=\"{}\" height=\"{}\"", WIDTH / scale, height / scale);
        let plain = svg.replacen(&size(1), &size(2), 1).replace(" opacity=\"1\"", "").replace('\n', "");
        let tips = html! {
            @for Tip { at: (x, y), value, detail } in tips {
                g.tip tabindex="-1" {
                    title { (printable(&detail)) }
                    circle cx=(x) cy=(y) r="16" {}
                    text x=(x) y=(y - 24) text-anchor=(if x > WIDTH / 2 { "end" } else { "start" }) { (value) }
                }
            }
        };
        Ok(Svg { with_tips: plain.replacen("</svg>", &(tips.into_string() + "</svg>"), 1), plain })
    }

    fn layout(&self) -> Layout {
        let title = wrapped(&self.title, TEXT.1, 3);
        let top = EDGE + LINE * title.len().max(1) as i32;
        let rows = ROW_HEIGHT * self.x.ticks.len() as i32 + AXIS_HEIGHT + 2 * EDGE;
        let plot = top..top + if self.is_sideways() { rows } else { PLOT_HEIGHT };
        let named =
            self.series.iter().enumerate().filter(|(_, series)| self.has_legend && !series.name.is_empty());
        let (mut legend, mut x, mut y) = (Vec::new(), WIDTH, plot.end - LINE / 8);
        for (index, series) in named.unique_by(|(_, series)| &series.name).take(MAX_LEGEND) {
            let width = SAMPLE + CHARACTER * series.name.chars().count().min(TEXT.1) as i32 + 2 * EDGE;
            if x + width > WIDTH {
                (x, y) = (EDGE, y + LINE);
            }
            legend.push((index, (x, y)));
            x += width;
        }
        let (stamp, stamp_top) = (wrapped(&self.stamp(), SMALL.1, 5), y + LINE + 4);
        Layout { height: stamp_top + SMALL_LINE * stamp.len() as i32, title, legend, stamp, plot, stamp_top }
    }

    fn draw(&self, canvas: &Canvas<'_>, layout: &Layout, tips: &mut Vec<Tip>) -> Drawn {
        canvas.0.fill(&PAPER)?;
        for (row, line) in (0..).zip(&layout.title) {
            canvas.text(line, (EDGE, EDGE + LINE / 3 + LINE * row), TEXT.0, INK)?;
        }
        for (row, line) in (0..).zip(&layout.stamp) {
            canvas.text(line, (EDGE, layout.stamp_top + SMALL_LINE * row), SMALL.0, FAINT)?;
        }
        for (index, at) in &layout.legend {
            legend_entry(canvas, &self.series[*index], *at)?;
        }
        let (is_sideways, values) = (self.is_sideways(), self.y.ruler(self.y_values().into_iter()));
        let xs = self.series.iter().flat_map(|series| &series.data).map(|datum| datum.x);
        let (across, up) = if is_sideways {
            (values.clone(), Ruler::of_rows(self.x.ticks.len()))
        } else {
            (self.x.ruler(xs), values.clone())
        };
        let mut frame = ChartBuilder::on(&canvas.0)
            .margin_top(layout.plot.start + EDGE)
            .margin_bottom(layout.height - layout.plot.end)
            .margin_left(if is_sideways { 2 * EDGE } else { EDGE / 2 })
            .margin_right(2 * EDGE)
            .x_label_area_size(AXIS_HEIGHT)
            .y_label_area_size(if is_sideways { 0 } else { 116 })
            .build_cartesian_2d(across, up)?;
        let mut mesh = frame.configure_mesh();
        mesh.max_light_lines(0).light_line_style(TRANSPARENT).bold_line_style(GRID.stroke_width(2));
        mesh.axis_style(INK.stroke_width(2))
            .set_all_tick_mark_size(8)
            .label_style((FONT, TEXT.0).into_font().color(&INK));
        if is_sideways {
            mesh.disable_y_mesh().x_desc(printable(&self.y.caption()));
        } else {
            mesh.disable_x_mesh()
                .x_desc(printable(&shortened(&self.x.caption(), TEXT.1)))
                .y_desc(self.y.caption());
        }
        mesh.draw()?;

        let place = |x: f64, y: f64| frame.backend_coord(&if is_sideways { (y, x) } else { (x, y) });
        for (row, name) in self.x.ticks.iter().filter(|_| is_sideways) {
            canvas.text(
                &shortened(name, TEXT.1),
                (2 * EDGE + 4, place(*row, 0.0).1 - 25),
                TEXT.0 - 2,
                INK,
            )?;
        }
        // The run's own figures lie on top of a paper's.
        for series in
            self.series.iter().sorted_by_key(|series| (series.source.is_some(), !series.style.is_hollow))
        {
            draw_series(canvas, series, &values, &place)?;
            let hovered = series.data.iter().step_by(series.data.len().div_ceil(MAX_MARKERS).max(1));
            let tip = |datum: &Datum| self.tip(series, datum, place(datum.x, datum.start + datum.y));
            tips.extend(hovered.filter(|_| series.source.is_some()).map(tip));
        }
        canvas.0.present()
    }

    fn tip(&self, series: &Series, datum: &Datum, at: Pixel) -> Tip {
        let x = self.x.text(datum.x);
        let (x, name) = if self.is_sideways() {
            (x, "")
        } else {
            (format!("{}={x}", self.x.column), series.name.as_str())
        };
        let part = if self.is_sideways() && self.has_legend { series.name.as_str() } else { name };
        let about = [part, &datum.point, &x].into_iter().filter(|part| !part.is_empty()).join(", ");
        let range = datum.range.filter(|[low, high]| low < high);
        let range = match (self.range_meaning, range) {
            (Some(meaning), Some([low, high])) => {
                format!(" ({meaning}: {} to {})", figure(low), figure(high))
            }
            _ => within(range, figure),
        };
        let value = figure(datum.y) + &range;
        Tip { at, detail: format!("{about}: {} {value}", self.y.label), value }
    }
}

fn draw_series(
    canvas: &Canvas<'_>,
    series: &Series,
    values: &Ruler,
    place: &dyn Fn(f64, f64) -> Pixel,
) -> Drawn {
    let (style, data) = (series.style, &series.data);
    let path = || data.iter().map(|datum| place(datum.x, datum.y)).collect_vec();
    match series.shape {
        Shape::Line | Shape::Curve => canvas.line(path(), style, if style.is_hollow { 3 } else { 4 })?,
        Shape::Guide => {
            let within =
                data.iter().filter(|datum| values.holds(datum.y)).map(|datum| place(datum.x, datum.y));
            canvas.line(within.collect(), guide(), 2)?;
        }
        Shape::Band => {
            let edge =
                |end: usize| data.iter().filter_map(move |datum| Some(place(datum.x, datum.range?[end])));
            return canvas
                .0
                .draw(&Polygon::new(edge(0).chain(edge(1).rev()).collect_vec(), FAINT.mix(0.25).filled()));
        }
        Shape::Bars => {
            for datum in data {
                let [from, to] = [datum.start, datum.start + datum.y].map(|value| place(datum.x, value));
                canvas.bar([(from.0.min(to.0), from.1 - 9), (from.0.max(to.0), to.1 + 13)], style)?;
            }
        }
        Shape::Markers => {}
    }
    for datum in data.iter().filter(|_| data.len() <= MAX_MARKERS || series.shape != Shape::Line) {
        if let Some(range) = datum.range {
            let colour = if series.shape == Shape::Bars {
                if style.colour == INK { FAINT } else { INK }
            } else {
                style.colour
            };
            canvas.whisker(range.map(|end| (place(datum.x, end), values.holds(end))), colour)?;
        }
        if matches!(series.shape, Shape::Line | Shape::Markers) {
            canvas.marker(place(datum.x, datum.y), style)?;
        }
    }
    Ok(())
}

fn guide() -> Style {
    Style { dash: Some((DOTTED.1, DOTTED.1)), ..Style::plain(FAINT) }
}

fn legend_entry(canvas: &Canvas<'_>, series: &Series, (x, y): Pixel) -> Drawn {
    let (stroke, middle) = (vec![(x, y), (x + SAMPLE - 8, y)], (x + SAMPLE / 2 - 4, y));
    let block = [(x + 12, y - 10), (x + SAMPLE - 12, y + 10)];
    match series.shape {
        Shape::Line => {
            canvas.line(stroke, series.style, 3).and_then(|()| canvas.marker(middle, series.style))
        }
        Shape::Curve => canvas.line(stroke, series.style, 4),
        Shape::Markers => canvas.marker(middle, series.style),
        Shape::Guide => canvas.line(stroke, guide(), 2),
        Shape::Band => canvas.0.draw(&Rectangle::new(block, FAINT.mix(0.25).filled())),
        Shape::Bars => canvas.bar(block, series.style),
    }?;
    canvas.text(&shortened(&series.name, TEXT.1 - 6), (x + SAMPLE, y), TEXT.0 - 1, INK)
}
