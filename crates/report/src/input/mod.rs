//! Reads a CSV of results, as iommu-lab, a script or a spreadsheet saved it.

mod cell;
mod header;
mod limit;

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use iommu_lab_types::{Source, Status, Value, column};
use itertools::Itertools;

use crate::dataset::{Cells, Row};
use crate::{Dataset, ReportError};
use cell::{DecimalMark, Role};
use header::{Header, column_name};
pub use limit::refuse_long_csv;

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
        !record.iter().all(cell::is_empty) && !is_header
    };
    limit::refuse_many_rows(reader(text, delimiter).into_byte_records().skip(header_at + 1).count())?;
    let mut records =
        reader(text, delimiter).into_records().skip(header_at + 1).flatten().filter(is_data).collect_vec();
    let mut dataset = Dataset { unused_renames: unused, ..Dataset::default() };
    let roles = names.iter().map(|name| Role::of(name)).collect_vec();
    let mark = DecimalMark::of(records.iter().flatten());
    if !text.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']) {
        let line = records.last().map_or(0, |last| line_of(last, text));
        let warning = mend_the_end(&mut records, &names, mark);
        dataset.warnings.extend(warning.map(|warning| format!("line {line}: {warning}")));
    }
    if records.is_empty() {
        return Err(ReportError::Input("the file has a header and no rows".into()));
    }

    let is_published = names.iter().any(|name| name == "provenance");
    let named = written.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    for record in &records {
        let cells = cells_of(record, &names, named, &roles, mark)
            .map_err(|problem| ReportError::Input(format!("line {}: {problem}", line_of(record, text))))?;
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

/// The reader's own line count is off by one in files with CRLF.
fn line_of(record: &StringRecord, text: &str) -> usize {
    let start = record.position().map_or(0, |position| position.byte() as usize);
    let blank = text.bytes().skip(start).take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    1 + text.bytes().take(start + blank).filter(|byte| *byte == b'\n').count()
}

/// For a file without a last line end, which may be typed by hand or cut off. Returns the warning.
fn mend_the_end(records: &mut Vec<StringRecord>, names: &[String], mark: DecimalMark) -> Option<String> {
    let ((last, earlier), name) = (records.split_last()?, names.last()?);
    let place = names.len() - 1;
    let column = || earlier.iter().filter_map(|record| record.get(place));
    let is_stump = |text: &str| {
        let is_readable = cell::read(name, Role::of(name), text, mark).is_ok();
        let begins_another = column().any(|other| other != text && other.starts_with(text));
        match text {
            "" => !earlier.is_empty() && column().all(|other| !other.is_empty()),
            _ if is_readable => false,
            _ => begins_another || text.trim_end_matches(['e', 'E', '+', '-']).parse::<f64>().is_ok(),
        }
    };
    let Some(text) =
        last.get(place).filter(|text| Role::of(name) == Role::Note && text.is_empty() || !is_stump(text))
    else {
        records.pop();
        return Some("the last row is cut off, and was dropped".into());
    };
    let is_short = column().any(|other| other.len() > text.len());
    (is_short && Role::of(name) != Role::Note).then(|| {
        format!(
            "the last row has no line end: if the file was cut off, `{text:.80}` under `{name}` is not whole"
        )
    })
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
            .map_err(|problem| format!("`{text:.80}` under `{name}` {problem}"))?;
        cells.extend(value.map(|value| (name.clone(), value)));
    }
    Ok(cells)
}
