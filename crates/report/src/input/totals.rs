//! Finds the rows in which a spreadsheet sums up other rows. As further runs they would shift a median
//! and narrow an interval.

use csv::StringRecord;
use iommu_lab_types::column;
use itertools::Itertools;

use super::cell;
use super::role::{self, Role};

/// What a spreadsheet's user writes beside such figures.
const TOTALS: [&str; 8] = ["total", "totals", "subtotal", "sum", "average", "avg", "mean", "median"];
/// These also label such rows, but are as likely to be the value of a setting.
const OTHER_STATISTICS: [&str; 11] =
    ["min", "max", "minimum", "maximum", "std", "stdev", "stddev", "sd", "variance", "count", "geomean"];

/// Says for each record whether it sums up others.
pub(super) fn find(records: &[StringRecord], names: &[String]) -> Vec<bool> {
    let cells = |place: usize| records.iter().map(move |record| record.get(place).unwrap_or_default());
    let is_number = |text: &str| text.replace(',', ".").parse::<f64>().is_ok();
    let run_counter = names.iter().position(|name| role::counts_runs(name));
    let run_counter = run_counter.filter(|place| cells(*place).any(is_number));
    let is_ours = role::is_our_table(names);

    let mut is_total = vec![false; records.len()];
    // A label that every row has sets none of them apart.
    for (place, name) in names.iter().enumerate().filter(|(place, _)| !cells(*place).all_equal()) {
        let role = Role::of(name);
        let takes_no_such_word = matches!(role, Role::RunCounter | Role::Metric)
            || role::whole_range(name).is_some()
            || role::is_chosen_number(name)
            || [column::IOMMU, column::DIRECTION].contains(&role::plain(name));
        let is_note = role == Role::Note && !is_ours;
        for (record, is_total) in records.iter().zip(&mut is_total) {
            let Some(text) = record.get(place).filter(|text| text.contains(char::is_alphabetic)) else {
                continue;
            };
            let lacks_a_run = run_counter.is_some_and(|at| record.get(at).is_none_or(cell::is_empty));
            // Among numbered runs, a label in any language is no run's number.
            let is_no_run = run_counter == Some(place)
                && !cell::is_empty(text)
                && !text.contains(|c: char| c.is_ascii_digit());
            *is_total |= is_no_run
                || ((takes_no_such_word || lacks_a_run) && names_a_statistic(text))
                || (is_note && run_counter.is_none() && is_label(text));
        }
    }
    // Under the table, such a label may stand in the first column whatever that holds.
    for (record, is_total) in records.iter().zip(&mut is_total).rev() {
        *is_total |= record.get(0).is_some_and(is_label);
        if !*is_total {
            break;
        }
    }
    is_total
}

fn is_label(text: &str) -> bool {
    TOTALS.iter().any(|label| text.trim_end_matches(':').eq_ignore_ascii_case(label))
}

/// A spreadsheet's own subtotals read `1500 Average` or `Grand Total`.
fn names_a_statistic(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphabetic());
    words.any(|word| TOTALS.iter().chain(&OTHER_STATISTICS).any(|label| word.eq_ignore_ascii_case(label)))
}
