//! Finds the rows in which a spreadsheet sums up other rows. As further runs they would shift a median
//! and narrow an interval.

use iommu_lab_types::catalogue::{self, CellKind};
use itertools::Itertools;

use super::cell;
use super::header::Header;
use super::records::Records;
use super::role::{self, Role};

/// What a spreadsheet's user writes beside such figures.
const TOTALS: [&str; 8] = ["total", "totals", "subtotal", "sum", "average", "avg", "mean", "median"];
/// These also label such rows, but are as likely to be the value of a setting.
const OTHER_STATISTICS: [&str; 11] =
    ["min", "max", "minimum", "maximum", "std", "stdev", "stddev", "sd", "variance", "count", "geomean"];

/// Says for each record whether it sums up others.
pub(super) fn find(records: &Records<'_>, header: &Header) -> Vec<bool> {
    let is_number = |text: &str| text.replace(',', ".").parse::<f64>().is_ok();
    let run_counter = header.names.iter().position(|name| role::is_run_counter(name));
    let run_counter = run_counter.filter(|index| records.column(*index).any(is_number));
    let lacks_run_number = match run_counter {
        Some(index) => records.column(index).map(cell::is_empty).collect(),
        None => vec![false; records.len()],
    };
    let is_our_table = header.is_our_table();

    let mut is_total = vec![false; records.len()];
    for (index, name) in header.names.iter().enumerate() {
        // A label that every row has sets none of them apart.
        if records.column(index).all_equal() {
            continue;
        }
        let allows_no_label = allows_no_label(name);
        let is_users_note = Role::of(name) == Role::Note && !is_our_table;
        for (row, text) in
            records.column(index).enumerate().filter(|(_, text)| text.contains(char::is_alphabetic))
        {
            // Among numbered runs, a label in any language is no run's number.
            let replaces_run_number = run_counter == Some(index)
                && !cell::is_empty(text)
                && !text.contains(|c: char| c.is_ascii_digit());
            is_total[row] |= replaces_run_number
                || ((allows_no_label || lacks_run_number[row]) && names_a_statistic(text))
                || (is_users_note && run_counter.is_none() && is_total_label(text));
        }
    }
    // Under the table, such a label may stand in the first column whatever that holds.
    for (record, is_total) in records.iter().zip(&mut is_total).rev() {
        *is_total |= record.get(0).is_some_and(is_total_label);
        if !*is_total {
            break;
        }
    }
    is_total
}

/// Whether a column holds only numbers or a closed set of names, so that `Average` cannot be one of its values.
fn allows_no_label(name: &str) -> bool {
    matches!(Role::of(name), Role::RunCounter | Role::Metric)
        || matches!(
            catalogue::setting_cell(name),
            Some(CellKind::Whole { .. } | CellKind::Number | CellKind::OneOf(_))
        )
}

fn is_total_label(text: &str) -> bool {
    TOTALS.iter().any(|label| text.trim_end_matches(':').eq_ignore_ascii_case(label))
}

/// A spreadsheet's own subtotals read `1500 Average` or `Grand Total`.
fn names_a_statistic(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphabetic());
    words.any(|word| TOTALS.iter().chain(&OTHER_STATISTICS).any(|label| word.eq_ignore_ascii_case(label)))
}
