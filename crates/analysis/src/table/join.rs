//! Finds, for each row of one table, the rows of another that have the same settings.

use itertools::Itertools;
use polars_core::prelude::*;
use polars_ops::prelude::{DataFrameJoinOps, JoinArgs, JoinType, MaintainOrderJoin};

use super::{Group, Table, members};
use crate::Result;

const GROUP: &str = "group";

/// The result of a left join. The right side is grouped by the key first, so that the cost stays linear
/// even where many rows of both sides share a key.
pub(crate) struct Join {
    /// The right side's rows, by key.
    groups: Vec<Group>,
    /// For each row of the left side, the index of the group that has its key.
    matches: Vec<Option<usize>>,
    /// For each group, how many rows of the left side have its key.
    left_counts: Vec<usize>,
}

impl Join {
    /// Joins some rows of two tables on the columns `on`. Empty cells are equal to each other.
    pub fn of(
        (left, left_rows): (&Table, &[usize]),
        (right, right_rows): (&Table, &[usize]),
        on: &[impl AsRef<str>],
    ) -> Result<Self> {
        if left_rows.is_empty() || right_rows.is_empty() {
            return Ok(Self {
                groups: Vec::new(),
                matches: vec![None; left_rows.len()],
                left_counts: Vec::new(),
            });
        }
        let right_keys = keys(right, right_rows, on)?;
        let names = right_keys.get_column_names_owned();
        let grouped = right_keys.group_by_stable(&names)?;
        let groups = members(&grouped, right_rows);
        let distinct_keys =
            DataFrame::new(groups.len(), grouped.keys())?.with_row_index(GROUP.into(), None)?;

        let how = JoinArgs {
            nulls_equal: true,
            maintain_order: MaintainOrderJoin::Left,
            ..JoinArgs::new(JoinType::Left)
        };
        let joined = keys(left, left_rows, on)?.join(&distinct_keys, &names, &names, how, None)?;
        let matches = joined.column(GROUP)?.idx()?.iter().map(|group| Some(group? as usize)).collect_vec();
        let mut left_counts = vec![0; groups.len()];
        for group in matches.iter().flatten() {
            left_counts[*group] += 1;
        }
        Ok(Self { groups, matches, left_counts })
    }

    /// Returns the right side's rows that match the `nth` of the left side's.
    pub fn partners(&self, nth: usize) -> &[usize] {
        self.matches[nth].map_or(&[], |group| &self.groups[group])
    }

    /// Returns that row's partner, unless it has none or several.
    pub fn only_partner(&self, nth: usize) -> Option<usize> {
        self.partners(nth).iter().copied().exactly_one().ok()
    }

    /// Whether several rows on each side have the key of the left side's `nth`.
    pub fn is_ambiguous(&self, nth: usize) -> bool {
        self.matches[nth].is_some_and(|group| self.groups[group].len() > 1 && self.left_counts[group] > 1)
    }
}

/// Returns the key columns as text, since one setting can have different types in two tables.
fn keys(table: &Table, rows: &[usize], on: &[impl AsRef<str>]) -> Result<DataFrame> {
    // A join needs a key. With this one alone, every row matches every other.
    let mut columns = vec![StringChunked::full("any".into(), "", rows.len()).into_column()];
    for (index, name) in on.iter().enumerate() {
        let cells = table.column(name.as_ref());
        let texts: StringChunked = rows.iter().map(|row| Some(cells.value(*row)?.to_string())).collect();
        // They are numbered, so that no setting's name can collide with `GROUP`.
        columns.push(texts.with_name(index.to_string().into()).into_column());
    }
    Ok(DataFrame::new(rows.len(), columns)?)
}
