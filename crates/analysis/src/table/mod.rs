//! A table in polars, and the operations on it: filters, groups, aggregates and joins.
//!
//! No other module names a type of polars. Rows go by their index, so that callers can keep beside a table
//! what does not fit into one, such as a trial's time series.

mod cells;
mod join;
#[cfg(test)]
mod tests;

use std::collections::HashMap;

use iommu_lab_types::Value;
use itertools::Itertools;
use polars_core::prelude::*;

use crate::Result;
pub(crate) use cells::Cells;
pub(crate) use join::Join;

/// The indices of the rows that belong together, in rising order. It is never empty.
pub(crate) type Group = Vec<usize>;

/// A column whose cells are all empty is not stored.
#[derive(Debug, Clone, Default)]
pub(crate) struct Table {
    frame: DataFrame,
}

/// A column that is not yet part of a table.
pub(crate) struct NewColumn(Option<Column>);

/// Three tables, each with a row for each group.
pub(crate) struct Statistics {
    pub medians: Table,
    pub minima: Table,
    pub maxima: Table,
}

#[derive(Clone, Copy)]
enum Aggregate {
    Median,
    Minimum,
    Maximum,
}

impl NewColumn {
    pub fn new(name: &str, values: &[Option<Value>]) -> Self {
        Self(cells::column_of(name, values))
    }
}

impl Table {
    pub fn new(height: usize, columns: impl IntoIterator<Item = NewColumn>) -> Result<Self> {
        Self::of_columns(height, columns.into_iter().filter_map(|column| column.0).collect())
    }

    fn of_columns(height: usize, mut columns: Vec<Column>) -> Result<Self> {
        columns.retain(|column| column.null_count() < height);
        Ok(Self { frame: DataFrame::new(height, columns)? })
    }

    pub fn height(&self) -> usize {
        self.frame.height()
    }

    pub fn all_rows(&self) -> Vec<usize> {
        (0..self.height()).collect()
    }

    /// Returns the names of the columns that have any cell filled.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.frame.columns().iter().map(|column| column.name().as_str())
    }

    /// Whether any cell of this column is filled.
    pub fn has(&self, name: &str) -> bool {
        self.find(name).is_some()
    }

    pub fn column(&self, name: &str) -> Cells<'_> {
        self.find(name).map_or(Cells::Missing, Cells::of)
    }

    pub fn values(&self, name: &str) -> impl Iterator<Item = Option<Value>> {
        let cells = self.column(name);
        (0..self.height()).map(move |row| cells.value(row))
    }

    /// Returns the different texts of a column, in order of first appearance.
    pub fn distinct_texts(&self, name: &str) -> impl Iterator<Item = &str> {
        let cells = self.column(name);
        (0..self.height()).filter_map(move |row| cells.text(row)).unique()
    }

    /// Adds a column, or replaces the one of that name.
    pub fn set_column(&mut self, name: &str, values: &[Option<Value>]) -> Result<()> {
        match cells::column_of(name, values) {
            Some(column) => _ = self.frame.with_column(column)?,
            None => self.frame = self.frame.drop_many([name]),
        }
        Ok(())
    }

    /// Returns a table of these rows.
    pub fn take(&self, rows: &[usize]) -> Result<Self> {
        let chosen = indices(rows);
        let columns = self.frame.columns().iter().map(|column| column.take_slice(&chosen)).try_collect()?;
        Self::of_columns(rows.len(), columns)
    }

    fn find(&self, name: &str) -> Option<&Column> {
        self.frame.select_at_idx(self.frame.get_column_index(name)?)
    }

    fn find_all(&self, names: impl IntoIterator<Item = impl AsRef<str>>) -> Vec<&Column> {
        let columns = names.into_iter().filter_map(|name| self.find(name.as_ref()));
        columns.unique_by(|column| column.name().clone()).collect()
    }

    /// Returns those of `rows` whose cell in the column `name` passes the test.
    pub fn filter(
        &self,
        rows: &[usize],
        name: &str,
        passes: impl Fn(Option<&Value>) -> bool,
    ) -> Result<Vec<usize>> {
        let cells = self.column(name);
        let mask: BooleanChunked = rows.iter().map(|row| passes(cells.value(*row).as_ref())).collect();
        let kept = IdxCa::from_vec(PlSmallStr::EMPTY, indices(rows)).filter(&mask)?;
        Ok(kept.iter().flatten().map(|row| row as usize).collect())
    }

    /// Groups `rows` by the columns `names`, in order of first appearance. Empty cells are equal to each other.
    pub fn groups(
        &self,
        rows: &[usize],
        names: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<Group>> {
        let columns = self.find_all(names);
        if rows.is_empty() {
            return Ok(Vec::new());
        } else if columns.is_empty() {
            return Ok(vec![rows.to_vec()]);
        }
        let chosen = indices(rows);
        let keys = columns.into_iter().map(|column| column.take_slice(&chosen)).try_collect()?;
        let keys = DataFrame::new(rows.len(), keys)?;
        Ok(members(&keys.group_by_stable(keys.get_column_names_owned())?, rows))
    }

    /// Returns the median and the range of each group, for the columns `names`. Only numbers count.
    pub fn statistics(&self, groups: &[Group], names: &[String]) -> Result<Statistics> {
        let as_floats = |column: &Column| match Cells::of(column) {
            Cells::Floats(_) => column.clone(),
            cells => {
                let numbers: Float64Chunked = (0..self.height()).map(|row| cells.number(row)).collect();
                numbers.with_name(column.name().clone()).into_column()
            }
        };
        let numbers =
            DataFrame::new(self.height(), self.find_all(names).into_iter().map(as_floats).collect())?;
        let groups = positions(groups);
        let table = |how| Self::of_columns(groups.len(), aggregate(&numbers, &groups, how)?);
        Ok(Statistics {
            medians: table(Aggregate::Median)?,
            minima: table(Aggregate::Minimum)?,
            maxima: table(Aggregate::Maximum)?,
        })
    }

    /// Returns a row for each group, with the value that its filled cells agree on. Where they differ it is empty.
    pub fn agreed(&self, groups: &[Group], names: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Self> {
        let frame = DataFrame::new(self.height(), self.find_all(names).into_iter().cloned().collect())?;
        let groups = positions(groups);
        let minima = aggregate(&frame, &groups, Aggregate::Minimum)?;
        let maxima = aggregate(&frame, &groups, Aggregate::Maximum)?;
        let mut columns = Vec::new();
        for (minimum, maximum) in minima.iter().zip(&maxima) {
            let empty = Column::full_null(minimum.name().clone(), groups.len(), minimum.dtype());
            columns.push(minimum.zip_with(&minimum.equal(maximum)?, &empty)?);
        }
        Self::of_columns(groups.len(), columns)
    }

    /// Returns each different text of the chosen columns with its column's name, in reading order.
    pub fn texts(&self, is_chosen: impl Fn(&str) -> bool) -> Vec<(&str, &str)> {
        let mut found = Vec::new();
        for name in self.names().filter(|name| is_chosen(name)) {
            let cells = self.column(name);
            let texts = (0..self.height()).filter_map(|row| Some((row, name, cells.text(row)?)));
            found.extend(texts.dedup_by(|a, b| a.2 == b.2).unique_by(|(.., text)| *text));
        }
        found.sort_by_key(|(row, ..)| *row);
        found.into_iter().map(|(_, name, text)| (name, text)).collect()
    }

    /// Calls `replace` with each of [`Self::texts`], and puts in what it returns. Returns whether that changed any.
    pub fn replace_texts(
        &mut self,
        is_chosen: impl Fn(&str) -> bool,
        mut replace: impl FnMut(&str, &str) -> String,
    ) -> Result<bool> {
        let mut changes: HashMap<String, HashMap<String, String>> = HashMap::new();
        for (name, old) in self.texts(is_chosen) {
            let new = replace(name, old);
            if new != old {
                changes.entry(name.to_owned()).or_default().insert(old.to_owned(), new);
            }
        }
        for (name, replacements) in &changes {
            let replaced = |value: Value| match value.as_str().and_then(|old| replacements.get(old)) {
                Some(new) => Value::text(new),
                None => value,
            };
            let values = self.values(name).map(|cell| cell.map(replaced)).collect_vec();
            self.set_column(name, &values)?;
        }
        Ok(!changes.is_empty())
    }
}

fn indices(rows: &[usize]) -> Vec<IdxSize> {
    rows.iter().map(|row| *row as IdxSize).collect()
}

/// Returns the groups of a frame that was taken from `rows` of a table, as rows of that table.
fn members(grouped: &GroupBy<'_>, rows: &[usize]) -> Vec<Group> {
    let rows_of = |group: GroupsIndicator<'_>| match group {
        GroupsIndicator::Idx((_, members)) => members.iter().map(|member| rows[*member as usize]).collect(),
        GroupsIndicator::Slice([first, length]) => rows[first as usize..(first + length) as usize].to_vec(),
    };
    grouped.get_groups().iter().map(rows_of).collect()
}

fn positions(groups: &[Group]) -> GroupPositions {
    let item = |rows: &Group| (rows[0] as IdxSize, rows.iter().map(|row| *row as IdxSize).collect());
    GroupsType::Idx(groups.iter().map(item).collect()).into_sliceable()
}

/// Aggregates every column of the frame. The results keep the columns' names.
#[expect(deprecated, reason = "their successor is the lazy engine, which adds minutes to a cold build")]
fn aggregate(frame: &DataFrame, groups: &GroupPositions, how: Aggregate) -> Result<Vec<Column>> {
    let grouped = GroupBy::new(frame, Vec::new(), groups.clone(), None);
    let results = match how {
        Aggregate::Median => grouped.median(),
        Aggregate::Minimum => grouped.min(),
        Aggregate::Maximum => grouped.max(),
    };
    let results = results?.into_columns().into_iter().zip(frame.columns());
    Ok(results.map(|(result, column)| result.with_name(column.name().clone())).collect())
}
