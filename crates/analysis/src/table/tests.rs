//! Checks each operation against a plain loop over the same cells.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use iommu_lab_types::Value;
use itertools::Itertools;

use super::{Join, NewColumn, Table};

type Row = [Option<Value>; 2];

const NAMES: [&str; 2] = ["a", "group"];

/// Few values of every type, so that rows repeat and columns are sometimes of one type and sometimes mixed.
fn rows() -> impl Strategy<Value = Vec<Row>> {
    let values = vec![
        None,
        Some(Value::Bool(true)),
        Some(Value::Bool(false)),
        Some(Value::Int(5)),
        Some(Value::Int(i64::MAX)),
        Some(Value::Float(0.5)),
        Some(Value::text("")),
        Some(Value::text("\"adaptive")),
    ];
    let choices = || prop::sample::subsequence(values.clone(), 1..4);
    (choices(), choices()).prop_flat_map(|(first, second)| {
        prop::collection::vec([prop::sample::select(first), prop::sample::select(second)], 0..12)
    })
}

fn table_of(rows: &[Row]) -> Table {
    let column =
        |index: usize| NewColumn::new(NAMES[index], &rows.iter().map(|row| row[index].clone()).collect_vec());
    Table::new(rows.len(), [column(0), column(1)]).unwrap()
}

fn rows_equal_to(wanted: &Row, rows: &[Row]) -> Vec<usize> {
    rows.iter().positions(|row| row == wanted).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cells_read_back_and_equal_rows_form_a_group(rows in rows()) {
        let table = table_of(&rows);
        let read_back = table.values(NAMES[0]).zip(table.values(NAMES[1])).map(Row::from).collect_vec();
        prop_assert_eq!(&read_back, &rows);
        let expected = rows.iter().map(|row| rows_equal_to(row, &rows)).unique().collect_vec();
        prop_assert_eq!(table.groups(&table.all_rows(), NAMES).unwrap(), expected);
    }

    #[test]
    fn a_group_keeps_only_the_value_that_its_filled_cells_agree_on(rows in rows()) {
        let table = table_of(&rows);
        let groups = table.groups(&table.all_rows(), [NAMES[0]]).unwrap();
        let agreed = |group: &Vec<usize>| group.iter().filter_map(|row| rows[*row][1].clone()).all_equal_value().ok();
        let found = table.agreed(&groups, NAMES).unwrap().values(NAMES[1]).collect_vec();
        prop_assert_eq!(found, groups.iter().map(agreed).collect_vec());
    }

    #[test]
    fn a_join_finds_every_equal_row_whatever_the_columns_types(left in rows(), extra in rows()) {
        let right = [&extra[..], &left[left.len() / 2..]].concat();
        let [left_table, right_table] = [&left, &right].map(|rows| table_of(rows));
        let join = Join::of((&left_table, &left_table.all_rows()), (&right_table, &right_table.all_rows()), &NAMES).unwrap();
        for (nth, row) in left.iter().enumerate() {
            let partners = rows_equal_to(row, &right);
            prop_assert_eq!(join.partners(nth), &partners);
            prop_assert_eq!(join.is_ambiguous(nth), partners.len() > 1 && rows_equal_to(row, &left).len() > 1);
        }
    }
}

#[test]
fn statistics_pass_over_empty_cells() {
    let figures = [Some(4), None, Some(1), None, Some(2), Some(9)].map(|figure| figure.map(Value::Int));
    let table = Table::new(6, [NewColumn::new("x", &figures)]).unwrap();
    let found = table.statistics(&[vec![0, 1, 2], vec![3], vec![0, 4, 5]], &["x".into()]).unwrap();
    let numbers = |table: &Table| [0, 1, 2].map(|row| table.column("x").number(row));
    assert_eq!(numbers(&found.medians), [Some(2.5), None, Some(4.0)]);
    assert_eq!(numbers(&found.minima), [Some(1.0), None, Some(2.0)]);
    assert_eq!(numbers(&found.maxima), [Some(4.0), None, Some(9.0)]);
}
