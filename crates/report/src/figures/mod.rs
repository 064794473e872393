//! Decides which charts a summary gets.

mod colours;
mod distributions;
mod fits;
mod layout;
mod overlay;
mod stacks;
mod sweeps;
pub(crate) mod trend;

use iommu_lab_analysis::Summary;
use iommu_lab_analysis::findings::Example;
use iommu_lab_types::column;
use itertools::Itertools;

use crate::Result;
use crate::chart::Chart;
pub(crate) use fits::of_model;
use layout::Layout;
pub(crate) use overlay::overlay;

/// Nobody reads more charts of one kind than this, and the CSVs hold everything.
const MAX_MULTIPLES: usize = 12;

pub(crate) struct Figure {
    pub chart: Chart,
    /// The indices of the points that it shows.
    pub points: Vec<usize>,
}

/// Charts under one heading.
pub(crate) struct Gallery {
    pub heading: String,
    pub note: String,
    pub figures: Vec<Figure>,
}

/// All of one input's charts, except for those of its models.
pub(crate) struct Galleries {
    /// It begins each chart's id, and so keeps the links of two inputs on one page apart.
    pub prefix: String,
    pub all: Vec<Gallery>,
    /// Whether the question is how trials change over time, so that a time series shows its answer.
    pub is_over_time: bool,
}

impl Galleries {
    pub fn of(prefix: &str, summary: &Summary, published: Option<&Summary>) -> Result<Self> {
        let layout = Layout::of(summary, published)?;
        let mut all = Vec::from_iter(sweeps::walls(&layout));
        all.extend(sweeps::galleries(&layout));
        all.extend(stacks::galleries(&layout));
        all.extend(distributions::galleries(&layout));
        all.retain(|gallery| !gallery.figures.is_empty());
        Ok(Self { prefix: prefix.into(), all, is_over_time: summary.context.question.is_over_time() })
    }

    pub fn id(&self, gallery: usize, figure: usize) -> String {
        format!("{}-chart-{}-{}", self.prefix, gallery + 1, figure + 1)
    }

    /// Returns the first chart that shows a finding, with its id.
    pub fn showing(&self, example: &Example) -> Option<(String, &Chart)> {
        let galleries = self.all.iter().enumerate();
        let figures = galleries.flat_map(|(gallery, all)| {
            all.figures.iter().enumerate().map(move |(index, figure)| (gallery, index, figure))
        });
        let figures = figures.filter(|(.., figure)| figure.points.contains(&example.point));
        let (gallery, index, figure) = example.metrics.iter().find_map(|metric| {
            let of_the_metric = figures.clone().filter(|(.., figure)| figure.chart.y.column == *metric);
            of_the_metric
                .min_by_key(|(.., figure)| (figure.chart.x.column == column::TIME_S) != self.is_over_time)
        })?;
        Some((self.id(gallery, index), &figure.chart))
    }

    /// Whether any chart has a paper's points beside the run's own.
    pub fn show_published_points(&self) -> bool {
        let figures = self.all.iter().flat_map(|gallery| &gallery.figures);
        figures.flat_map(|figure| &figure.chart.series).any(|series| series.style.is_hollow)
    }
}

impl Gallery {
    /// Returns small multiples, which share their scale. `total` says how many there could have been.
    fn of_multiples(heading: &str, note: &str, mut figures: Vec<Figure>, total: usize) -> Self {
        figures.retain(|figure| figure.chart.has_data());
        let values: Vec<(String, Vec<f64>)> =
            figures.iter().map(|figure| (figure.chart.y.column.clone(), figure.chart.y_values())).collect();
        for Figure { chart, .. } in &mut figures {
            let alike =
                values.iter().filter(|(column, _)| *column == chart.y.column).flat_map(|(_, values)| values);
            chart.y.covers =
                alike.copied().minmax().into_option().map_or(Vec::new(), |(low, high)| vec![low, high]);
        }
        let more = match total.saturating_sub(MAX_MULTIPLES) {
            0 => String::new(),
            more => format!(" {more} more groups of points are not drawn."),
        };
        Self { heading: heading.into(), note: format!("{note}{more}").trim().into(), figures }
    }
}
