//! Refuses empty settings that may stand for the cell above, which is how a spreadsheet saves merged cells.

use std::collections::HashSet;

use iommu_lab_types::Source;
use itertools::Itertools;

use super::header::Header;
use super::records::Records;
use crate::{AnalysisError, Dataset, Result};

/// `records` are those of the dataset's rows, and `run_counter` is the index of the column that numbers the runs.
pub(super) fn refuse(
    dataset: &Dataset,
    records: &Records<'_>,
    header: &Header,
    run_counter: Option<usize>,
) -> Result<()> {
    let key_columns = header.names.iter().positions(|name| dataset.key.contains(name)).collect_vec();
    let mut values_above = vec![""; key_columns.len()];
    let mut seen_runs = HashSet::new();
    // Each is a column's index and a row's.
    let mut ambiguous_cells = Vec::new();
    // A paper leaves empty what it does not state.
    for (row, record) in
        records.iter().enumerate().filter(|(row, _)| dataset.source(*row) != Some(Source::Published))
    {
        let mut empty_cells = Vec::new();
        for (column, above) in key_columns.iter().zip(&mut values_above) {
            match record.get(*column).unwrap_or_default() {
                "" if above.is_empty() => {}
                "" => empty_cells.push((*column, row)),
                text => *above = text,
            }
        }
        // If the point above already has a run of this number, the row cannot belong to it.
        let run = run_counter.and_then(|column| record.get(column)).filter(|run| !run.is_empty());
        if run.is_none_or(|run| seen_runs.insert((values_above.clone(), run))) {
            ambiguous_cells.extend(empty_cells);
        }
    }
    let Some(&(first_column, _)) = ambiguous_cells.first() else { return Ok(()) };
    let rows = ambiguous_cells.into_iter().filter(|(column, _)| *column == first_column).map(|(_, row)| row);
    Err(AnalysisError::Input(format!(
        "{}: `{}` is empty, which may mean the value above, as in merged cells, or none; write the value in each row, or `-` for none. If the column is no setting, call it `note`",
        records.name_lines(rows).unwrap_or_default(),
        header.names[first_column],
    )))
}
