//! Tables as they leave the analysis: as text for people, and as data for programs.

use std::fmt::Write;

use iommu_lab_types::Value;
use rayon::prelude::*;

use crate::Result;

/// A spreadsheet takes text that begins with one of these for a formula.
const FORMULA_STARTS: [char; 6] = ['=', '+', '-', '@', '\t', '\r'];

/// The rows of a CSV are formatted on all cores, this many at a time on each.
const ROWS_PER_TASK: usize = 1024;

/// What stands in a column of changes where a row is what the others are set against.
pub(crate) const BASELINE_CELL: &str = "baseline";

/// A table of text, for a terminal or a page.
#[derive(Debug, Clone, Default)]
pub struct DisplayTable {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

impl DisplayTable {
    pub fn new(header: impl IntoIterator<Item = impl Into<String>>, rows: Vec<Vec<String>>) -> Self {
        Self { header: header.into_iter().map(Into::into).collect(), rows }
    }

    /// Returns the characters that a line takes, with two between the columns.
    pub fn width(&self) -> usize {
        let widest = |column: usize| {
            let cells = self.rows.iter().chain([&self.header]).filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or_default()
        };
        (0..self.header.len()).map(|column| widest(column) + 2).sum::<usize>().saturating_sub(2)
    }

    pub(crate) fn remove_column(&mut self, column: usize) {
        for row in self.rows.iter_mut().chain([&mut self.header]) {
            row.remove(column);
        }
    }

    /// Whether a column holds figures, which line up on the right.
    pub fn is_numeric(&self, column: usize) -> bool {
        let is_figure = |cell: &String| {
            let first_word = cell.split(' ').next().unwrap_or_default().trim_start_matches(['<', '>']);
            first_word.is_empty() || cell == BASELINE_CELL || first_word.parse::<f64>().is_ok()
        };
        self.rows.iter().filter_map(|row| row.get(column)).all(is_figure)
    }
}

/// A table of unrounded values. Its cells are made only when they are asked for, since it can have millions.
pub struct DataTable<'a> {
    pub height: usize,
    pub columns: Vec<DataColumn<'a>>,
}

pub struct DataColumn<'a> {
    pub name: String,
    cell: Box<dyn Fn(usize) -> Option<Value> + Sync + 'a>,
}

impl<'a> DataColumn<'a> {
    pub(crate) fn new(name: &str, cell: impl Fn(usize) -> Option<Value> + Sync + 'a) -> Self {
        Self { name: name.to_owned(), cell: Box::new(cell) }
    }

    pub(crate) fn constant(name: &str, value: Value) -> Self {
        Self::new(name, move |_| Some(value.clone()))
    }

    pub fn cell(&self, row: usize) -> Option<Value> {
        (self.cell)(row)
    }
}

impl DataTable<'_> {
    pub fn to_csv(&self) -> Result<Vec<u8>> {
        let rows_from = |first: usize| {
            let mut csv = CsvWriter::without_header();
            for row in (first..self.height).take(ROWS_PER_TASK) {
                csv.write_row(self.columns.iter().map(|column| column.cell(row)))?;
            }
            csv.finish()
        };
        let parts: Result<Vec<_>> =
            (0..self.height).into_par_iter().step_by(ROWS_PER_TASK).map(rows_from).collect();
        let mut csv = CsvWriter::new(self.columns.iter().map(|column| &column.name))?.finish()?;
        for mut part in parts? {
            csv.append(&mut part);
        }
        Ok(csv)
    }

    /// Returns the rows as they would be added to a CSV with this header, or `None` if that lacks a column for some cell.
    pub fn to_rows_under(&self, header: &[&str]) -> Result<Option<Vec<u8>>> {
        let is_empty = |column: &DataColumn<'_>| (0..self.height).all(|row| column.cell(row).is_none());
        if !self.columns.iter().all(|column| header.contains(&column.name.as_str()) || is_empty(column)) {
            return Ok(None);
        }
        let cell = |name: &str, row| self.columns.iter().find(|column| column.name == name)?.cell(row);
        let mut csv = CsvWriter::without_header();
        for row in 0..self.height {
            csv.write_row(header.iter().map(|name| cell(name, row)))?;
        }
        csv.finish().map(Some)
    }
}

/// Writes a CSV in which a spreadsheet takes no text for a formula.
pub struct CsvWriter {
    writer: csv::Writer<Vec<u8>>,
    /// The cell that is being formatted. It is reused, since a table can have millions.
    cell: String,
}

impl CsvWriter {
    pub fn new(header: impl IntoIterator<Item = impl ToString>) -> Result<Self> {
        let mut csv = Self::without_header();
        csv.write_row(header.into_iter().map(|name| Some(Value::text(name))))?;
        Ok(csv)
    }

    fn without_header() -> Self {
        Self { writer: csv::Writer::from_writer(Vec::new()), cell: String::new() }
    }

    /// `None` gives an empty cell.
    pub fn write_row(&mut self, row: impl IntoIterator<Item = Option<Value>>) -> Result<()> {
        for value in row {
            self.cell.clear();
            if value.as_ref().and_then(Value::as_str).is_some_and(looks_like_a_formula) {
                self.cell.push('\'');
            }
            if let Some(value) = value {
                // Writing to a `String` cannot fail.
                _ = write!(self.cell, "{value}");
            }
            self.writer.write_field(&self.cell)?;
        }
        Ok(self.writer.write_record(None::<&str>)?)
    }

    pub fn finish(self) -> Result<Vec<u8>> {
        Ok(self.writer.into_inner().map_err(|error| csv::Error::from(error.into_error()))?)
    }
}

pub(crate) fn looks_like_a_formula(text: &str) -> bool {
    // Some spreadsheets trim a cell before they look at it.
    text.trim_start_matches([' ', '\n']).starts_with(FORMULA_STARTS)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_table_has_each_row_once_and_in_order() {
        for height in [0, ROWS_PER_TASK, 3 * ROWS_PER_TASK + 1] {
            let columns = vec![DataColumn::new("row", |row| Some(Value::Int(row as i64)))];
            let rows: String = (0..height).map(|row| format!("{row}\n")).collect();
            assert_eq!(DataTable { height, columns }.to_csv().unwrap(), format!("row\n{rows}").as_bytes());
        }
    }
}
