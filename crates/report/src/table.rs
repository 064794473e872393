//! Everything that touches polars: grouping, medians and CSV output.

use iommu_lab_types::Value;
use polars::prelude::*;

use crate::ReportError;
use crate::dataset::Cells;

/// A spreadsheet takes text that begins with one of these for a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// A table of text, for a terminal or a page.
#[derive(Debug, Clone, Default)]
pub struct DisplayTable {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The numbers of one column, for taking medians over groups of rows.
pub(crate) struct Numbers(Float64Chunked);

impl DisplayTable {
    /// Whether a column holds figures, which line up on the right.
    pub fn is_numeric(&self, column: usize) -> bool {
        let is_figure = |cell: &String| {
            cell.split(' ').next().is_none_or(|word| word.is_empty() || word.parse::<f64>().is_ok())
        };
        self.rows.iter().filter_map(|row| row.get(column)).all(is_figure)
    }
}

impl Numbers {
    pub fn new(values: impl Iterator<Item = Option<f64>>) -> Self {
        Self(values.collect())
    }

    /// Empty cells are passed over; `None` if there are no others.
    pub fn median_and_range(&self, rows: &[usize]) -> Result<Option<[f64; 3]>, ReportError> {
        if let [row] = rows {
            return Ok(self.0.get(*row).map(|only| [only; 3]));
        }
        let taken = self.0.take(&rows.iter().map(|row| *row as IdxSize).collect::<Vec<_>>())?;
        let figures = || Some([taken.median()?, taken.min()?, taken.max()?]);
        Ok(figures())
    }
}

/// The numbers of the rows that share each key, in order of first appearance.
pub(crate) fn groups(keys: Vec<String>) -> Result<Vec<Vec<usize>>, ReportError> {
    if keys.is_empty() {
        return Ok(Vec::new());
    }
    let frame = DataFrame::new(keys.len(), vec![Column::new("key".into(), keys)])?;
    let grouped = frame.group_by_stable(["key"])?;
    let rows_of = |group: GroupsIndicator<'_>| match group {
        GroupsIndicator::Idx((_, rows)) => rows.iter().map(|row| *row as usize).collect(),
        GroupsIndicator::Slice([first, length]) => (first as usize..(first + length) as usize).collect(),
    };
    Ok(grouped.get_groups().iter().map(rows_of).collect())
}

/// Every row ends in the cells of `shared`.
pub(crate) fn to_csv(names: &[String], rows: &[&Cells], shared: &Cells) -> Result<Vec<u8>, ReportError> {
    let column = |name: &String| {
        let cells: Vec<Option<String>> =
            rows.iter().map(|row| shared.get(name).or(row.get(name)).and_then(csv_text)).collect();
        Column::new(as_text(name).into(), cells)
    };
    let mut frame = DataFrame::new(rows.len(), names.iter().chain(shared.keys()).map(column).collect())?;
    let mut csv = Vec::new();
    CsvWriter::new(&mut csv).finish(&mut frame)?;
    Ok(csv)
}

fn csv_text(value: &Value) -> Option<String> {
    match value {
        Value::Text(text) if text.is_empty() => None,
        Value::Text(text) => Some(as_text(text)),
        other => Some(other.to_string()),
    }
}

/// Some spreadsheets trim a cell before they look at it.
fn as_text(text: &str) -> String {
    if looks_like_a_formula(text) { format!("'{text}") } else { text.to_owned() }
}

pub(crate) fn looks_like_a_formula(text: &str) -> bool {
    text.trim_start_matches([' ', '\n']).starts_with(FORMULA_STARTS)
}
