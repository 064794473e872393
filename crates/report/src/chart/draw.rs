//! Lays a chart out, and draws it. plotters has whole pixels only, so all is drawn at twice its size.

use iommu_lab_analysis::words::{figure, within};
use itertools::Itertools;
use maud::html;
use plotters::prelude::*;

use super::axis::Ruler;
use super::marks::{Canvas, Drawn, FONT, Pixel, printable, shortened, wrapped};
use super::style::{DOTTED, FAINT, GRID, INK, PAPER};
use super::{Chart, Datum, Series, Shape, Style};
use crate::{ReportError, Result};

/// At this scale, `TEXT` is printed at 8 points and `SMALL` at 7.
const PIXELS_PER_INCH: f64 = 225.0;
const WIDTH_ON_THE_PAGE: i32 = 880;
/// A wide chart is taller, up to the second of these.
const PLOT_HEIGHTS: [i32; 2] = [500, 680];
const Y_AXIS_WIDTH: i32 = 116;
const ROW_HEIGHT: i32 = 62;
const AXIS_HEIGHT: i32 = 84;
const LINE: i32 = 32;
const SMALL_LINE: i32 = 27;
const EDGE: i32 = 16;
const TEXT: Font = Font { size: 31 };
const SMALL: Font = Font { size: 27 };
/// The width of a character in a legend.
const CHARACTER: i32 = 14;
/// The width of the line or marker before a legend's entry.
const SAMPLE: i32 = 62;
/// More markers in one series would run into each other.
const MAX_MARKERS: usize = 40;

struct Font {
    size: u32,
}

impl Font {
    /// Returns how many characters fit between the edges of a chart this wide.
    fn characters_across(&self, width: i32) -> usize {
        (f64::from(width - 2 * EDGE) / (0.43 * f64::from(self.size))) as usize
    }
}

pub(crate) struct Svg {
    /// The chart for a file of its own.
    pub plain: String,
    /// The chart for the page, whose style sheet shows a value while it is hovered over.
    pub with_tips: String,
}

/// What is shown while a datum is hovered over.
struct Tip {
    at: Pixel,
    value: String,
    detail: String,
}

/// Where the parts of a chart go, from top to bottom.
struct Placement {
    width: i32,
    title: Vec<String>,
    /// The index of each entry's series, and its position.
    legend: Vec<(usize, Pixel)>,
    source: Vec<String>,
    plot: std::ops::Range<i32>,
    source_top: i32,
    height: i32,
}

impl Chart {
    /// Returns the chart as the report shows it.
    pub fn svg(&self) -> Result<Svg> {
        let (plain, tips) = self.drawn(WIDTH_ON_THE_PAGE, |pixels| (pixels / 2).to_string())?;
        let tips = html! {
            @for Tip { at: (x, y), value, detail } in tips {
                g.tip tabindex="-1" {
                    title { (printable(&detail)) }
                    circle cx=(x) cy=(y) r="16" {}
                    text x=(x) y=(y - 24) text-anchor=(if x > WIDTH_ON_THE_PAGE / 2 { "end" } else { "start" }) { (value) }
                }
            }
        };
        Ok(Svg { with_tips: plain.replacen("</svg>", &(tips.into_string() + "</svg>"), 1), plain })
    }

    /// Returns the chart for print. Its type has the same size at any width.
    pub fn svg_for_print(&self, width_inches: f64) -> Result<String> {
        let in_inches = |pixels| format!("{:.4}in", f64::from(pixels) / PIXELS_PER_INCH);
        Ok(self.drawn((width_inches * PIXELS_PER_INCH) as i32, in_inches)?.0)
    }

    /// `length` turns a number of pixels into the size that the SVG states.
    fn drawn(&self, width: i32, length: impl Fn(i32) -> String) -> Result<(String, Vec<Tip>)> {
        let layout = self.layout(width);
        let mut svg = String::new();
        let mut tips = Vec::new();
        let height = layout.height;
        let canvas =
            Canvas(SVGBackend::with_string(&mut svg, (width as u32, height as u32)).into_drawing_area());
        self.draw(&canvas, &layout, &mut tips).map_err(|error| ReportError::Chart(error.to_string()))?;
        drop(canvas);
        let opening = |width: String, height: String| format!("<svg width=\"{width}\" height=\"{height}\"");
        let sized = svg.replacen(
            &opening(width.to_string(), height.to_string()),
            &opening(length(width), length(height)),
            1,
        );
        Ok((sized.replace(" opacity=\"1\"", "").replace('\n', ""), tips))
    }

    fn layout(&self, width: i32) -> Placement {
        let characters = TEXT.characters_across(width);
        let title = wrapped(&self.title, characters, 5);
        let top = EDGE + LINE * title.len().max(1) as i32;
        let rows = ROW_HEIGHT * self.x.ticks.len() as i32 + AXIS_HEIGHT + 2 * EDGE;
        let plot = top..top
            + if self.is_sideways() {
                rows
            } else {
                (width * 5 / 11).clamp(PLOT_HEIGHTS[0], PLOT_HEIGHTS[1])
            };
        let named =
            self.series.iter().enumerate().filter(|(_, series)| self.has_legend && !series.name.is_empty());
        let mut legend = Vec::new();
        // Starting at the right edge puts the first entry on a new line.
        let mut x = width;
        let mut y = plot.end - LINE / 8;
        for (index, series) in named.unique_by(|(_, series)| &series.name) {
            let entry_width = SAMPLE + CHARACTER * series.name.chars().count().min(characters) as i32 + EDGE;
            if x + entry_width > width {
                x = EDGE;
                y += LINE;
            }
            legend.push((index, (x, y)));
            x += entry_width;
        }
        let source = wrapped(&self.source_line(), SMALL.characters_across(width), 8);
        let source_top = y + LINE + 4;
        Placement {
            width,
            height: source_top + SMALL_LINE * source.len() as i32,
            title,
            legend,
            source,
            plot,
            source_top,
        }
    }

    fn draw(&self, canvas: &Canvas<'_>, layout: &Placement, tips: &mut Vec<Tip>) -> Drawn {
        canvas.0.fill(&PAPER)?;
        let characters = TEXT.characters_across(layout.width);
        for (row, line) in (0..).zip(&layout.title) {
            canvas.text(line, (EDGE, EDGE + LINE / 3 + LINE * row), TEXT.size, INK)?;
        }
        for (row, line) in (0..).zip(&layout.source) {
            canvas.text(line, (EDGE, layout.source_top + SMALL_LINE * row), SMALL.size, FAINT)?;
        }
        for (index, at) in &layout.legend {
            legend_entry(canvas, &self.series[*index], *at, characters)?;
        }
        let is_sideways = self.is_sideways();
        let y_axis_width = if is_sideways { 0 } else { Y_AXIS_WIDTH };
        let tick_characters = f64::from(layout.width - y_axis_width - 3 * EDGE) / f64::from(CHARACTER + 2);
        let values = self.y.ruler(self.y_values().into_iter(), is_sideways.then_some(tick_characters));
        let xs = self.series.iter().flat_map(|series| &series.data).map(|datum| datum.x);
        let (across, up) = if is_sideways {
            (values.clone(), Ruler::of_rows(self.x.ticks.len()))
        } else {
            (self.x.ruler(xs, Some(tick_characters)), values.clone())
        };
        let mut frame = ChartBuilder::on(&canvas.0)
            .margin_top(layout.plot.start + EDGE)
            .margin_bottom(layout.height - layout.plot.end)
            .margin_left(if is_sideways { 2 * EDGE } else { EDGE / 2 })
            .margin_right(2 * EDGE)
            .x_label_area_size(AXIS_HEIGHT)
            .y_label_area_size(y_axis_width)
            .build_cartesian_2d(across, up)?;
        let mut mesh = frame.configure_mesh();
        mesh.max_light_lines(0).light_line_style(TRANSPARENT).bold_line_style(GRID.stroke_width(2));
        mesh.axis_style(INK.stroke_width(2))
            .set_all_tick_mark_size(8)
            .label_style((FONT, TEXT.size).into_font().color(&INK));
        if is_sideways {
            mesh.disable_y_mesh().x_desc(printable(&self.y.caption()));
        } else {
            mesh.disable_x_mesh()
                .x_desc(printable(&shortened(&self.x.caption(), characters)))
                .y_desc(self.y.caption());
        }
        mesh.draw()?;

        let place = |x: f64, y: f64| frame.backend_coord(&if is_sideways { (y, x) } else { (x, y) });
        for (row, name) in self.x.ticks.iter().filter(|_| is_sideways) {
            canvas.text(
                &shortened(name, characters),
                (2 * EDGE + 4, place(*row, 0.0).1 - 25),
                TEXT.size - 2,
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
    let style = series.style;
    let data = &series.data;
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
    if series.shape == Shape::Line && data.len() > MAX_MARKERS {
        return Ok(());
    }
    for datum in data {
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

fn legend_entry(canvas: &Canvas<'_>, series: &Series, (x, y): Pixel, characters: usize) -> Drawn {
    let stroke = vec![(x, y), (x + SAMPLE - 8, y)];
    let middle = (x + SAMPLE / 2 - 4, y);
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
    canvas.text(&shortened(&series.name, characters - 3), (x + SAMPLE, y), TEXT.size - 1, INK)
}
