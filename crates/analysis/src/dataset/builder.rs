//! Collects a run's trials into columns, one at a time, so that their records are never all in memory.

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use iommu_lab_types::catalogue::{self, Use};
use iommu_lab_types::{TrialRecord, Value, column};
use itertools::{Itertools, chain};

use super::{Dataset, RunContext, Traces};
use crate::Result;
use crate::table::{NewColumn, Table};

/// The columns that end every row, before those about the whole run.
const LAST_DETAILS: [&str; 5] =
    [column::POINT, column::REPEAT, column::BOOT_ID, column::STARTED_AT, column::WARNINGS];

/// Takes trials in any order. Rows, columns and warnings come out in the order of the sweep.
#[derive(Default)]
pub struct DatasetBuilder {
    columns: IndexMap<String, GrowingColumn>,
    /// One for each trial, in order of arrival.
    ranks: Vec<Rank>,
    traces: Vec<Option<Arc<Traces>>>,
    warnings: HashMap<String, Mention>,
}

/// Where a trial belongs in the table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    point: usize,
    repeat: u32,
    arrival: usize,
}

/// A trial that mentions a name, and the name's position among the others there.
type Mention = (Rank, usize);

/// The part of a trial's record that a cell comes from.
#[derive(Clone, Copy, strum::EnumCount)]
enum Part {
    Observed,
    Requested,
    Metrics,
    Details,
    /// The fields that every record has.
    Fixed,
}

#[derive(Default)]
struct GrowingColumn {
    /// In order of arrival. It ends at its last filled cell.
    values: Vec<Option<Value>>,
    /// For each [`Part`], the earliest mention of the column in it.
    first_mentions: [Option<Mention>; <Part as strum::EnumCount>::COUNT],
}

impl GrowingColumn {
    /// Returns the first part that mentions the column, and the mention there.
    fn first_mention(&self) -> Option<(usize, Mention)> {
        self.first_mentions.iter().enumerate().find_map(|(part, mention)| Some((part, (*mention)?)))
    }
}

impl DatasetBuilder {
    pub fn push(&mut self, trial: TrialRecord, traces: Traces) {
        let rank = Rank { point: trial.point, repeat: trial.repeat, arrival: self.ranks.len() };
        self.ranks.push(rank);
        self.traces.push(if traces.is_empty() { None } else { Some(Arc::new(traces)) });
        let fixed = [
            (column::SOURCE, Some(Value::text(trial.source))),
            (column::STATUS, Some(Value::text(trial.status))),
            (column::REASON, trial.reason.map(Value::Text)),
            (column::POINT, Some(Value::Int(trial.point as i64))),
            (column::REPEAT, Some(trial.repeat.into())),
            (column::BOOT_ID, trial.boot_id.map(Value::Text)),
            (column::STARTED_AT, Some(Value::Text(trial.started_at))),
            (column::WARNINGS, Some(Value::Text(trial.warnings.join("; ")))),
        ];
        // Where two parts have the same name, the later one counts.
        self.add(rank, Part::Observed, trial.observed);
        self.add(rank, Part::Requested, trial.requested);
        self.add(
            rank,
            Part::Metrics,
            trial.metrics.into_iter().map(|(name, figure)| (name, Value::Float(figure))),
        );
        self.add(
            rank,
            Part::Details,
            trial.details.into_iter().map(|(name, text)| (name, Value::Text(text))),
        );
        self.add(
            rank,
            Part::Fixed,
            fixed.into_iter().filter_map(|(name, value)| Some((name.into(), value?))),
        );
        for (position, warning) in trial.warnings.into_iter().enumerate() {
            let first = self.warnings.entry(warning).or_insert((rank, position));
            *first = (rank, position).min(*first);
        }
    }

    fn add(&mut self, rank: Rank, part: Part, cells: impl IntoIterator<Item = (String, Value)>) {
        for (position, (name, value)) in cells.into_iter().enumerate() {
            let column = self.columns.entry(name).or_default();
            let first = column.first_mentions[part as usize].get_or_insert((rank, position));
            *first = (rank, position).min(*first);
            column.values.resize(rank.arrival, None);
            column.values.push(Some(value));
        }
    }

    /// Each of `factors` gets a column, whether or not a trial names it.
    pub fn finish(mut self, factors: &[&str], context: RunContext) -> Result<Dataset> {
        let requested = self.names_in(Part::Requested);
        let core_metrics = catalogue::metrics_for(Use::EveryTable).map(|metric| metric.name);
        let key = distinct(requested.iter().copied());
        let settings = distinct(chain!(factors.iter().copied(), self.names_in(Part::Observed), requested));
        let metrics = distinct(chain!(core_metrics.collect_vec(), self.names_in(Part::Metrics)));
        let details = distinct(chain!([column::M_SOURCE], self.names_in(Part::Details), LAST_DETAILS));
        let warnings = self.warnings.into_iter().sorted_by_key(|(_, first)| *first);

        let order = self.ranks.iter().sorted().map(|rank| rank.arrival).collect_vec();
        self.columns.sort_by_cached_key(|_, column| column.first_mention());
        let columns = self.columns.into_iter().map(|(name, mut column)| {
            let values = order.iter().map(|arrival| column.values.get_mut(*arrival)?.take()).collect_vec();
            NewColumn::new(&name, &values)
        });
        Ok(Dataset {
            table: Table::new(order.len(), columns)?,
            settings,
            key,
            metrics,
            details,
            traces: order.iter().map(|arrival| self.traces[*arrival].take()).collect(),
            context,
            warnings: warnings.map(|(warning, _)| warning).collect(),
            ..Dataset::default()
        })
    }

    /// Returns the names in one part of the records, in the order in which the sweep first mentions them.
    fn names_in(&self, part: Part) -> Vec<&str> {
        let mentioned = self
            .columns
            .iter()
            .filter_map(|(name, column)| Some((column.first_mentions[part as usize]?, name)));
        mentioned.sorted().map(|(_, name)| name.as_str()).collect()
    }
}

fn distinct<'a>(names: impl Iterator<Item = &'a str>) -> Vec<String> {
    names.unique().map(String::from).collect()
}
