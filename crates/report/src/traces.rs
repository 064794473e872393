//! What a trial keeps beside its figures: their course over time, and its IOVA reuse distances.

use std::collections::BTreeMap;

use iommu_lab_types::column;

/// The metrics whose course is kept.
pub(crate) const FOLLOWED: [&str; 2] = [column::THROUGHPUT_GBPS, column::MISSES_PER_MIB];

#[derive(Debug, Clone, Default)]
pub struct Traces {
    /// For each of `FOLLOWED`, its value at each second.
    pub(crate) series: [Vec<(f64, f64)>; 2],
    /// Maps by the unit's size in KiB, then by distance. `None` is a distance too long to know.
    pub(crate) reuse: BTreeMap<u64, Vec<(Option<u64>, f64)>>,
}

impl Traces {
    /// From a trial's `series.csv` and `reuse.csv`. Cells that are no numbers are gaps.
    pub fn read(series: &str, reuse: &str) -> Self {
        let mut traces = Self::default();
        for [time, figures @ ..] in numbers(series, ["time_s", FOLLOWED[0], FOLLOWED[1]]) {
            traces
                .series
                .iter_mut()
                .zip(figures)
                .for_each(|(series, figure)| series.extend(time.zip(figure)));
        }
        for [kib, distance, maps] in numbers(reuse, ["unit_kib", "distance", "maps"]) {
            if let Some((kib, maps)) = kib.zip(maps) {
                traces.reuse.entry(kib as u64).or_default().push((distance.map(|far| far as u64), maps));
            }
        }
        traces
    }

    pub fn add_sample(&mut self, metric: &str, time_s: f64, figure: f64) {
        if let Some(place) = FOLLOWED.iter().position(|name| *name == metric) {
            let series = &mut self.series[place];
            series.insert(series.partition_point(|(time, _)| *time < time_s), (time_s, figure));
        }
    }

    /// Each metric that drifts, with its change in percent.
    pub(crate) fn drifts(&self) -> impl Iterator<Item = (&'static str, f64)> {
        FOLLOWED.into_iter().zip(&self.series).filter_map(|(name, series)| {
            let figures: Vec<f64> = series.iter().map(|(_, figure)| *figure).collect();
            Some((name, iommu_lab_model::doubts::drift(&figures)?))
        })
    }
}

fn numbers(text: &str, names: [&str; 3]) -> Vec<[Option<f64>; 3]> {
    if text.is_empty() {
        return Vec::new();
    }
    let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(text.as_bytes());
    let header = reader.headers().cloned().unwrap_or_default();
    let places = names.map(|name| header.iter().position(|heading| heading == name));
    let row = |record: csv::StringRecord| {
        places.map(|place| record.get(place?)?.parse().ok().filter(|figure: &f64| figure.abs() < 1e18))
    };
    reader.into_records().flatten().map(row).collect()
}
