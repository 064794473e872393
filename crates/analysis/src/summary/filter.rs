//! Chooses points by a setting, as `--where KEY=VALUE[,VALUE...]` does.

use iommu_lab_types::{Value, column, did_you_mean};
use itertools::Itertools;

use super::{Point, Summary, Sweep};
use crate::{AnalysisError, Dataset, Result};

const MAX_VALUES_LISTED: usize = 30;

#[derive(Debug, Clone)]
pub struct Filter {
    pub(crate) key: String,
    /// One value or a list, as it was typed. An empty value stands for an empty cell.
    pub(crate) wanted: String,
}

impl Filter {
    pub fn new(key: &str, wanted: &str) -> Self {
        Self { key: key.to_owned(), wanted: wanted.to_owned() }
    }

    /// Keeps the rows of `dataset` that pass. `summary` is that dataset's, and no longer matches it afterwards.
    pub fn narrow(&self, dataset: &mut Dataset, summary: &Summary) -> Result<()> {
        self.narrow_for("--where", dataset, summary)
    }

    /// The same for another option, which an error then names.
    pub fn narrow_for(&self, flag: &str, dataset: &mut Dataset, summary: &Summary) -> Result<()> {
        let sweep = &summary.sweep;
        self.check(flag, sweep, sweep.points.iter())?;
        let table = &dataset.table;
        let rows = table.filter(&table.all_rows(), &self.key, |value| is_among(value, &self.wanted))?;
        dataset.keep_rows(&rows)
    }

    /// Like [`Self::narrow`], for a paper's points: one that does not state the setting stays.
    pub fn narrow_where_stated(&self, dataset: &mut Dataset) -> Result<()> {
        let table = &dataset.table;
        let rows = table
            .filter(&table.all_rows(), &self.key, |value| value.is_none() || is_among(value, &self.wanted))?;
        dataset.keep_rows(&rows)
    }

    pub(crate) fn is_list(&self) -> bool {
        self.wanted.contains(',')
    }

    /// Returns those of the points with the indices `among` that pass.
    pub(crate) fn apply(&self, sweep: &Sweep, among: &[usize]) -> Result<Vec<usize>> {
        sweep.table.filter(among, &self.key, |value| is_among(value, &self.wanted))
    }

    /// Refuses a key that is no setting of `sweep`, and a value that none of `points` has. `flag` is for the message.
    pub(crate) fn check<'a>(
        &self,
        flag: &str,
        sweep: &Sweep,
        points: impl Iterator<Item = &'a Point> + Clone,
    ) -> Result<()> {
        let key = &self.key;
        if let Some(problem) = unknown_key(sweep, key) {
            return Err(self.error(flag, &problem));
        }
        let Some(unmatched) = self.first_unmatched(points.clone()) else { return Ok(()) };
        let which =
            if unmatched == self.wanted { "that value".into() } else { format!("the value {unmatched}") };
        let values = points.filter_map(|point| Some(point.setting(key)?.to_string()));
        let values = values.unique().take(MAX_VALUES_LISTED).join(", ");
        let values = if values.is_empty() { "empty" } else { &values };
        Err(self.error(flag, &format!("no point has {which}; `{key}` is {values}")))
    }

    /// Returns the first of the wanted values that none of these points has.
    pub(crate) fn first_unmatched<'a>(
        &self,
        points: impl Iterator<Item = &'a Point> + Clone,
    ) -> Option<&str> {
        // One value, such as a kernel's command line, can itself hold commas.
        let whole = self.wanted.trim();
        if points
            .clone()
            .any(|point| point.text(&self.key).is_some_and(|text| text.eq_ignore_ascii_case(whole)))
        {
            return None;
        }
        let is_matched =
            |wanted: &str| points.clone().any(|point| is_among(point.setting(&self.key).as_ref(), wanted));
        self.wanted.split_terminator(',').chain([self.wanted.as_str()]).find(|wanted| !is_matched(wanted))
    }

    pub(crate) fn error(&self, flag: &str, problem: &str) -> AnalysisError {
        AnalysisError::Input(format!("{flag} {}={}: {problem}", self.key, self.wanted))
    }
}

/// Says why points cannot be chosen or grouped by `key`, if they cannot.
pub(crate) fn unknown_key(sweep: &Sweep, key: &str) -> Option<String> {
    let known =
        sweep.settings.iter().map(String::as_str).chain([column::SOURCE, column::M_SOURCE]).collect_vec();
    if known.contains(&key) {
        return None;
    }
    let hint = match did_you_mean(key, &known) {
        Some(name) => format!("did you mean `{name}`?"),
        None => format!("the settings are {}", known.join(", ")),
    };
    Some(format!("no setting is called `{key}`; {hint}"))
}

/// Whether a cell has one of the values in `V[,V...]`, however that is spelt.
fn is_among(cell: Option<&Value>, list: &str) -> bool {
    list.split(',').chain([list]).map(str::trim).any(|wanted| match cell {
        None => wanted.is_empty(),
        Some(Value::Bool(on)) => Value::parse_switch(wanted) == Some(*on),
        Some(Value::Text(text)) => text.eq_ignore_ascii_case(wanted),
        Some(number) => wanted.parse().ok() == number.as_f64(),
    })
}
