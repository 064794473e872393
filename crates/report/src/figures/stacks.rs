//! Figures that are sums of parts: memory reads by cache level, and cycles by what they go to.

use indexmap::IndexMap;
use iommu_lab_analysis::Point;
use iommu_lab_types::{MIB, column};
use itertools::Itertools;

use super::layout::Layout;
use super::sweeps::MAX_BARS;
use super::{Figure, Gallery, MAX_MULTIPLES};
use crate::chart::style::RAMP;
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape, Style};

type Parts = [f64; 4];

struct Stack {
    heading: &'static str,
    note: &'static str,
    /// The name of the sum in the chart's CSV.
    column: &'static str,
    label: &'static str,
    names: [&'static str; 4],
    parts: fn(&Point) -> Option<Parts>,
}

struct Row<'a> {
    index: usize,
    point: &'a Point,
    parts: Parts,
}

const STACKS: [Stack; 2] = [
    Stack {
        heading: "Misses by cache level",
        note: "Each miss is one memory read: of the IOTLB, then of the caches of the three upper page tables.",
        column: "misses_per_page",
        label: "Misses (per page)",
        names: ["IOTLB", "L1 (root)", "L2", "L3 (2 MiB)"],
        parts: misses,
    },
    Stack {
        heading: "Where a packet's cycles go",
        note: "From perf's samples, by the names of the kernel's functions.",
        column: column::CYCLES_PER_PACKET,
        label: "CPU cost (cycles per packet)",
        names: ["IOTLB invalidation", "IOVA allocator", "page tables, other mapping", "all else"],
        parts: Point::cycles_by_purpose,
    },
];

pub(super) fn galleries(layout: &Layout<'_>) -> Vec<Gallery> {
    STACKS.iter().map(|stack| stack.gallery(layout)).collect()
}

fn misses(point: &Point) -> Option<Parts> {
    let from_mib = || Some(point.median(column::MISSES_PER_MIB)? * point.page_bytes()? / MIB);
    let [l1, l2, l3] = column::LEVEL_MISSES_PER_PAGE.map(|name| point.median(name));
    Some([point.median(column::MISSES_PER_PAGE).or_else(from_mib)?, l1?, l2?, l3?])
        .filter(|parts| parts[0] > 0.0)
}

impl Stack {
    /// Returns a chart for each series, or one for all where nothing else is swept.
    fn gallery(&self, layout: &Layout<'_>) -> Gallery {
        let mut groups: IndexMap<String, Vec<Row<'_>>> = IndexMap::new();
        for (index, point) in layout.sweep.ok_points() {
            if let Some(parts) = (self.parts)(point) {
                let name = if layout.factors.is_empty() { String::new() } else { layout.series_name(point) };
                groups.entry(name).or_default().push(Row { index, point, parts });
            }
        }
        let figures = groups.iter().take(MAX_MULTIPLES).map(|(name, rows)| self.figure(layout, name, rows));
        Gallery::of_multiples(self.heading, self.note, figures.collect(), groups.len())
    }

    fn figure(&self, layout: &Layout<'_>, name: &str, all: &[Row<'_>]) -> Figure {
        let step = all.len().div_ceil(if layout.factors.is_empty() { MAX_BARS } else { MAX_BARS / 2 });
        let rows = all.iter().step_by(step).collect_vec();
        let label = |row: &&Row<'_>| match layout.factors[..] {
            [] => layout.series_name(row.point),
            _ => row.point.describe(layout.factors.iter().copied()),
        };
        let layer = |(part, name): (usize, &str)| {
            let datum = |(position, row): (u32, &&Row<'_>)| Datum {
                start: row.parts[..part].iter().sum(),
                ..Datum::at(position.into(), row.parts[part])
            };
            Series {
                name: name.into(),
                source: Series::source_text(all[0].point.source, all[0].point.text(column::REFERENCE)),
                style: Style::plain(RAMP[part]),
                shape: Shape::Bars,
                data: (0..).zip(&rows).map(datum).collect(),
            }
        };
        let mut title = [self.heading, name].into_iter().filter(|part| !part.is_empty()).join(", ");
        if step > 1 {
            title += &format!(" (one point in {step})");
        }
        let x = Axis::of_names("setting", "", rows.iter().map(label));
        let y = Axis::new(self.column, self.label, Scale::FromZero);
        let chart = Chart::new(title, x, y, self.names.into_iter().enumerate().map(layer).collect());
        Figure { chart, points: rows.iter().map(|row| row.index).collect() }
    }
}
