//! What is known of a run as a whole. Its CSVs repeat that in columns named `run.*`, so that they give
//! the same answers as its folder.

use iommu_lab_model::SamplingUnit;
use iommu_lab_types::{Facts, Value};

use crate::dataset::{Cells, Row};

const FACTORS: &str = "run.factors";
const BOOTS: &str = "run.boots";
const PRECISION_PCT: &str = "run.precision_pct";
const SEARCH_PCT: &str = "run.search_delivered_pct";
const UNFINISHED: &str = "run.unfinished";
const VIRTUAL_MACHINE: &str = "run.virtual_machine";
const SWIOTLB: &str = "run.swiotlb";
pub(crate) const COLUMNS: [&str; 7] =
    [FACTORS, BOOTS, PRECISION_PCT, SEARCH_PCT, UNFINISHED, VIRTUAL_MACHINE, SWIOTLB];

/// What an experiment set out to reach.
#[derive(Debug, Clone, Default)]
pub struct Aims {
    pub precision_pct: Option<f64>,
    pub is_search: bool,
    pub is_unfinished: bool,
    /// What defines the wall, if not the default.
    pub delivered_pct: Option<f64>,
    /// The offered rates that an unfinished run may still try.
    pub pending_rates: Vec<f64>,
}

/// How a run was set up, as far as that bears on what its figures mean.
#[derive(Debug, Clone, Default)]
pub struct Setup {
    /// The experiment's `boots`.
    pub(crate) planned_boots: Option<u32>,
    /// The hypervisor's name, if the DUT is a virtual machine.
    pub(crate) hypervisor: Option<String>,
    /// Whether the DUT's DMA goes through swiotlb.
    pub(crate) has_bounce_buffers: bool,
}

impl Setup {
    pub fn new(planned_boots: u32, dut: Option<&Facts>) -> Self {
        Self {
            planned_boots: Some(planned_boots),
            hypervisor: dut.and_then(|facts| facts.get("virtual_machine")).cloned(),
            has_bounce_buffers: dut.is_some_and(|facts| facts.contains_key("swiotlb")),
        }
    }

    /// Where the plan is not known, the boots that the rows name are taken to be meant.
    pub(crate) fn sampling_unit(&self) -> SamplingUnit {
        self.planned_boots.map_or(SamplingUnit::Boot, SamplingUnit::for_planned_boots)
    }
}

/// The cells that every row of a run's CSVs ends in. `key` names the factors that the experiment sets.
pub(crate) fn cells(key: &[String], aims: &Aims, setup: &Setup) -> Cells {
    let cells = [
        (FACTORS, Some(Value::Text(key.join(" ")))),
        (BOOTS, setup.planned_boots.map(Value::from)),
        (PRECISION_PCT, aims.precision_pct.map(Value::Float)),
        (SEARCH_PCT, aims.delivered_pct.filter(|_| aims.is_search).map(Value::Float)),
        (UNFINISHED, aims.is_unfinished.then_some(Value::Bool(true))),
        (VIRTUAL_MACHINE, setup.hypervisor.as_ref().map(Value::text)),
        (SWIOTLB, setup.has_bounce_buffers.then_some(Value::Bool(true))),
    ];
    cells.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// Reads back what `cells` wrote, but for the factors.
pub(crate) fn read(rows: &[Row]) -> (Aims, Setup) {
    let first = |name: &str| rows.iter().find_map(|row| row.cells.get(name));
    let is_set = |name: &str| first(name) == Some(&Value::Bool(true));
    let search_pct = first(SEARCH_PCT).and_then(Value::as_f64);
    let aims = Aims {
        precision_pct: first(PRECISION_PCT).and_then(Value::as_f64),
        is_search: search_pct.is_some(),
        is_unfinished: is_set(UNFINISHED),
        delivered_pct: search_pct,
        pending_rates: Vec::new(),
    };
    let setup = Setup {
        planned_boots: first(BOOTS).and_then(Value::as_u32),
        hypervisor: first(VIRTUAL_MACHINE).map(Value::to_string),
        has_bounce_buffers: is_set(SWIOTLB),
    };
    (aims, setup)
}

/// The factors that a row's experiment sets, if it says.
pub(crate) fn factors(row: &Row) -> Option<&str> {
    row.text(FACTORS)
}
