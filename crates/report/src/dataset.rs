//! Rows of results, from a run or from a CSV.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use iommu_lab_types::{Facts, Source, Status, TrialRecord, Value, column};
use itertools::Itertools;

use crate::input::counts_runs;
use crate::{Aims, ReportError, Setup, Traces, context, table};

/// Cells by column name. An empty cell is absent.
pub(crate) type Cells = IndexMap<String, Value>;

#[derive(Debug, Clone)]
pub(crate) struct Row {
    pub source: Option<Source>,
    pub status: Status,
    pub cells: Cells,
    pub traces: Option<Arc<Traces>>,
}

#[derive(Debug, Clone, Default)]
pub struct Dataset {
    /// Columns that say what was set.
    pub(crate) settings: Vec<String>,
    /// The settings that tell one point from another; the others were only recorded.
    pub(crate) key: Vec<String>,
    pub(crate) metrics: Vec<String>,
    /// Text about how a row was obtained.
    pub(crate) details: Vec<String>,
    pub(crate) rows: Vec<Row>,
    pub aims: Aims,
    pub setup: Setup,
    /// The columns that were to be renamed, and that the file does not have.
    pub unused_renames: Vec<String>,
    /// What was left out of a CSV, or assumed of it. `warnings` has these too.
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

/// Where a dataset is from, for the top of its report.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub title: String,
    pub description: String,
    /// How the run departs from its experiment's file.
    pub deviations: Vec<String>,
    /// Facts under headings such as `DUT`.
    pub facts: IndexMap<String, Facts>,
    /// It repeats the run; empty for a CSV.
    pub command: String,
}

impl Row {
    pub fn number(&self, name: &str) -> Option<f64> {
        self.cells.get(name)?.as_f64()
    }

    pub fn text(&self, name: &str) -> Option<&str> {
        self.cells.get(name)?.as_str()
    }

    /// A note that is a whole number.
    pub fn count(&self, name: &str) -> Option<usize> {
        self.text(name)?.parse::<u32>().ok().map(|count| count as usize)
    }
}

impl Dataset {
    /// One row per trial. Each of `factors` gets a column, whether or not a trial names it.
    pub fn from_trials(trials: &[TrialRecord], factors: &[&str]) -> Self {
        let mut settings: IndexSet<String> = factors.iter().map(ToString::to_string).collect();
        let mut metrics: IndexSet<String> = column::CORE_METRICS.map(Into::into).into();
        let mut details = IndexSet::from([column::M_SOURCE.to_owned()]);
        let (mut key, mut warnings) = (IndexSet::new(), IndexSet::new());
        for trial in trials {
            key.extend(trial.requested.keys().cloned());
            settings.extend(trial.observed.keys().cloned());
            metrics.extend(trial.metrics.keys().cloned());
            details.extend(trial.details.keys().cloned());
            warnings.extend(trial.warnings.iter().cloned());
        }
        settings.extend(key.iter().cloned());
        details.extend(
            [column::POINT, column::REPEAT, column::BOOT_ID, column::STARTED_AT, column::WARNINGS]
                .map(Into::into),
        );
        Self {
            settings: settings.into_iter().collect(),
            key: key.into_iter().collect(),
            metrics: metrics.into_iter().collect(),
            details: details.into_iter().collect(),
            rows: trials.iter().map(row_of).collect(),
            warnings: warnings.into_iter().collect(),
            ..Self::default()
        }
    }

    /// Takes one for each trial, in their order.
    pub fn add_traces(&mut self, traces: impl IntoIterator<Item = Traces>) {
        self.rows.iter_mut().zip(traces).for_each(|(row, traces)| row.traces = Some(Arc::new(traces)));
    }

    /// Each row as a point of its own, unless some column says that rows are runs.
    pub fn with_rows_apart(&self) -> Option<Self> {
        let has_runs = |row: &Row| row.cells.keys().any(|name| name == column::BOOT_ID || counts_runs(name));
        let mut apart = (!self.rows.iter().any(has_runs)).then(|| self.clone())?;
        (1..)
            .zip(&mut apart.rows)
            .for_each(|(number, row)| _ = row.cells.insert("row".into(), Value::Int(number)));
        apart.key.push("row".into());
        apart.settings.push("row".into());
        Some(apart)
    }

    /// Whose figures these are, from a `reference` column; empty without one.
    pub fn credit(&self) -> String {
        let references =
            self.rows.iter().filter_map(|row| row.text(column::REFERENCE)).unique().take(20).join("; ");
        if references.is_empty() { references } else { format!("Taken from: {references}.") }
    }

    /// The content of `trials.csv`.
    pub fn to_csv(&self) -> Result<Vec<u8>, ReportError> {
        let outcome = [column::SOURCE, column::STATUS, column::REASON].map(String::from);
        let columns = [&self.settings[..], &outcome, &self.metrics, &self.details].concat();
        let rows = self.rows.iter().map(|row| &row.cells).collect_vec();
        table::to_csv(&columns, &rows, &context::cells(&self.key, &self.aims, &self.setup))
    }
}

fn row_of(trial: &TrialRecord) -> Row {
    let mut cells = trial.observed.clone();
    cells.extend(trial.requested.clone());
    cells.extend(trial.metrics.iter().map(|(name, figure)| (name.clone(), Value::Float(*figure))));
    cells.extend(trial.details.iter().map(|(name, text)| (name.clone(), Value::text(text))));
    let texts = [
        (column::SOURCE, Some(trial.source.to_string())),
        (column::STATUS, Some(trial.status.to_string())),
        (column::REASON, trial.reason.clone()),
        (column::POINT, Some(trial.point.to_string())),
        (column::REPEAT, Some(trial.repeat.to_string())),
        (column::BOOT_ID, trial.boot_id.clone()),
        (column::STARTED_AT, Some(trial.started_at.clone())),
        (column::WARNINGS, Some(trial.warnings.join("; "))),
    ];
    cells.extend(texts.into_iter().filter_map(|(name, text)| Some((name.to_owned(), Value::Text(text?)))));
    Row { source: Some(trial.source), status: trial.status, cells, traces: None }
}
