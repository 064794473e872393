//! The table of conditions: settings that a paper or a user's CSV may state, and that no experiment can set.

use super::CellKind;

#[derive(Debug, Clone, Copy)]
pub struct Condition {
    pub name: &'static str,
    pub group: ConditionGroup,
    pub help: &'static str,
    /// How its cells are read, or `None` if the name is so common that only the rows can show whether it is a setting.
    pub cell: Option<CellKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ConditionGroup {
    /// It describes the machine.
    Machine,
    /// It says what is asked of the machine.
    Load,
}

impl Condition {
    const fn new(help: &'static str) -> Self {
        Self { name: "", group: ConditionGroup::Machine, help, cell: None }
    }

    const fn declared_as(self, name: &'static str, group: ConditionGroup) -> Self {
        Self { name, group, ..self }
    }

    const fn cell(self, cell: CellKind) -> Self {
        Self { cell: Some(cell), ..self }
    }
}

table! {
    CONDITIONS: Condition;

    ConditionGroup::Machine => {
        CPU = "cpu": Condition::new("The CPU, by which a fit tells machines apart").cell(CellKind::Inferred);
        NIC = "nic": Condition::new("The NIC, likewise").cell(CellKind::Inferred);
        TESTBED = "testbed":
            Condition::new("The testbed. A run's `trials.csv` has the DUT's host name or the simulated machine here, as a note on each trial");
        PAGE_BYTES = "page_bytes":
            Condition::new("The bytes that M is counted per, if not 4096").cell(CellKind::Whole { min: 64, max: u32::MAX });
    }

    ConditionGroup::Load => {
        SIZE_BYTES = "size_bytes":
            Condition::new("The size of a request, whatever the workload").cell(CellKind::Whole { min: 1, max: u32::MAX });
        OFFERED_REQUESTS_PER_S = "offered_requests_per_s":
            Condition::new("The rate of requests that the client was held to").cell(CellKind::Number);
        TIME_S = "time_s": Condition::new("The seconds since the load began");
        EXPERIMENT = "experiment": Condition::new("The experiment that the row belongs to");
    }
}
