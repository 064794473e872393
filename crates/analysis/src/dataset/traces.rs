//! What a trial keeps beside its figures: their course over time, and its IOVA reuse distances.

use std::collections::BTreeMap;

use iommu_lab_model::anomalies;
use iommu_lab_types::column;
use itertools::Itertools;

/// A time in seconds, and a metric's value then.
pub type Sample = (f64, f64);
/// A reuse distance, and the number of maps that had it. `None` is a distance too long to know.
pub type ReuseCount = (Option<u64>, f64);

#[derive(Debug, Clone, Default)]
pub struct Traces {
    /// One time series for each of [`Self::METRICS`].
    series: [Vec<Sample>; 2],
    /// There is one histogram for each unit that distances are counted in. The key is that unit's size in KiB.
    reuse: BTreeMap<u64, Vec<ReuseCount>>,
}

impl Traces {
    /// The metrics whose time series are kept.
    pub const METRICS: [&str; 2] = [column::THROUGHPUT_GBPS, column::MISSES_PER_MIB];

    /// Reads the content of a trial's `series.csv` and `reuse.csv`. A cell that is no number is a gap.
    pub fn read(series: &str, reuse: &str) -> Self {
        let mut traces = Self::default();
        let samples = numbers(series, [column::TIME_S, Self::METRICS[0], Self::METRICS[1]]);
        for (index, series) in traces.series.iter_mut().enumerate() {
            series.extend(samples.iter().filter_map(|[time, figures @ ..]| time.zip(figures[index])));
            series.shrink_to_fit();
        }
        for [kib, distance, maps] in numbers(reuse, ["unit_kib", "distance", "maps"]) {
            if let (Some(kib), Some(maps)) = (kib, maps) {
                let distance = distance.map(|distance| distance as u64);
                traces.reuse.entry(kib as u64).or_default().push((distance, maps));
            }
        }
        traces
    }

    /// A sample of a metric that is not among [`Self::METRICS`] is ignored.
    pub fn add_sample(&mut self, metric: &str, time_s: f64, figure: f64) {
        if let Some(index) = Self::METRICS.iter().position(|name| *name == metric) {
            let series = &mut self.series[index];
            series.insert(series.partition_point(|(time, _)| *time < time_s), (time_s, figure));
        }
    }

    pub fn series(&self, metric: &str) -> &[Sample] {
        Self::METRICS.iter().position(|name| *name == metric).map_or(&[], |index| &self.series[index])
    }

    pub fn reuse(&self, unit_kib: u64) -> &[ReuseCount] {
        self.reuse.get(&unit_kib).map_or(&[], Vec::as_slice)
    }

    pub fn has_reuse(&self) -> bool {
        !self.reuse.is_empty()
    }

    pub(crate) fn is_empty(&self) -> bool {
        !self.has_reuse() && self.series.iter().all(Vec::is_empty)
    }

    /// Returns each metric that drifts, with its change in percent.
    pub fn drifts(&self) -> impl Iterator<Item = (&'static str, f64)> {
        Self::METRICS.into_iter().zip(&self.series).filter_map(|(name, series)| {
            let figures = series.iter().map(|(_, figure)| *figure).collect_vec();
            Some((name, anomalies::drift(&figures)?))
        })
    }
}

/// Returns the named columns of each row of a CSV.
fn numbers(text: &str, names: [&str; 3]) -> Vec<[Option<f64>; 3]> {
    // Most trials lack one of the files, and a reader is costly to set up.
    if text.is_empty() {
        return Vec::new();
    }
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().cloned().unwrap_or_default();
    let indices = names.map(|name| header.iter().position(|heading| heading == name));
    let mut rows = Vec::new();
    let mut record = csv::StringRecord::new();
    while let Ok(true) = reader.read_record(&mut record) {
        let number = |index: Option<usize>| {
            record.get(index?)?.parse().ok().filter(|figure: &f64| figure.abs() < 1e18)
        };
        rows.push(indices.map(number));
    }
    rows
}
