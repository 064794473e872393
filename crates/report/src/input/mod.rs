//! Reads a CSV of results, as iommu-lab, a script or a spreadsheet saved it.

mod blanks;
mod cell;
mod copies;
mod header;
mod labels;
mod limit;
mod number;
mod plausible;
mod points;
mod role;
mod totals;

use csv::{Reader, ReaderBuilder, StringRecord, Trim};
use iommu_lab_types::{Source, Status, Value, column};
use itertools::Itertools;

use crate::dataset::{Cells, Row};
use crate::{Dataset, ReportError, context};
use header::{Header, column_name};
pub use limit::refuse_long_csv;
use number::Notation;
use role::Role;
pub(crate) use role::counts_runs;

const MAX_LINES_NAMED: usize = 10;
const MAX_TRIAL_WARNINGS: usize = 20;

/// A column is a metric if its name ends in a unit, and a setting unless it is a known kind of note or
/// changes with each run. Rows that agree on every setting are runs of one point.
pub fn read_csv(text: &str) -> Result<Dataset, ReportError> {
    read_csv_as(text, &[])
}

/// Each of `renames` is iommu-lab's name for a column, and the file's own.
pub fn read_csv_as(text: &str, renames: &[(String, String)]) -> Result<Dataset, ReportError> {
    let header = Header::find(text, renames)?;
    plausible::check_units(&header).map_err(ReportError::Input)?;
    let names = &header.names;
    let mut notices = Vec::new();
    let (mut records, notation) = records_under(&header, text, &mut notices)?;
    let holds_numbers = |place: usize| {
        let mut cells = records.iter().filter_map(|record| record.get(place));
        cells.all(|text| cell::is_empty(text) || notation.number(text).is_ok())
    };
    let roles = Role::of_all(names, holds_numbers);
    let with_role = |wanted: fn(Role) -> bool| {
        names
            .iter()
            .zip(&roles)
            .filter(|(_, role)| wanted(**role))
            .map(|(name, _)| name.clone())
            .collect_vec()
    };
    let (is_ours, run_counters) = (role::is_our_table(names), with_role(|role| role == Role::RunCounter));
    notices.extend(drop_copies(&mut records, is_ours || !run_counters.is_empty(), text));
    notices.extend(name_nans(&records, names, &roles, text));

    // A column of versions is a setting, but its cells are read as a note's are.
    let reading = |(place, (name, role)): (usize, (&String, &Role))| {
        let cells = records.iter().filter_map(move |record| record.get(place));
        if role.is_setting() && labels::are_in(name, cells, notation.mark()) { Role::Note } else { *role }
    };
    let read_as = names.iter().zip(&roles).enumerate().map(reading).collect_vec();
    let is_published = names.iter().any(|name| name == "provenance");
    let named = header.written.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let row_of = |record: &StringRecord| {
        let cells = cells_of(record, names, named, &read_as, notation)?;
        let source =
            cells.get(column::SOURCE).and_then(Value::as_name).or(is_published.then_some(Source::Published));
        let status = cells.get(column::STATUS).and_then(Value::as_name).unwrap_or(Status::Ok);
        let row = Row { source, status, cells, traces: None };
        plausible::check(&row, is_ours).map(|()| row)
    };
    let at_its_line = |record: &StringRecord| {
        row_of(record)
            .map_err(|problem| ReportError::Input(format!("line {}: {problem}", line_of(record, text))))
    };
    let rows: Vec<Row> = records.iter().map(at_its_line).try_collect()?;

    let (mut aims, setup) = context::read(&rows);
    aims.delivered_pct =
        rows.iter().find_map(|row| row.number(column::WALL_DELIVERED_PCT)).or(aims.delivered_pct);
    notices.extend(aims.is_unfinished.then(|| "the run is unfinished".into()));
    let mut dataset = Dataset {
        settings: with_role(Role::is_setting),
        metrics: with_role(|role| role == Role::Metric),
        unused_renames: header.unused.clone(),
        rows,
        aims,
        setup,
        notices,
        ..Dataset::default()
    };
    points::identify(&mut dataset, run_counters.first().map(String::as_str), is_ours);
    if !is_ours && let Some((name, blank)) = blanks::find(&dataset, &records, names, run_counters.first()) {
        return Err(ReportError::Input(format!(
            "{}: `{name}` is empty, which may mean the value above, as in merged cells, or none; write the value in each row, or `-` for none. If the column is no setting, call it `note`",
            lines_of(blank.into_iter(), text).unwrap_or_default()
        )));
    }
    let of_trials = dataset.rows.iter().filter_map(|row| row.text(column::WARNINGS)).unique();
    let of_trials = of_trials.take(MAX_TRIAL_WARNINGS).map(String::from);
    dataset.warnings = dataset.notices.iter().cloned().chain(of_trials).collect();
    Ok(dataset)
}

/// The records that hold results, and how their numbers are written. There is at least one.
fn records_under(
    Header { delimiter, place, written, names, .. }: &Header,
    text: &str,
    notices: &mut Vec<String>,
) -> Result<(Vec<StringRecord>, Notation), ReportError> {
    let is_data = |record: &StringRecord| {
        let is_header = record.iter().map(column_name).eq(written.iter().cloned());
        !record.iter().all(|text| cell::is_empty(text) && !cell::is_nan(text)) && !is_header
    };
    limit::refuse_many_rows(reader(text, *delimiter).into_byte_records().skip(place + 1).count())?;
    let mut records =
        reader(text, *delimiter).into_records().skip(place + 1).flatten().filter(is_data).collect_vec();
    let is_total = totals::find(&records, names);
    let may_be_cut_off =
        !text.trim_end_matches([' ', '\t']).ends_with(['\n', '\r']) && is_total.last() != Some(&true);
    if let Some(lines) = remove(&mut records, is_total, text) {
        let notice = format!("{lines}: a row of totals, averages or the like is no run, and is left out");
        if records.is_empty() {
            return Err(ReportError::Input(format!("{notice}; give the runs themselves")));
        }
        notices.push(notice);
    }

    let cells_under = |wanted: fn(&str) -> bool| {
        let places = names.iter().positions(|name| wanted(name)).collect_vec();
        records.iter().cartesian_product(places).filter_map(|(record, place)| record.get(place))
    };
    let notation = Notation::of(
        cells_under(|name| {
            matches!(Role::of(name), Role::Metric | Role::Range) || role::is_chosen_number(name)
        }),
        cells_under(|name| role::whole_range(name).is_some()),
        cells_under(|name| Role::of(name).is_setting() && role::plain(name) != column::KERNEL),
    );
    if may_be_cut_off {
        let line = records.last().map_or(0, |last| line_of(last, text));
        let warning = mend_the_end(&mut records, names, notation);
        notices.extend(warning.map(|warning| format!("line {line}: {warning}")));
    }
    if records.is_empty() {
        return Err(ReportError::Input("the file has a header and no rows".into()));
    }
    Ok((records, notation))
}

/// Removes the rows that were pasted again, and returns a notice that names them.
fn drop_copies(records: &mut Vec<StringRecord>, are_numbered: bool, text: &str) -> Option<String> {
    let is_copy = copies::find(records, are_numbered);
    let lines = remove(records, is_copy, text)?;
    let cure = if are_numbered { "" } else { "; if they are further runs, number them in a `run` column" };
    Some(format!("{lines}: copies of earlier rows count only once{cure}"))
}

/// Removes the marked records, and names their lines; `None` if none is marked.
fn remove(records: &mut Vec<StringRecord>, marks: Vec<bool>, text: &str) -> Option<String> {
    let lines =
        lines_of(records.iter().zip(&marks).filter(|(_, is_marked)| **is_marked).map(|it| it.0), text)?;
    let mut marks = marks.into_iter();
    records.retain(|_| marks.next() == Some(false));
    Some(lines)
}

/// A NaN is a measurement that went wrong, where an empty cell is one that was never made.
fn name_nans(records: &[StringRecord], names: &[String], roles: &[Role], text: &str) -> Vec<String> {
    let notice = |place: usize| {
        let spoilt = records.iter().filter(|record| record.get(place).is_some_and(cell::is_nan));
        Some(format!("{}: `{}` is NaN, and is left out", lines_of(spoilt, text)?, names[place]))
    };
    roles.iter().positions(|role| *role == Role::Metric).filter_map(notice).collect()
}

/// Names the lines of some records, as in `lines 4, 5`; `None` if there are none.
fn lines_of<'a>(mut records: impl Iterator<Item = &'a StringRecord>, text: &str) -> Option<String> {
    let lines = records.by_ref().take(MAX_LINES_NAMED).map(|record| line_of(record, text)).collect_vec();
    match (&lines[..], records.count()) {
        ([], _) => None,
        ([line], _) => Some(format!("line {line}")),
        (_, 0) => Some(format!("lines {}", lines.iter().join(", "))),
        (_, more) => Some(format!("lines {} and {more} more", lines.iter().join(", "))),
    }
}

/// The reader's own line count is off by one in files with CRLF.
fn line_of(record: &StringRecord, text: &str) -> usize {
    let start = record.position().map_or(0, |position| position.byte() as usize);
    let blank = text.bytes().skip(start).take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    1 + text.bytes().take(start + blank).filter(|byte| *byte == b'\n').count()
}

/// For a file without a last line end, which may be typed by hand or cut off. Returns the warning.
fn mend_the_end(records: &mut Vec<StringRecord>, names: &[String], notation: Notation) -> Option<String> {
    let ((last, earlier), name) = (records.split_last()?, names.last()?);
    let place = names.len() - 1;
    let is_note = matches!(Role::of(name), Role::Note | Role::RunCounter | Role::Context);
    let column = || earlier.iter().filter_map(|record| record.get(place));
    let is_stump = |text: &str| {
        let is_readable = cell::read(name, Role::of(name), text, notation).is_ok();
        let begins_another = column().any(|other| other != text && other.starts_with(text));
        match text {
            "" => !earlier.is_empty() && column().all(|other| !other.is_empty()),
            _ if is_readable => false,
            _ => begins_another || text.trim_end_matches(['e', 'E', '+', '-']).parse::<f64>().is_ok(),
        }
    };
    let Some(text) = last.get(place).filter(|text| is_note && text.is_empty() || !is_stump(text)) else {
        records.pop();
        return Some("the last row is cut off, and was dropped".into());
    };
    let is_short = column().any(|other| other.len() > text.len());
    (is_short && !is_note).then(|| {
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
    notation: Notation,
) -> Result<Cells, String> {
    if record.len() < named || record.iter().skip(named).any(|cell| !cell.is_empty()) {
        return Err(format!(
            "{} cells under {named} columns; look for a missing cell or an unquoted delimiter",
            record.len()
        ));
    }
    let mut cells = Cells::new();
    for ((name, role), text) in names.iter().zip(roles).zip(record) {
        let value = cell::read(name, *role, text, notation)
            .map_err(|problem| format!("`{text:.80}` under `{name}` {problem}"))?;
        cells.extend(value.map(|value| (name.clone(), value)));
    }
    Ok(cells)
}
