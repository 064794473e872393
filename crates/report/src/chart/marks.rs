//! The strokes, markers and text of a chart, by pixel.

use plotters::coord::Shift;
use plotters::element::DashedPathElement;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Style;
use super::style::PAPER;

pub(super) type Pixel = (i32, i32);
pub(super) type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

pub(super) const FONT: &str = "Helvetica, Arial, sans-serif";

pub(super) struct Canvas<'a>(pub DrawingArea<SVGBackend<'a>, Shift>);

impl Canvas<'_> {
    pub fn text(&self, text: &str, at: Pixel, size: u32, colour: RGBColor) -> Drawn {
        let style = (FONT, size).into_font().color(&colour).pos(Pos::new(HPos::Left, VPos::Center));
        self.0.draw_text(&printable(text), &style, at)
    }

    pub fn line(&self, path: Vec<Pixel>, style: Style, width: u32) -> Drawn {
        let stroke = style.colour.stroke_width(width);
        match style.dash {
            _ if path.len() < 2 => Ok(()),
            Some((dash, gap)) => self.0.draw(&DashedPathElement::new(path, dash, gap, stroke)),
            None => self.0.draw(&PathElement::new(path, stroke)),
        }
    }

    pub fn marker(&self, (x, y): Pixel, style: Style) -> Drawn {
        let fill = if style.is_hollow { PAPER } else { style.colour }.filled();
        let edge = style.colour.stroke_width(3);
        if style.marker.is_empty() {
            self.0.draw(&Circle::new((x, y), 8, fill))?;
            return if style.is_hollow { self.0.draw(&Circle::new((x, y), 7, edge)) } else { Ok(()) };
        }
        let corners: Vec<Pixel> = style.marker.iter().map(|(right, down)| (x + right, y + down)).collect();
        self.0.draw(&Polygon::new(corners.clone(), fill))?;
        let outline = corners.iter().cycle().take(corners.len() + 2).copied().collect::<Vec<_>>();
        if style.is_hollow { self.0.draw(&PathElement::new(outline, edge)) } else { Ok(()) }
    }

    pub fn bar(&self, [(left, top), (right, bottom)]: [Pixel; 2], style: Style) -> Drawn {
        if style.is_hollow {
            let outline = vec![(left, top), (right, top), (right, bottom), (left, bottom), (left, top)];
            return self.0.draw(&PathElement::new(outline, style.colour.stroke_width(3)));
        }
        self.0.draw(&Rectangle::new([(left, top), (right, bottom)], style.colour.filled()))
    }

    /// Draws an interval. Each end says whether it gets a cap, which one that was cut off at the frame does not.
    pub fn whisker(&self, ends: [(Pixel, bool); 2], colour: RGBColor) -> Drawn {
        let [(from, _), (to, _)] = ends;
        if (from.0 - to.0).abs() + (from.1 - to.1).abs() < 8 {
            return Ok(());
        }
        let (right, down) = if from.0 == to.0 { (7, 0) } else { (0, 7) };
        let [first, last] = ends.map(|((x, y), is_capped)| {
            if is_capped {
                vec![(x, y), (x - right, y - down), (x + right, y + down), (x, y)]
            } else {
                vec![(x, y)]
            }
        });
        self.0.draw(&PathElement::new([first, last].concat(), colour.stroke_width(2)))
    }
}

/// Replaces control characters, most of which XML has no way to write.
pub(super) fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'), " ")
}

/// Breaks text at spaces into at most `most` lines of `width` characters.
pub(super) fn wrapped(text: &str, width: usize, most: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match lines.last_mut() {
            Some(line) if line.chars().count() + word.chars().count() < width => *line += &format!(" {word}"),
            _ => lines.push(word.into()),
        }
    }
    let rest = lines.split_off(lines.len().min(most.saturating_sub(1)));
    lines.extend((!rest.is_empty()).then(|| rest.join(" ")));
    lines.iter().map(|line| shortened(line, width)).collect()
}

pub(super) fn shortened(text: &str, width: usize) -> String {
    if text.chars().count() <= width {
        text.into()
    } else {
        text.chars().take(width - 1).chain(['…']).collect()
    }
}
