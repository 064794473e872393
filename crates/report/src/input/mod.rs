//! Reads a CSV of results, as iommu-lab, a script or a spreadsheet saved it.

mod cell;
mod header;

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use iommu_lab_types::{Source, Status, Value, column};
use itertools::Itertools;

use crate::dataset::{Cells, Row};
use crate::{Dataset, ReportError};
use cell::{DecimalMark, Role};
use header::{Header, column_name};

const MAX_ROWS: usize = 1_000_000;

/// A column is a metric if its name ends in a unit, and a setting unless it is a known kind of note.
/// Rows that agree on every setting are runs of one point.
pub fn read_csv(text: &str) -> Result<Dataset, ReportError> {
    read_csv_as(text, &[])
}

/// Each of `renames` is iommu-lab's name for a column, and the file's own.
pub fn read_csv_as(text: &str, renames: &[(String, String)]) -> Result<Dataset, ReportError> {
    let Header { delimiter, place: header_at, written, names, unused } = Header::find(text, renames)?;
    let is_data = |record: &StringRecord| {
        let is_header = record.iter().map(column_name).eq(written.iter().cloned());
        record.iter().any(|cell| !cell.is_empty()) && !is_header
    };
    if reader(text, delimiter).into_byte_records().skip(header_at + 1).nth(MAX_ROWS).is_some() {
        return Err(ReportError::Input("the file is past the limit of 1,000,000 rows; split it".into()));
    }
    let mut records =
        reader(text, delimiter).into_records().skip(header_at + 1).flatten().filter(is_data).collect_vec();
    let mut dataset = Dataset { unused_renames: unused, ..Dataset::default() };
    if !text.ends_with(['\n', '\r']) && records.pop_if(|last| last.len() < names.len()).is_some() {
        dataset.warnings.push("the last row is cut off, and was dropped".into());
    }
    if records.is_empty() {
        return Err(ReportError::Input("the file has a header and no rows".into()));
    }

    let roles = names.iter().map(|name| Role::of(name)).collect_vec();
    let mark = DecimalMark::of(records.iter().flatten());
    let is_published = names.iter().any(|name| name == "provenance");
    let named = written.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    for record in &records {
        let cells = cells_of(record, &names, named, &roles, mark).map_err(|problem| {
            // The reader's own line count is off by one in files with CRLF.
            let start = record.position().map_or(0, |position| position.byte() as usize);
            let blank = text.bytes().skip(start).take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
            let line = 1 + text.bytes().take(start + blank).filter(|byte| *byte == b'\n').count();
            ReportError::Input(format!("line {line}: {problem}"))
        })?;
        let source =
            cells.get(column::SOURCE).and_then(Value::as_name).or(is_published.then_some(Source::Published));
        let status = cells.get(column::STATUS).and_then(Value::as_name).unwrap_or(Status::Ok);
        dataset.rows.push(Row { source, status, cells, traces: None });
    }
    let with_role = |wanted| {
        names.iter().zip(&roles).filter(|(_, role)| **role == wanted).map(|(name, _)| name.clone()).collect()
    };
    dataset.metrics = with_role(Role::Metric);
    dataset.settings = with_role(Role::Setting);
    dataset.key = dataset.settings.clone();
    dataset.aims.delivered_pct = dataset.rows.iter().find_map(|row| row.number(column::WALL_DELIVERED_PCT));
    Ok(dataset)
}

fn reader(text: &str, delimiter: u8) -> Reader<&[u8]> {
    ReaderBuilder::new()
        .delimiter(delimiter)
        .has_headers(false)
        .flexible(true)
        .trim(Trim::All)
        .from_reader(text.as_bytes())
}

fn cells_of(
    record: &StringRecord,
    names: &[String],
    named: usize,
    roles: &[Role],
    mark: DecimalMark,
) -> Result<Cells, String> {
    if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
        return Err(format!(
            "{} cells under {named} columns; look for a missing cell or an unquoted delimiter",
            record.len()
        ));
    }
    let mut cells = Cells::new();
    for ((name, role), text) in names.iter().zip(roles).zip(record) {
        let value = cell::read(name, *role, text, mark)
            .map_err(|problem| format!("`{text}` under `{name}` {problem}"))?;
        cells.extend(value.map(|value| (name.clone(), value)));
    }
    Ok(cells)
}
