//! One row per point: its medians and their intervals, its loss against a baseline, and its bottleneck.

mod baseline;
mod candidate;
mod certainty;
mod load;
mod point;
mod tables;
mod wall;

use indexmap::IndexMap;
use iommu_lab_types::{PAGE_BYTES, Source, Status, column, did_you_mean};
use itertools::Itertools;

use crate::dataset::Row;
use crate::table::{self, Numbers};
use crate::{Aims, Dataset, ReportError, Setup, words};

pub use point::Point;
pub(crate) use point::Spread;
pub(crate) use wall::Wall;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub points: Vec<Point>,
    pub warnings: Vec<String>,
    /// The key settings that differ between points.
    pub(crate) varying: Vec<String>,
    pub(crate) key: Vec<String>,
    pub(crate) settings: Vec<String>,
    pub(crate) walls: Vec<Wall>,
    pub(crate) aims: Aims,
    pub(crate) setup: Setup,
    /// The setting that was chosen as the baseline, in place of `iommu=off`.
    pub(crate) chosen_baseline: Option<(String, String)>,
    metrics: Vec<String>,
}

impl Summary {
    pub fn of(dataset: &Dataset) -> Result<Self, ReportError> {
        let identity = |(index, row): (usize, &Row)| {
            // A published row is a point already, and may differ from the next in ways no column says.
            let alone = (row.source == Some(Source::Published)).then_some(index);
            format!(
                "{:?}",
                (row.source, alone, dataset.key.iter().map(|name| row.cells.get(name)).collect_vec())
            )
        };
        let groups = table::groups(dataset.rows.iter().enumerate().map(identity).collect())?;
        let numbers = |name: &String| {
            let usable = |row: &Row| row.number(name).filter(|_| row.status == Status::Ok);
            (name.clone(), Numbers::new(dataset.rows.iter().map(usable)))
        };
        let numbers: IndexMap<String, Numbers> = dataset.metrics.iter().map(numbers).collect();
        let points: Vec<Point> =
            groups.iter().map(|group| Point::of(dataset, group, &numbers)).try_collect()?;
        let mut summary = Self {
            varying: varying(&dataset.key, &points),
            key: dataset.key.clone(),
            settings: dataset.settings.clone(),
            metrics: dataset
                .metrics
                .iter()
                .filter(|name| *name != column::THROUGHPUT_DROP_PCT)
                .cloned()
                .collect(),
            warnings: dataset.warnings.clone(),
            aims: dataset.aims.clone(),
            setup: dataset.setup.clone(),
            points,
            ..Self::default()
        };
        summary.add_drops(&summary.untranslated_twins(&[]), column::IOMMU);
        summary.add_diagnoses();
        summary.walls = summary.find_walls();
        summary.add_missed_precision();
        Ok(summary)
    }

    /// Points from several inputs, for drawing together.
    pub(crate) fn gathering(key: Vec<String>, points: Vec<Point>) -> Self {
        Self { varying: varying(&key, &points), key, points, ..Self::default() }
    }

    pub(crate) fn label(&self, point: &Point) -> String {
        let mut labels = [&self.varying, &self.key].into_iter().map(|names| point.describe(names));
        labels.find(|label| !label.is_empty()).unwrap_or_else(|| words::NO_SETTINGS.into())
    }

    /// The varying settings but for some.
    pub(crate) fn label_without(&self, point: &Point, left_out: &[&str]) -> String {
        point.describe(self.varying.iter().filter(|name| !left_out.contains(&name.as_str())))
    }

    /// Each point that has figures, with its place.
    pub(crate) fn good(&self) -> impl Iterator<Item = (usize, &Point)> + Clone {
        self.points.iter().enumerate().filter(|(_, point)| point.status == Status::Ok)
    }

    pub(crate) fn has(&self, metric: &str) -> bool {
        self.points.iter().any(|point| point.metrics.contains_key(metric))
    }

    /// The bytes that M is counted per. A paper's are not assumed.
    pub(crate) fn page_bytes(&self, point: &Point) -> Option<f64> {
        let is_ours = point.source != Some(Source::Published) || point.cells.contains_key(column::M_SOURCE);
        point.number(column::PAGE_BYTES).or(is_ours.then_some(PAGE_BYTES))
    }

    /// Each point that lacks runs, with the reason.
    pub fn problems(&self) -> Vec<(String, &str)> {
        self.points.iter().filter_map(|point| Some((self.label(point), point.reason.as_deref()?))).collect()
    }

    /// Refuses a `KEY` or `KEY=VALUE` after `flag` that none of these points has. Of a list, each value counts.
    pub(crate) fn check_setting<'a>(
        &self,
        flag: &str,
        key: &str,
        wanted: Option<&str>,
        points: impl Iterator<Item = &'a Point> + Clone,
    ) -> Result<(), ReportError> {
        let known =
            self.settings.iter().map(String::as_str).chain([column::SOURCE, column::M_SOURCE]).collect_vec();
        let problem = if !known.contains(&key) {
            let hint = did_you_mean(key, &known).map_or_else(
                || format!("the settings are {}", known.join(", ")),
                |name| format!("did you mean `{name}`?"),
            );
            format!("no setting is called `{key}`; {hint}")
        } else if let Some(unmet) = wanted.and_then(|wanted| unmet_value(key, wanted, points.clone())) {
            let values = points
                .filter_map(|point| point.setting(key))
                .map(|value| value.to_string())
                .unique()
                .take(30)
                .join(", ");
            format!(
                "no point has {}; `{key}` is {}",
                if Some(unmet) == wanted { "that value".into() } else { format!("the value {unmet}") },
                if values.is_empty() { "empty" } else { &values }
            )
        } else {
            return Ok(());
        };
        let value = wanted.map(|wanted| format!("={wanted}")).unwrap_or_default();
        Err(ReportError::Input(format!("{flag} {key}{value}: {problem}")))
    }
}

/// The first value in `V[,V...]` that none of these points has for `key`.
pub(crate) fn unmet_value<'a, 'w>(
    key: &str,
    wanted: &'w str,
    points: impl Iterator<Item = &'a Point> + Clone,
) -> Option<&'w str> {
    // A value such as a kernel's command line can itself hold commas.
    let is_whole =
        |point: &Point| point.text(key).is_some_and(|text| text.eq_ignore_ascii_case(wanted.trim()));
    if points.clone().any(is_whole) {
        return None;
    }
    wanted
        .split_terminator(',')
        .chain([wanted])
        .find(|value| !points.clone().any(|point| point.meets(key, value)))
}

fn varying(key: &[String], points: &[Point]) -> Vec<String> {
    let varies = |name: &&String| {
        let counts = |point: &&Point| point.status == Status::Ok || point.cells.contains_key(*name);
        !points.iter().filter(counts).map(|point| point.cells.get(*name)).all_equal()
    };
    key.iter().filter(varies).cloned().collect()
}
