//! Which columns tell a table's points apart.

use std::collections::HashMap;

use iommu_lab_types::{Status, Value, column};
use itertools::Itertools;

use super::role::Role;
use crate::dataset::Row;
use crate::{Dataset, context};

/// Sets the dataset's `key`, and takes out of its `settings` the columns that only look like settings.
pub(super) fn identify(dataset: &mut Dataset, run_counter: Option<&str>, is_ours: bool) {
    unify_spelling(&mut dataset.rows, column::KERNEL);
    keep_empty_command_lines(&mut dataset.rows);
    let is_one_run = is_ours && is_one_run(&dataset.rows);
    if !is_one_run {
        // Someone who joins several runs of one boot each has sampled boots on purpose.
        dataset.setup.planned_boots = None;
    }
    if !is_one_run && has_unexplained_releases(&dataset.rows) {
        dataset.settings.push(column::KERNEL_RELEASE.into());
    }
    let is_known = |name: &&String| Role::of(name) == Role::Setting || *name == column::KERNEL_RELEASE;
    let mut key = if is_one_run {
        requested_factors(dataset)
    } else {
        dataset.settings.iter().filter(is_known).cloned().collect()
    };
    if is_ours {
        complete_failed_trials(dataset);
    }

    let good = dataset.rows.iter().filter(|row| row.status == Status::Ok).collect_vec();
    let values_of = |name: &str| Groups::whole(&good).split_by(name).count();
    // A counter that never starts again tells any rows apart, and so shows nothing.
    let run_counter = run_counter.filter(|name| is_one_run || values_of(name) < good.len());
    let mut points = key.iter().fold(Groups::whole(&good), |groups, name| groups.split_by(name));
    // A setting has fewer values than a figure, so it gets the first chance to explain the rows.
    let undecided = dataset.settings.iter().filter(|name| !key.contains(name));
    let undecided =
        undecided.map(|name| (name.clone(), values_of(name))).sorted_by_key(|(_, values)| *values);
    let mut per_run = Vec::new();
    for (name, values) in undecided {
        let (finer, is_unknown) = (points.split_by(&name), Role::of(&name) == Role::Unknown);
        if finer.count() == points.count() {
            // Within one run, what is read back follows from the factors. Another kernel does not, and
            // nor does a column that someone has added.
            let follows = is_one_run && (values == 1 || !(is_unknown || name == column::KERNEL));
            key.extend((!follows).then_some(name));
            continue;
        }
        // A setting that counts 1, 2, 3 would start again at the next point.
        let is_row_number =
            points.count() > 1 && points.lone_rows() == 0 && numbers_the_rows(&dataset.rows, &name);
        let are_runs_told_apart = run_counter.is_some_and(|name| points.split_by(name).count() == good.len());
        let is_figure =
            are_runs_told_apart && 2 * values > good.len() && finer.lone_rows() > points.lone_rows();
        if is_unknown && (is_row_number || is_figure) {
            per_run.push((name, is_row_number));
        } else {
            points = finer;
            key.push(name);
        }
    }

    for (name, is_row_number) in per_run {
        dataset.settings.retain(|setting| *setting != name);
        if is_row_number {
            dataset.notices.push(format!("`{name}` numbers the rows, so it is not taken for a setting"));
            continue;
        }
        dataset
            .notices
            .push(format!("`{name}` differs between the runs of a point, so it is not taken for a setting"));
        if dataset.rows.iter().filter_map(|row| row.cells.get(&name)).all(|value| value.as_f64().is_some()) {
            dataset.metrics.push(name);
        }
    }
    if !is_one_run {
        key = dataset.settings.iter().filter(|name| key.contains(name)).cloned().collect();
    }
    dataset.key = key;
}

/// Rows, each with the number of its group.
struct Groups<'a> {
    rows: &'a [&'a Row],
    numbers: Vec<usize>,
}

impl<'a> Groups<'a> {
    fn whole(rows: &'a [&'a Row]) -> Self {
        Self { rows, numbers: vec![0; rows.len()] }
    }

    fn split_by(&self, name: &str) -> Self {
        let mut known = HashMap::new();
        let number = |(row, group): (&&Row, &usize)| {
            let next = known.len();
            *known.entry((*group, row.cells.get(name).map(Value::to_string))).or_insert(next)
        };
        Self { rows: self.rows, numbers: self.rows.iter().zip(&self.numbers).map(number).collect() }
    }

    fn count(&self) -> usize {
        self.numbers.iter().max().map_or(0, |last| last + 1)
    }

    fn lone_rows(&self) -> usize {
        self.numbers.iter().counts().into_values().filter(|rows| *rows == 1).count()
    }
}

/// Whether a table of iommu-lab's own holds a single run, and not several that were joined.
fn is_one_run(rows: &[Row]) -> bool {
    let mut trials = rows.iter().filter_map(|row| row.text(column::POINT).zip(row.text(column::REPEAT)));
    trials.all_unique() && rows.iter().map(context::factors).all_equal()
}

/// Within one run the kernel's release is a note. Elsewhere it may be all that tells two kernels apart.
fn has_unexplained_releases(rows: &[Row]) -> bool {
    let stated = rows.iter().filter(|row| row.cells.contains_key(column::KERNEL_RELEASE)).collect_vec();
    let kernels = Groups::whole(&stated).split_by(column::KERNEL);
    kernels.split_by(column::KERNEL_RELEASE).count() > kernels.count()
}

/// The factors that the experiment set. The table's other settings were only read from the hosts.
fn requested_factors(Dataset { rows, settings, .. }: &Dataset) -> Vec<String> {
    if let Some(stated) = rows.first().and_then(context::factors) {
        let column_of = |name: &str| settings.iter().find(|setting| setting.eq_ignore_ascii_case(name));
        return stated.split(' ').filter_map(column_of).unique().cloned().collect();
    }
    // A table that does not name them still has them in every row, even where the trial never started.
    let is_requested = |name: &&String| {
        let follows_the_mtu = *name == column::GENERATOR_MTU
            && rows
                .iter()
                .all(|row| row.cells.get(*name).is_none_or(|mtu| row.cells.get(column::MTU) == Some(mtu)));
        !follows_the_mtu && rows.iter().all(|row| row.cells.contains_key(*name))
    };
    settings.iter().filter(is_requested).cloned().collect()
}

/// A trial that failed early has not read its settings from the hosts, so it takes them from its point.
fn complete_failed_trials(Dataset { rows, settings, .. }: &mut Dataset) {
    let point_of = |row: &Row| row.text(column::POINT).map(String::from);
    let good = rows.iter().positions(|row| row.status == Status::Ok);
    let good = good.filter_map(|place| Some((point_of(&rows[place])?, place))).into_group_map();
    for place in 0..rows.len() {
        let row = &rows[place];
        let Some(mates) = point_of(row).filter(|_| row.status != Status::Ok).and_then(|it| good.get(&it))
        else {
            continue;
        };
        let agrees = |mate: &&Row| {
            settings
                .iter()
                .all(|name| row.cells.get(name).is_none_or(|own| mate.cells.get(name) == Some(own)))
        };
        let Some(mate) = mates.iter().map(|mate| &rows[*mate]).find(agrees) else { continue };
        let cells = settings.iter().filter_map(|name| Some((name.clone(), mate.cells.get(name)?.clone())));
        let cells = cells.collect_vec();
        rows[place].cells.extend(cells);
    }
}

fn numbers_the_rows(rows: &[Row], name: &str) -> bool {
    // Numbers with leading zeros are kept as text.
    let number_of = |row: &Row| row.cells.get(name)?.to_string().parse::<u32>().ok();
    let counts_from = |first: u32| (first..).zip(rows).all(|(number, row)| number_of(row) == Some(number));
    counts_from(0) || counts_from(1)
}

/// A spreadsheet can turn `stock` into `Stock`. Each name takes the spelling that most rows have.
fn unify_spelling(rows: &mut [Row], name: &str) {
    let spellings = rows.iter().filter_map(|row| row.text(name)).counts();
    let rarest_first = spellings.into_iter().sorted_by_key(|(text, count)| (*count, *text));
    let usual: HashMap<_, _> = rarest_first.map(|(text, _)| (text.to_lowercase(), text.to_owned())).collect();
    for value in rows.iter_mut().filter_map(|row| row.cells.get_mut(name)) {
        if let Some(text) = usual.get(&value.to_string().to_lowercase()) {
            *value = Value::text(text);
        }
    }
}

/// `cmdline = ""` is a value of a sweep like any other, but a CSV cannot tell it from an empty cell.
fn keep_empty_command_lines(rows: &mut [Row]) {
    for name in ["cmdline", "generator.cmdline"] {
        if rows.iter().any(|row| row.cells.contains_key(name)) {
            rows.iter_mut().for_each(|row| _ = row.cells.entry(name.into()).or_insert(Value::text("")));
        }
    }
}
