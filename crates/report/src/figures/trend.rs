//! A metric over a series of runs, against its rolling baseline.

use iommu_lab_analysis::trend::{self, Run, Shift};
use iommu_lab_model::trend::{BASELINE_RUNS, rolling_baseline};
use iommu_lab_types::Source;
use itertools::Itertools;

use crate::chart::style::{INK, PALETTE};
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape, Style};

/// A commit's hash or a date is known by this many characters.
const TICK_CHARACTERS: usize = 10;

/// Returns the axis of the runs. `label` says what they go by.
pub(crate) fn axis_of(runs: &[Run<'_>], label: &str) -> Axis {
    let tick = |run: &Run<'_>| {
        run.label.iter().flat_map(|label| label.chars()).take(TICK_CHARACTERS).collect::<String>()
    };
    let ticks = runs.iter().map(tick).collect_vec();
    if ticks.iter().all_unique() && ticks.iter().all(|tick| !tick.is_empty()) {
        Axis::of_names("run", label, ticks)
    } else {
        Axis::of_names("run", "Run number", (1..=runs.len()).map(|number| number.to_string()))
    }
}

/// `y` is the metric's axis. The `shifts` are marked on the series.
pub(crate) fn chart(
    series: &trend::Series,
    shifts: &[&Shift],
    runs: &[Run<'_>],
    [x, y]: [Axis; 2],
    source: Option<Source>,
) -> Chart {
    let datum = |(run, figure): &(usize, f64)| Datum {
        point: runs[*run].describe(),
        ..Datum::at(*run as f64, *figure)
    };
    let baselines = series.figures.iter().zip(rolling_baseline(&series.values()));
    let baselines =
        baselines.filter_map(|((run, _), baseline)| Some(Datum::at(*run as f64, baseline?))).collect();
    let mut lines = vec![
        Series {
            name: "each run".into(),
            source: Series::source_text(source, None),
            style: Style::plain(INK),
            shape: Shape::Line,
            data: series.figures.iter().map(datum).collect(),
        },
        Series {
            style: Style::plain(PALETTE[1]),
            ..Series::derived(&format!("median of the {BASELINE_RUNS} before"), Shape::Curve, baselines)
        },
    ];
    for shift in shifts {
        let ends =
            series.figures.iter().filter(|(run, _)| run == shift.runs.start() || run == shift.runs.end());
        lines.push(Series {
            name: "a step's or slide's ends".into(),
            source: Series::source_text(source, None),
            style: Style::of_compared(Some(0), 1, 0),
            shape: Shape::Markers,
            data: ends.map(datum).collect(),
        });
    }
    // A few percent are what a trend is about, and would be flat on an axis from zero.
    Chart::new(
        format!("{}, {}", iommu_lab_types::catalogue::label(&y.column), series.name),
        x,
        Axis { scale: Scale::Linear, ..y },
        lines,
    )
}
