//! The trials of a run or of a CSV, with a row for each.

mod builder;
mod context;
mod question;
mod traces;

use std::sync::Arc;

use indexmap::IndexMap;
use iommu_lab_types::{Facts, Source, Status, Value, column};
use itertools::{Itertools, chain};

use crate::input::is_run_counter;
use crate::table::Table;
use crate::{DataColumn, DataTable, Result};
pub use builder::DatasetBuilder;
pub use context::RunContext;
pub use question::Question;
pub use traces::Traces;

const MAX_REFERENCES: usize = 20;
/// The facts that say most about a machine, each with the words before and after it.
const MACHINE_FACTS: [(&str, &str, &str); 9] = [
    ("machine", "sim:", ""),
    ("cpu.cores", "", " CPUs"),
    ("nic.link_gbps", "", " Gbps"),
    ("nic.driver", "driver ", ""),
    ("hostname", "", ""),
    ("cpu", "", ""),
    ("disk_model", "disk ", ""),
    ("driver", "driver ", ""),
    ("kernel", "Linux ", ""),
];
/// The setting that tells rows apart when nothing else does.
const ROW_NUMBER: &str = "row";

#[derive(Debug, Clone, Default)]
pub struct Dataset {
    /// Every row has a `status`.
    pub(crate) table: Table,
    /// The columns that say what was set.
    pub(crate) settings: Vec<String>,
    /// The settings that tell one point from another. The others were only read from the hosts.
    pub(crate) key: Vec<String>,
    pub(crate) metrics: Vec<String>,
    /// The columns that say how a row was obtained.
    pub(crate) details: Vec<String>,
    /// One for each row of a run. A CSV has none.
    pub(crate) traces: Vec<Option<Arc<Traces>>>,
    pub context: RunContext,
    /// The columns that `--column` was to rename, and that the file does not have.
    pub unused_renames: Vec<String>,
    /// What was left out of a CSV, or assumed of it. `warnings` has these too.
    pub notices: Vec<String>,
    pub warnings: Vec<String>,
}

/// Where a dataset comes from, for the top of its report.
#[derive(Debug, Clone, Default)]
pub struct Origin {
    pub title: String,
    pub description: String,
    /// How the run departs from its experiment's file.
    pub deviations: Vec<String>,
    /// Facts under headings such as `DUT`.
    pub facts: IndexMap<String, Facts>,
    /// The command that repeats the run. It is empty for a CSV.
    pub command: String,
    /// The `--where` that the points were chosen by. It is empty if all are shown.
    pub narrowed_to: String,
}

impl Origin {
    /// Returns the DUT's host name or the simulated machine. It is empty for a CSV.
    pub(crate) fn testbed(&self) -> String {
        let name =
            self.facts.values().next().and_then(|facts| facts.get("hostname").or(facts.get("machine")));
        name.cloned().unwrap_or_default()
    }

    /// Names the DUT or the simulated machine in one line. It is empty for a CSV.
    pub fn machine(&self) -> String {
        let Some(facts) = self.facts.values().next() else { return String::new() };
        // Where the points name their kernels, the one that the host was found with may not have been measured.
        let boots_others = facts.keys().any(|name| name.starts_with("kernel_image."));
        let parts = MACHINE_FACTS
            .iter()
            .filter(|(name, ..)| !(boots_others && *name == column::KERNEL))
            .filter_map(|(name, before, after)| Some(format!("{before}{}{after}", facts.get(*name)?)));
        let machine = { parts }.join(", ");
        match self.facts.values().filter_map(|facts| facts.get(column::TESTBED)).unique().count() {
            0 | 1 => machine,
            count => format!("{count} testbeds; the first is {machine}"),
        }
    }
}

impl Dataset {
    pub(crate) fn status(&self, row: usize) -> Status {
        self.table
            .column(column::STATUS)
            .text(row)
            .and_then(|name| name.parse().ok())
            .unwrap_or(Status::Failed)
    }

    pub(crate) fn source(&self, row: usize) -> Option<Source> {
        self.table.column(column::SOURCE).text(row)?.parse().ok()
    }

    /// Returns the rows whose status is `ok`.
    pub(crate) fn ok_rows(&self) -> Result<Vec<usize>> {
        let ok = Value::text(Status::Ok);
        self.table.filter(&self.table.all_rows(), column::STATUS, |status| status == Some(&ok))
    }

    /// Returns a copy in which each row is a point of its own, unless some column says that rows are runs.
    pub fn with_rows_apart(&self) -> Result<Option<Self>> {
        if self.table.names().any(|name| name == column::BOOT_ID || is_run_counter(name)) {
            return Ok(None);
        }
        let numbers = (1..).take(self.table.height()).map(|number| Some(Value::Int(number))).collect_vec();
        let mut apart = self.clone();
        apart.table.set_column(ROW_NUMBER, &numbers)?;
        apart.key.push(ROW_NUMBER.into());
        apart.settings.push(ROW_NUMBER.into());
        Ok(Some(apart))
    }

    /// Says whose figures these are, from the `reference` column. It is empty if there is none.
    pub fn credit(&self) -> String {
        let references = self.table.distinct_texts(column::REFERENCE).take(MAX_REFERENCES).join("; ");
        if references.is_empty() { references } else { format!("Taken from: {references}.") }
    }

    /// Returns when the first trial began, if the rows say.
    pub fn started_at(&self) -> Option<&str> {
        self.table.distinct_texts(column::STARTED_AT).min()
    }

    /// Returns the value of each `label.KEY` column, by its key.
    pub fn labels(&self) -> Facts {
        let label = |name: &str| {
            let values = self.table.values(name).flatten().map(|value| value.to_string());
            Some((name.strip_prefix(column::LABEL_PREFIX)?.to_owned(), values.unique().join(", ")))
        };
        self.table.names().filter(|name| name.starts_with(column::LABEL_PREFIX)).filter_map(label).collect()
    }

    /// Keeps only these rows.
    pub(crate) fn keep_rows(&mut self, rows: &[usize]) -> Result<()> {
        self.table = self.table.take(rows)?;
        self.traces = rows.iter().filter_map(|row| self.traces.get(*row).cloned()).collect();
        Ok(())
    }

    /// Returns the table of `trials.csv`.
    pub fn data(&self) -> DataTable<'_> {
        let outcome = [column::SOURCE, column::STATUS, column::REASON].map(String::from);
        let own = chain!(&self.settings, &outcome, &self.metrics, &self.details).map(|name| {
            let cells = self.table.column(name);
            DataColumn::new(name, move |row| cells.value(row))
        });
        let of_the_run =
            self.context.cells(&self.key).into_iter().map(|(name, value)| DataColumn::constant(&name, value));
        DataTable { height: self.table.height(), columns: own.chain(of_the_run).collect() }
    }
}
