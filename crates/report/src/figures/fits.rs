//! A model's curve through its points, and what it leaves unexplained.

use iommu_lab_analysis::Summary;
use iommu_lab_analysis::fits::Model;
use iommu_lab_model::{CpuFit, CpuPoint, Fit};
use iommu_lab_types::column;
use itertools::Itertools;

use super::layout::Layout;
use crate::Result;
use crate::chart::{Axis, Chart, Datum, Scale, Series, Shape};

const CURVE_STEPS: u32 = 40;
const MAX_DRAWN: usize = 400;

/// Returns the charts of the translation model, and those of the CPU's.
pub(crate) fn of_model(summary: &Summary, model: &Model) -> Result<[Vec<Chart>; 2]> {
    let plot = Plot { layout: Layout::of(summary, None)?, model };
    let cpu = model.cpu.iter().flatten().filter_map(|fit| plot.cpu(fit));
    Ok([model.translation.iter().flat_map(|fit| plot.translation(fit)).collect(), cpu.collect()])
}

struct Plot<'a> {
    layout: Layout<'a>,
    model: &'a Model,
}

impl Plot<'_> {
    fn translation(&self, fit: &Fit) -> [Chart; 2] {
        let counted = if fit.m_is_mem_reads { "memory reads" } else { "IOTLB misses" };
        let x = Axis::new("m", format!("M ({counted} per {} bytes)", fit.page_bytes), Scale::Linear);
        let steps = curve_steps(fit.points.iter().map(|point| point.m));
        let curve = steps.iter().map(|m| Datum::at(*m, fit.ceiling().predict(*m).0)).collect_vec();
        let band =
            curve.iter().filter_map(|datum| Some(Datum { range: Some(fit.band(datum.x)?), ..datum.clone() }));
        let mut series =
            self.markers(fit.points.iter().map(|point| (&point.point, point.m, point.measured_gbps.0)), true);
        series.push(Series::derived("95% band", Shape::Band, band.collect()));
        series.push(Series::derived("model", Shape::Curve, curve));

        let mut errors =
            self.markers(fit.points.iter().map(|point| (&point.point, point.m, point.error_pct)), false);
        errors.push(Series::derived("", Shape::Guide, steps.iter().map(|m| Datum::at(*m, 0.0)).collect()));
        let largest = fit.points.iter().map(|point| point.error_pct.abs()).fold(1.0, f64::max);
        let error = Axis {
            covers: vec![-largest, largest],
            ..Axis::new("error_pct", "Model above the point (%)", Scale::Linear)
        };
        [
            Chart::new(
                "Throughput by M, and the fitted model".into(),
                x.clone(),
                Axis::of_metric(column::THROUGHPUT_GBPS),
                series,
            ),
            Chart::new("The error of the fitted model".into(), x, error, errors),
        ]
    }

    /// Packets a second on each busy core are S / C, whatever their size.
    fn cpu(&self, fit: &CpuFit) -> Option<Chart> {
        let clock = fit.clock_ghz?;
        let mpps =
            |point: &CpuPoint| point.measured_gbps.0 * 1e3 / (8.0 * point.payload_bytes * point.busy_cores);
        let mut series = self.markers(
            fit.points.iter().map(|point| (&point.point, point.cycles_per_packet, mpps(point))),
            false,
        );
        let steps = curve_steps(fit.points.iter().map(|point| point.cycles_per_packet));
        series.push(Series::derived(
            "model",
            Shape::Curve,
            steps.iter().map(|c| Datum::at(*c, clock * 1e3 / c)).collect(),
        ));
        let y = Axis::new("mpps_per_core", "Packets (millions/s a core)", Scale::FromZero);
        Some(Chart::new("The CPU model".into(), Axis::of_metric(column::CYCLES_PER_PACKET), y, series))
    }

    /// Takes each point's label in the fit, its x and its y.
    fn markers<'p>(
        &self,
        points: impl ExactSizeIterator<Item = (&'p String, f64, f64)>,
        with_ranges: bool,
    ) -> Vec<Series> {
        let step = points.len().div_ceil(MAX_DRAWN).max(1);
        let placed = points.step_by(step).filter_map(|(label, x, y)| {
            let point = &self.layout.sweep.points[self.model.index_of(label)?];
            let range = point.spread(column::THROUGHPUT_GBPS).and_then(|spread| spread.interval);
            Some((
                point,
                Datum {
                    range: if with_ranges { range } else { None },
                    point: label.clone(),
                    ..Datum::at(x, y)
                },
            ))
        });
        let (points, data): (Vec<_>, Vec<_>) = placed.unzip();
        let mut data = data.into_iter();
        self.layout.series(points, Shape::Markers, |_| data.next())
    }
}

/// Returns evenly spaced values across the range of these.
fn curve_steps(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let (low, high) = values.minmax().into_option().unwrap_or_default();
    (0..=CURVE_STEPS).map(|step| low + (high - low) * f64::from(step) / f64::from(CURVE_STEPS)).collect()
}
