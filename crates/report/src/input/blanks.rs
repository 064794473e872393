//! Finds empty settings that may stand for the cell above, which is how a spreadsheet saves merged cells.

use std::collections::HashSet;

use csv::StringRecord;
use iommu_lab_types::Source;
use itertools::Itertools;

use crate::Dataset;

/// The first setting that has such cells, and their records. `records` are those of the dataset's rows.
pub(super) fn find<'a>(
    dataset: &Dataset,
    records: &'a [StringRecord],
    names: &'a [String],
    run_counter: Option<&String>,
) -> Option<(&'a str, Vec<&'a StringRecord>)> {
    let settings = names.iter().positions(|name| dataset.key.contains(name)).collect_vec();
    let run_counter = names.iter().position(|name| Some(name) == run_counter);
    let mut above = vec![""; settings.len()];
    let (mut runs, mut doubtful) = (HashSet::new(), Vec::new());
    // A paper leaves empty what it does not state.
    let own = records.iter().zip(&dataset.rows).filter(|(_, row)| row.source != Some(Source::Published));
    for (record, _) in own {
        let mut blanks = Vec::new();
        for (place, above) in settings.iter().zip(&mut above) {
            match record.get(*place).unwrap_or_default() {
                "" if above.is_empty() => {}
                "" => blanks.push((*place, record)),
                text => *above = text,
            }
        }
        // If the point above already has a run of this number, the row cannot belong to it.
        let run = run_counter.and_then(|place| record.get(place)).filter(|run| !run.is_empty());
        if run.is_none_or(|run| runs.insert((above.clone(), run))) {
            doubtful.extend(blanks);
        }
    }
    let (first, _) = *doubtful.first()?;
    let records = doubtful.into_iter().filter(|(place, _)| *place == first).map(|(_, record)| record);
    Some((&names[first], records.collect()))
}
