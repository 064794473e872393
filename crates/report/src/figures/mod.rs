//! Decides which charts a summary gets.

mod distributions;
mod fits;
mod layout;
mod overlay;
mod stacks;
mod sweeps;

use crate::chart::Chart;
use crate::{Model, Summary};
pub(crate) use fits::of_model;
use layout::Layout;
pub(crate) use overlay::overlay;

/// Past this many charts of one kind, the page is no longer read; the CSVs hold everything.
const MAX_MULTIPLES: usize = 12;

pub(crate) struct Figure {
    pub chart: Chart,
    /// The places of the points that it shows.
    pub points: Vec<usize>,
}

/// Charts under one heading.
pub(crate) struct Gallery {
    pub heading: String,
    pub note: String,
    pub figures: Vec<Figure>,
}

/// All of one input's charts but its models'.
pub(crate) struct Galleries {
    /// It keeps the links of two inputs on one page apart.
    pub prefix: String,
    pub all: Vec<Gallery>,
}

impl Galleries {
    pub fn of(prefix: &str, summary: &Summary, published: Option<&Summary>) -> Self {
        let layout = Layout::of(summary, published);
        let mut all = Vec::from_iter(sweeps::walls(&layout));
        all.extend(sweeps::galleries(&layout));
        all.extend(stacks::galleries(&layout));
        all.extend(distributions::galleries(&layout));
        all.retain(|gallery| !gallery.figures.is_empty());
        Self { prefix: prefix.into(), all }
    }

    pub fn id(&self, gallery: usize, figure: usize) -> String {
        format!("{}-chart-{}-{}", self.prefix, gallery + 1, figure + 1)
    }

    /// The first chart that shows this point with the first of these metrics that any does.
    pub fn showing(&self, metrics: &[&str], point: usize) -> Option<String> {
        metrics.iter().find_map(|metric| {
            let shows = |figure: &Figure| figure.chart.y.column == *metric && figure.points.contains(&point);
            let mut galleries = self.all.iter().enumerate();
            galleries.find_map(|(at, gallery)| Some(self.id(at, gallery.figures.iter().position(shows)?)))
        })
    }
}

impl Gallery {
    /// Small multiples: they share their scale, and `total` says how many there could have been.
    fn of_multiples(heading: &str, note: &str, mut figures: Vec<Figure>, total: usize) -> Self {
        figures.retain(|figure| figure.chart.has_data());
        let values: Vec<(String, Vec<f64>)> =
            figures.iter().map(|figure| (figure.chart.y.column.clone(), figure.chart.y_values())).collect();
        for Figure { chart, .. } in &mut figures {
            let alike =
                values.iter().filter(|(column, _)| *column == chart.y.column).flat_map(|(_, values)| values);
            let (low, high) = itertools::Itertools::minmax(alike.copied()).into_option().unzip();
            chart.y.covers = low.into_iter().chain(high).collect();
        }
        let more = match total.saturating_sub(MAX_MULTIPLES) {
            0 => String::new(),
            more => format!(" {more} more groups of points are not drawn."),
        };
        Self { heading: heading.into(), note: format!("{note}{more}").trim().into(), figures }
    }
}

impl Model {
    fn place(&self, label: &str) -> Option<usize> {
        self.places.get(label).copied()
    }
}
