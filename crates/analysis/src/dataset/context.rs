//! What is known of a run as a whole. Its CSVs repeat that in columns named `run.*`, so that they give
//! the same answers as its folder.

use iommu_lab_model::SamplingUnit;
use iommu_lab_model::wall::DELIVERED_PCT;
use iommu_lab_types::{Settings, Value, column};

use super::Question;
use crate::table::Table;

#[derive(Debug, Clone, Default)]
pub struct RunContext {
    pub question: Question,
    /// The experiment's `boots`.
    pub planned_boots: Option<u32>,
    /// The experiment's `precision`.
    pub precision_pct: Option<f64>,
    /// Whether the run searched for the wall, and so chose its own offered rates.
    pub is_search: bool,
    /// The share of an offered rate that counts as delivered, if not the default.
    pub stated_delivered_pct: Option<f64>,
    pub is_unfinished: bool,
    /// The offered rates that an unfinished run may still try.
    pub pending_rates: Vec<f64>,
    /// The hypervisor's name, if the DUT is a virtual machine.
    pub hypervisor: Option<String>,
    /// Whether the DUT's DMA goes through swiotlb.
    pub has_bounce_buffers: bool,
    /// The metrics that a gate is about to judge, which need their runs and intervals for that.
    pub gated_metrics: Vec<String>,
}

impl RunContext {
    /// Returns the share of an offered rate that must arrive for the rate to count as delivered.
    pub fn delivered_pct(&self) -> f64 {
        self.stated_delivered_pct.unwrap_or(DELIVERED_PCT)
    }

    /// Where the plan is not known, the boots that the rows name are taken to be deliberate samples.
    pub(crate) fn sampling_unit(&self) -> SamplingUnit {
        self.planned_boots.map_or(SamplingUnit::Boot, SamplingUnit::for_planned_boots)
    }

    /// Returns the cells that end every row of a run's CSVs. `key` names the factors that the experiment sets.
    pub(crate) fn cells(&self, key: &[String]) -> Settings {
        let search_pct = if self.is_search { self.stated_delivered_pct } else { None };
        let if_true = |is_true: bool| is_true.then_some(Value::Bool(true));
        let cells = [
            (column::RUN_FACTORS, Some(Value::Text(key.join(" ")))),
            (column::RUN_METRIC, self.question.metric.as_ref().map(Value::text)),
            (
                column::RUN_BASELINE,
                self.question.baseline.as_ref().map(|(key, value)| Value::Text(format!("{key}={value}"))),
            ),
            (column::RUN_BOOTS, self.planned_boots.map(Value::from)),
            (column::RUN_PRECISION_PCT, self.precision_pct.map(Value::Float)),
            (column::RUN_SEARCH_DELIVERED_PCT, search_pct.map(Value::Float)),
            (column::RUN_UNFINISHED, if_true(self.is_unfinished)),
            (column::RUN_VIRTUAL_MACHINE, self.hypervisor.as_ref().map(Value::text)),
            (column::RUN_SWIOTLB, if_true(self.has_bounce_buffers)),
        ];
        cells.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    /// Reads back what [`Self::cells`] wrote, except for the factors.
    pub(crate) fn read(table: &Table) -> Self {
        let first = |name: &str| table.values(name).flatten().next();
        let number = |name: &str| first(name)?.as_f64();
        let is_true = |name: &str| first(name) == Some(Value::Bool(true));
        let search_pct = number(column::RUN_SEARCH_DELIVERED_PCT);
        let text = |name: &str| table.distinct_texts(name).next();
        let baseline = text(column::RUN_BASELINE).and_then(|cell| cell.split_once('='));
        Self {
            question: Question {
                metric: text(column::RUN_METRIC).map(String::from),
                baseline: baseline.map(|(key, value)| (key.to_owned(), value.to_owned())),
            },
            planned_boots: first(column::RUN_BOOTS).and_then(|boots| boots.as_u32()),
            precision_pct: number(column::RUN_PRECISION_PCT),
            is_search: search_pct.is_some(),
            stated_delivered_pct: number(column::WALL_DELIVERED_PCT).or(search_pct),
            is_unfinished: is_true(column::RUN_UNFINISHED),
            pending_rates: Vec::new(),
            hypervisor: first(column::RUN_VIRTUAL_MACHINE).map(|name| name.to_string()),
            has_bounce_buffers: is_true(column::RUN_SWIOTLB),
            gated_metrics: Vec::new(),
        }
    }
}
