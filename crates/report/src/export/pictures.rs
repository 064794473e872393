//! Turns a chart's SVG into PDF and PNG.

use std::fmt::Display;

use krilla::Document;
use krilla::geom::Size;
use krilla::page::PageSettings;
use krilla_svg::{SurfaceExt, SvgSettings};
use resvg::tiny_skia::{Pixmap, Transform};
use resvg::usvg::{Options, Tree};

use crate::{ReportError, Result};

/// The SVG is read in PDF's unit, the point.
const POINTS_PER_INCH: f32 = 72.0;
const PNG_DOTS_PER_INCH: f32 = 300.0;

pub(super) struct Converter {
    options: Options<'static>,
}

impl Converter {
    /// The font is part of the program, so that a figure is the same on every machine, also on one without fonts.
    pub fn new() -> Self {
        let mut options = Options { dpi: POINTS_PER_INCH, ..Options::default() };
        let fonts = options.fontdb_mut();
        fonts.load_font_data(dejavu::sans_condensed::regular().to_vec());
        let family = fonts.faces().find_map(|face| Some(face.families.first()?.0.clone()));
        fonts.set_sans_serif_family(family.unwrap_or_default());
        Self { options }
    }

    /// Returns one page of the chart's size, with its text as text and the font embedded.
    pub fn pdf(&self, svg: &str) -> Result<Vec<u8>> {
        let tree = self.tree(svg)?;
        let size = Size::from_wh(tree.size().width(), tree.size().height())
            .ok_or_else(|| failure("it has no size"))?;
        let mut document = Document::new();
        let mut page = document.start_page_with(PageSettings::new(size));
        let mut surface = page.surface();
        let drawn = surface.draw_svg(&tree, size, SvgSettings::default());
        surface.finish();
        page.finish();
        drawn.ok_or_else(|| failure("its SVG does not convert to PDF"))?;
        document.finish().map_err(|error| failure(format_args!("{error:?}")))
    }

    pub fn png(&self, svg: &str) -> Result<Vec<u8>> {
        let tree = self.tree(svg)?;
        let scale = PNG_DOTS_PER_INCH / POINTS_PER_INCH;
        let [width, height] =
            [tree.size().width(), tree.size().height()].map(|points| (points * scale).round() as u32);
        let mut pixmap = Pixmap::new(width, height).ok_or_else(|| failure("it has no size"))?;
        resvg::render(&tree, Transform::from_scale(scale, scale), &mut pixmap.as_mut());
        pixmap.encode_png().map_err(failure)
    }

    fn tree(&self, svg: &str) -> Result<Tree> {
        Tree::from_str(svg, &self.options).map_err(failure)
    }
}

fn failure(cause: impl Display) -> ReportError {
    ReportError::Chart(cause.to_string())
}
