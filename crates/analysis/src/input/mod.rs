//! Reads a CSV of results, as iommu-lab, a script or a spreadsheet saved it.
//!
//! It finds the header, takes the records below it that hold results, decides from each column's name what it
//! is for, reads the cells into a table, and works out which columns tell the points apart.

mod cell;
mod copies;
mod header;
mod merged_cells;
mod number;
mod plausible;
mod points;
mod records;
mod role;
mod totals;
mod versions;

use iommu_lab_types::catalogue::{self, CellKind};
use iommu_lab_types::{Source, Status, Value, column};
use itertools::Itertools;
use rayon::prelude::*;

use crate::table::{NewColumn, Table};
use crate::{AnalysisError, Dataset, Result, RunContext};
use cell::CellReader;
use header::Header;
use number::Notation;
use records::Records;
pub use records::check_row_limit;
use role::Role;
pub use role::is_free_for_a_setting;
pub(crate) use role::is_run_counter;

const MAX_TRIAL_WARNINGS: usize = 20;

/// What is wrong with a row, and its index among the records.
type RowError = (usize, String);

/// A column is a metric if its name ends in a unit. It is a setting unless it is a known kind of note or
/// changes with each run. Rows that agree on every setting are runs of one point.
pub fn read_csv(text: &str) -> Result<Dataset> {
    read_csv_as(text, &[])
}

/// Each of `renames` is iommu-lab's name for a column, and the file's own.
pub fn read_csv_as(text: &str, renames: &[(String, String)]) -> Result<Dataset> {
    let header = Header::find(text, renames)?;
    plausible::check_units(&header).map_err(AnalysisError::Input)?;
    let mut notices = Vec::new();
    let mut records = Records::below(&header, text)?;
    remove_totals_and_partial_row(&mut records, &header, &mut notices)?;
    let notation = notation_of(&records, &header);
    let roles = Role::of_all(&header, |index| {
        records.column(index).all(|text| cell::is_empty(text) || notation.number(text).is_ok())
    });
    let run_counter = roles.iter().position(|role| *role == Role::RunCounter);
    notices.extend(remove_copies(&mut records, header.is_our_table() || run_counter.is_some()));
    notices.extend(name_nans(&records, &header, &roles));

    let table = read_table(&records, &header, &roles, notation)?;
    let context = RunContext::read(&table);
    if context.is_unfinished {
        notices.push("the run is unfinished".into());
    }
    let names_where = |is_wanted: fn(Role) -> bool| {
        header
            .names
            .iter()
            .zip(&roles)
            .filter(|(_, role)| is_wanted(**role))
            .map(|(name, _)| name.clone())
            .collect()
    };
    let mut dataset = Dataset {
        table,
        settings: names_where(Role::is_setting),
        metrics: names_where(|role| role == Role::Metric),
        unused_renames: header.unused_renames.clone(),
        context,
        notices,
        ..Dataset::default()
    };
    points::identify(
        &mut dataset,
        run_counter.map(|index| header.names[index].as_str()),
        header.is_our_table(),
    )?;
    if !header.is_our_table() {
        merged_cells::refuse(&dataset, &records, &header, run_counter)?;
    }
    let trial_warnings =
        dataset.table.distinct_texts(column::WARNINGS).take(MAX_TRIAL_WARNINGS).map(String::from);
    dataset.warnings = dataset.notices.iter().cloned().chain(trial_warnings).collect();
    Ok(dataset)
}

/// Removes the rows that sum up others, and a last row that was cut off. At least one row must remain.
fn remove_totals_and_partial_row(
    records: &mut Records<'_>,
    header: &Header,
    notices: &mut Vec<String>,
) -> Result<()> {
    if let Some(lines) = records.remove(&totals::find(records, header)) {
        let notice = format!("{lines}: a row of totals, averages or the like is no run, and is left out");
        if records.is_empty() {
            return Err(AnalysisError::Input(format!("{notice}; give the runs themselves")));
        }
        notices.push(notice);
    }
    if let Some(line) = records.remove_partial_last(header.width()) {
        notices.push(format!("line {line}: the last row is cut off, and was dropped"));
    }
    if records.is_empty() {
        return Err(AnalysisError::Input("the file has a header and no rows".into()));
    }
    Ok(())
}

/// Removes the rows that were pasted again, and returns a notice that names them.
fn remove_copies(records: &mut Records<'_>, are_runs_numbered: bool) -> Option<String> {
    let lines = records.remove(&copies::find(records, are_runs_numbered))?;
    let hint =
        if are_runs_numbered { "" } else { "; if they are further runs, number them in a `run` column" };
    Some(format!("{lines}: copies of earlier rows count only once{hint}"))
}

/// A NaN is a measurement that went wrong, whereas an empty cell is one that was never made.
fn name_nans(records: &Records<'_>, header: &Header, roles: &[Role]) -> Vec<String> {
    let notice = |index: usize| {
        let lines = records.name_lines(records.column(index).positions(cell::is_nan))?;
        Some(format!("{lines}: `{}` is NaN, and is left out", header.names[index]))
    };
    roles.iter().positions(|role| *role == Role::Metric).filter_map(notice).collect()
}

fn notation_of(records: &Records<'_>, header: &Header) -> Notation {
    let cells_where = |is_wanted: fn(&str) -> bool| {
        let indices = header.names.iter().positions(|name| is_wanted(name)).collect_vec();
        indices.into_iter().flat_map(|index| records.column(index))
    };
    Notation::of(
        cells_where(|name| {
            Role::of(name).is_figure() || catalogue::setting_cell(name) == Some(CellKind::Number)
        }),
        cells_where(|name| matches!(catalogue::setting_cell(name), Some(CellKind::Whole { .. }))),
        cells_where(|name| Role::of(name).is_setting() && catalogue::without_host(name) != column::KERNEL),
    )
}

/// Reads every cell. The error names the first line that has any problem.
fn read_table(records: &Records<'_>, header: &Header, roles: &[Role], notation: Notation) -> Result<Table> {
    let read_column = |(index, (name, role)): (usize, (&String, &Role))| {
        let mut reader = CellReader::new(name, *role, notation);
        if role.is_setting() && versions::are_in(name, records.column(index), notation.mark()) {
            reader.keep_as_text();
        }
        let (values, error) = reader.read_all(records.column(index));
        (NewColumn::new(name, &values), error)
    };
    let named = header.names.par_iter().zip(roles).enumerate().filter(|(_, (name, _))| !name.is_empty());
    let (columns, cell_errors): (Vec<_>, Vec<_>) = named.map(read_column).unzip();
    let mut table = Table::new(records.len(), columns)?;
    fill_empty_cells(&mut table, column::STATUS, &Value::text(Status::Ok))?;
    if header.has(column::PROVENANCE) {
        fill_empty_cells(&mut table, column::SOURCE, &Value::text(Source::Published))?;
    }

    // Within one row, a missing cell explains the other problems, and an unreadable cell an implausible one.
    let errors = [records.first_misshapen(header.width())]
        .into_iter()
        .chain(cell_errors)
        .chain([plausible::first_implausible(&table, header.is_our_table())]);
    match errors.flatten().min_by_key(|(row, _)| *row) {
        Some((row, problem)) => {
            Err(AnalysisError::Input(format!("line {}: {problem}", records.line_of(row))))
        }
        None => Ok(table),
    }
}

fn fill_empty_cells(table: &mut Table, name: &str, default: &Value) -> Result<()> {
    let values = table.values(name).map(|cell| cell.or_else(|| Some(default.clone()))).collect_vec();
    table.set_column(name, &values)
}
