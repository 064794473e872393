//! The page of `iommu-lab trend`.

use iommu_lab_analysis::DisplayTable;
use iommu_lab_analysis::trend::{MetricTrend, Run, Series, Shift, Trend};
use iommu_lab_types::catalogue;
use itertools::{Itertools, chain};
use maud::{Markup, html};

use super::parts::{self, folded, list, notes, prose, table};
use crate::Result;
use crate::chart::{Axis, Scale};
use crate::figures::trend as figures;

/// Nobody reads more charts of one metric. Points that changed come first.
const MAX_CHARTS: usize = 24;

/// `label` says what the runs go by.
pub fn render(title: &str, trend: &Trend, runs: &[Run<'_>], label: &str) -> Result<String> {
    let shifts = chain!(&trend.steps, &trend.slides).collect_vec();
    let row = |(run, number): (&Run<'_>, usize)| {
        vec![number.to_string(), run.name.clone(), run.label.clone().unwrap_or_default()]
    };
    let body = html! {
        article {
            h1 { (title) ", run by run" }
            p.headline { (prose(&trend.headline())) }
            (list(&shifts.iter().map(|shift| shift.text.clone()).collect_vec()))
            (notes("Keep in mind", &trend.warnings))
            p.aside { "Each marker is the median of a point in one run. The axes do not start at zero." }
            @for metric in &trend.metrics {
                h2 { (catalogue::label(&metric.metric)) }
                (charts(title, trend, metric, runs, &figures::axis_of(runs, label))?)
            }
            h2 { "Runs" }
            (table(&DisplayTable::new(["number", "run", label], runs.iter().zip(1..).map(row).collect())))
        }
    };
    Ok(parts::page(&format!("Trend of {title}"), body))
}

/// Shows the points' median and those points that changed. The other points are folded away.
fn charts(title: &str, trend: &Trend, metric: &MetricTrend, runs: &[Run<'_>], x: &Axis) -> Result<Markup> {
    let shifts_of = |series: &Series| {
        let is_its_own =
            |shift: &&Shift| shift.metric == metric.metric && shift.points.contains(&series.name);
        chain!(&trend.steps, &trend.slides).filter(is_its_own).collect_vec()
    };
    let draw = |series: &Series, y: Axis| {
        parts::chart(
            figures::chart(series, &shifts_of(series), runs, [x.clone(), y], trend.source),
            title,
            None,
        )
    };
    let in_percent = Axis::new(&metric.metric, "% of each point's mean", Scale::Linear);
    let by_interest =
        metric.points.iter().sorted_by_key(|series| shifts_of(series).is_empty()).take(MAX_CHARTS);
    let (shown, others): (Vec<_>, Vec<_>) =
        by_interest.partition(|series| metric.overall.is_none() || !shifts_of(series).is_empty());
    let of_points = |points: &[&Series]| -> Result<Markup> {
        Ok(html! { @for series in points { (draw(series, Axis::of_metric(&metric.metric))?) } })
    };
    Ok(html! {
        div.charts {
            @if let Some(overall) = &metric.overall { (draw(overall, in_percent)?) }
            (of_points(&shown)?)
        }
        @if !others.is_empty() { (folded("Point by point", html! { div.charts { (of_points(&others)?) } })) }
        @if metric.points.len() > MAX_CHARTS {
            p.aside { (metric.points.len() - MAX_CHARTS) " more points are not drawn; " code { "--where" } " chooses among them." }
        }
    })
}
