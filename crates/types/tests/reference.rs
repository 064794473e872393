//! Holds the tables of the reference pages to the catalogue. A failure prints the table as it should be.
#![cfg(test)]

use iommu_lab_types::catalogue::{Better, CONDITIONS, DETAILS, FACTORS, METRICS};

const FACTORS_PAGE: &str = include_str!("../../../docs/factors.md");
const COLUMNS_PAGE: &str = include_str!("../../../docs/columns.md");

/// Fails unless the page has a table of exactly these rows, between its header and a blank line.
fn assert_has_table(page: &str, rows: impl Iterator<Item = String>) {
    let rows: String = rows.collect();
    assert!(
        format!("{page}\n").contains(&format!("---|\n{rows}\n")),
        "the page should have this table:\n{rows}"
    );
}

#[test]
fn the_page_of_factors_has_a_table_for_each_group() {
    for group in FACTORS.chunk_by(|a, b| a.group == b.group) {
        let rows =
            group.iter().map(|factor| format!("| `{}` | {} | {} |\n", factor.name, factor.kind, factor.help));
        assert_has_table(FACTORS_PAGE, rows);
    }
}

#[test]
fn the_page_of_columns_has_a_table_for_each_group_of_metrics() {
    for group in METRICS.chunk_by(|a, b| a.group == b.group) {
        let rows = group.iter().map(|metric| {
            let better = match metric.better {
                Better::Higher => "higher",
                Better::Lower => "lower",
                Better::Neither => "neither",
            };
            format!("| `{}` | {} | {better} | {} |\n", metric.name, metric.unit, metric.help)
        });
        assert_has_table(COLUMNS_PAGE, rows);
    }
}

#[test]
fn the_page_of_columns_has_the_details_and_the_conditions() {
    let row = |name: &str, help: &str| format!("| `{name}` | {help} |\n");
    for group in DETAILS.chunk_by(|a, b| a.group == b.group) {
        assert_has_table(COLUMNS_PAGE, group.iter().map(|detail| row(detail.name, detail.help)));
    }
    assert_has_table(COLUMNS_PAGE, CONDITIONS.iter().map(|condition| row(condition.name, condition.help)));
}
