//! Works out which columns tell a table's points apart.

use std::collections::HashMap;

use iommu_lab_types::{Role as Host, Status, Value, column};
use itertools::{Itertools, chain};

use super::fill_empty_cells;
use super::role::Role;
use crate::table::Table;
use crate::{Dataset, Result};

/// How some columns divide a table's `ok` rows.
#[derive(Clone, Copy)]
struct Division {
    groups: usize,
    /// The groups of one row.
    lone_rows: usize,
}

/// What a column turns out to be that looked like a setting.
enum PerRun {
    RowNumber,
    /// It changes with each run of a point, as a measurement does.
    Figure,
}

/// Sets the dataset's `key`, and takes out of its `settings` the columns that only look like settings.
pub(super) fn identify(dataset: &mut Dataset, run_counter: Option<&str>, is_our_table: bool) -> Result<()> {
    unify_spelling(&mut dataset.table, column::KERNEL)?;
    keep_empty_command_lines(&mut dataset.table)?;
    let is_one_run = is_our_table && is_one_run(&dataset.table)?;
    if is_one_run {
        dataset.key = requested_factors(dataset);
    } else {
        // Someone who joins several runs of one boot each has sampled boots on purpose.
        dataset.context.planned_boots = None;
        if has_unexplained_releases(&dataset.table)? {
            dataset.settings.push(column::KERNEL_RELEASE.into());
        }
        let is_known = |name: &&String| Role::of(name) == Role::Setting || *name == column::KERNEL_RELEASE;
        dataset.key = dataset.settings.iter().filter(is_known).cloned().collect();
    }
    if is_our_table {
        complete_failed_trials(dataset)?;
    }
    for (name, kind) in extend_key(dataset, run_counter, is_one_run)? {
        remove_setting(dataset, name, &kind);
    }
    if !is_one_run {
        dataset.key = dataset.settings.iter().filter(|name| dataset.key.contains(name)).cloned().collect();
    }
    Ok(())
}

/// Adds to the key each further setting that belongs there. Returns the columns that prove to be no settings.
fn extend_key(
    dataset: &mut Dataset,
    run_counter: Option<&str>,
    is_one_run: bool,
) -> Result<Vec<(String, PerRun)>> {
    let rows = dataset.ok_rows()?;
    let table = &dataset.table;
    let divide = |names: &[&str]| -> Result<Division> {
        let groups = table.groups(&rows, names)?;
        Ok(Division { groups: groups.len(), lone_rows: groups.iter().filter(|rows| rows.len() == 1).count() })
    };
    // A counter that never starts again tells any rows apart, and so shows nothing.
    let run_counter = match run_counter {
        Some(name) if is_one_run || divide(&[name])?.groups < rows.len() => Some(name),
        _ => None,
    };
    let mut undecided = Vec::new();
    for name in dataset.settings.iter().filter(|name| !dataset.key.contains(name)) {
        undecided.push((name, divide(&[name])?.groups));
    }
    // A setting has fewer values than a figure, so it gets the first chance to explain the rows.
    undecided.sort_by_key(|(_, values)| *values);

    let mut dividing = dataset.key.iter().map(String::as_str).collect_vec();
    let mut points = divide(&dividing)?;
    let mut added = Vec::new();
    let mut per_run = Vec::new();
    for (name, values) in undecided {
        let divide_also_by = |name| divide(&chain!(dividing.iter().copied(), [name]).collect_vec());
        let finer = if values > 1 { divide_also_by(name)? } else { points };
        let is_unknown = Role::of(name) == Role::Unknown;
        if finer.groups == points.groups {
            // Within one run, what is read back follows from the factors. Another kernel does not, and
            // nor does a column that someone has added.
            let follows_from_factors = is_one_run && (values == 1 || !(is_unknown || name == column::KERNEL));
            if !follows_from_factors {
                added.push(name.clone());
            }
            continue;
        }
        let are_runs_told_apart = match run_counter {
            Some(counter) if is_unknown => divide_also_by(counter)?.groups == rows.len(),
            _ => false,
        };
        // A setting that counts 1, 2, 3 would start again at the next point.
        if is_unknown && points.groups > 1 && points.lone_rows == 0 && numbers_the_rows(table, name) {
            per_run.push((name.clone(), PerRun::RowNumber));
        } else if are_runs_told_apart && 2 * values > rows.len() && finer.lone_rows > points.lone_rows {
            per_run.push((name.clone(), PerRun::Figure));
        } else {
            points = finer;
            dividing.push(name);
            added.push(name.clone());
        }
    }
    dataset.key.extend(added);
    Ok(per_run)
}

fn remove_setting(dataset: &mut Dataset, name: String, kind: &PerRun) {
    dataset.settings.retain(|setting| *setting != name);
    let cause = match kind {
        PerRun::RowNumber => "numbers the rows",
        PerRun::Figure => "differs between the runs of a point",
    };
    dataset.notices.push(format!("`{name}` {cause}, so it is not taken for a setting"));
    if matches!(kind, PerRun::Figure)
        && dataset.table.values(&name).flatten().all(|value| value.as_f64().is_some())
    {
        dataset.metrics.push(name);
    }
}

/// Whether a table of iommu-lab's own holds a single run, and not several that were joined.
fn is_one_run(table: &Table) -> Result<bool> {
    let mut trials = table.all_rows();
    for name in [column::POINT, column::REPEAT] {
        trials = table.filter(&trials, name, |cell| cell.is_some())?;
    }
    let are_trials_unique = table.groups(&trials, [column::POINT, column::REPEAT])?.len() == trials.len();
    Ok(are_trials_unique && table.groups(&table.all_rows(), [column::RUN_FACTORS])?.len() == 1)
}

/// Within one run the kernel's release is a note. Elsewhere it may be all that tells two kernels apart.
fn has_unexplained_releases(table: &Table) -> Result<bool> {
    let rows = table.filter(&table.all_rows(), column::KERNEL_RELEASE, |cell| cell.is_some())?;
    let kernels = table.groups(&rows, [column::KERNEL])?;
    let releases = table.groups(&rows, [column::KERNEL, column::KERNEL_RELEASE])?;
    Ok(releases.len() > kernels.len())
}

/// Returns the factors that the experiment set. The table's other settings were only read from the hosts.
fn requested_factors(Dataset { table, settings, .. }: &Dataset) -> Vec<String> {
    if let Some(stated) = table.column(column::RUN_FACTORS).text(0) {
        let column_of = |name: &str| settings.iter().find(|setting| setting.eq_ignore_ascii_case(name));
        return stated.split(' ').filter_map(column_of).unique().cloned().collect();
    }
    let mut mtus = table.values(column::GENERATOR_MTU).zip(table.values(column::MTU));
    let generator_mtu_follows = mtus.all(|(generator, dut)| generator.is_none() || generator == dut);
    // A table that does not name them still has them in every row, even where the trial never started.
    let is_requested = |name: &&String| {
        !(generator_mtu_follows && *name == column::GENERATOR_MTU)
            && table.values(name).all(|cell| cell.is_some())
    };
    settings.iter().filter(is_requested).cloned().collect()
}

/// A trial that failed early has not read its settings from the hosts, so it takes them from an `ok` run of its point.
fn complete_failed_trials(dataset: &mut Dataset) -> Result<()> {
    let table = &dataset.table;
    let settings = dataset.settings.iter().map(|name| table.column(name)).collect_vec();
    let agrees = |failed: usize, ok: usize| {
        settings.iter().all(|cells| cells.value(failed).is_none_or(|own| cells.value(ok) == Some(own)))
    };
    let with_point = table.filter(&table.all_rows(), column::POINT, |cell| cell.is_some())?;
    // Each is a failed row, and the row that it takes its settings from.
    let mut donors = Vec::new();
    for rows in table.groups(&with_point, [column::POINT])? {
        let (ok, failed): (Vec<_>, Vec<_>) =
            rows.into_iter().partition(|row| dataset.status(*row) == Status::Ok);
        donors.extend(
            failed.into_iter().filter_map(|row| Some((row, *ok.iter().find(|ok| agrees(row, **ok))?))),
        );
    }
    if donors.is_empty() {
        return Ok(());
    }
    for name in &dataset.settings {
        let mut values = dataset.table.values(name).collect_vec();
        for (failed, ok) in &donors {
            values[*failed] = values[*ok].clone();
        }
        dataset.table.set_column(name, &values)?;
    }
    Ok(())
}

/// Whether a column counts the rows, from 0 or from 1.
fn numbers_the_rows(table: &Table, name: &str) -> bool {
    let cells = table.column(name);
    [0, 1].into_iter().any(|first| (0..table.height()).all(|row| cells.count(row) == Some(first + row)))
}

/// A spreadsheet can turn `stock` into `Stock`. Each value takes the spelling that most rows have.
fn unify_spelling(table: &mut Table, name: &str) -> Result<()> {
    let cells = table.column(name);
    let spellings = (0..table.height()).filter_map(|row| cells.text(row)).counts();
    let rarest_first = spellings.into_iter().sorted_by_key(|(text, count)| (*count, *text));
    let usual: HashMap<_, _> = rarest_first.map(|(text, _)| (text.to_lowercase(), text.to_owned())).collect();
    table.replace_texts(|column| column == name, |_, text| usual[&text.to_lowercase()].clone())?;
    Ok(())
}

/// `cmdline = ""` is a value of a sweep like any other, but a CSV cannot tell it from an empty cell.
fn keep_empty_command_lines(table: &mut Table) -> Result<()> {
    for name in [Host::Dut, Host::Generator].map(|host| host.key(column::CMDLINE)) {
        if table.has(&name) {
            fill_empty_cells(table, &name, &Value::text(""))?;
        }
    }
    Ok(())
}
