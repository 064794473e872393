//! A testbed that fails where a test tells it to, and notes every call.

use std::collections::{HashMap, VecDeque};

use anyhow::Result;
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, Settings, Source, column};

use super::{Testbed, TrialOutput};
use crate::config::{Experiment, Overrides, load_experiment};
use crate::plan::{Group, Plan, Trial};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Call {
    Prepare,
    Preflight,
    Boot,
    Trial,
    Reconnect,
    Restore,
}

#[derive(Default)]
pub struct FakeTestbed {
    pub calls: Vec<Call>,
    /// What every `reconnect` reports.
    pub has_rebooted_itself: bool,
    /// The outcomes of the next calls of each kind. Once they are used up, such a call succeeds.
    outcomes: HashMap<Call, VecDeque<Result<()>>>,
}

/// Returns an experiment with one point and `runs` trials. It takes a reboot if it has an `iommu` mode.
pub fn experiment(runs: u32, iommu: Option<&str>) -> Experiment {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fake.toml");
    let mode = iommu.map(|mode| format!("iommu = \"{mode}\"")).unwrap_or_default();
    std::fs::write(&path, format!("name = \"fake\"\nruns = {runs}\n[set]\nflows = 1\n{mode}\n")).unwrap();
    load_experiment(&path, &Overrides::default()).unwrap()
}

impl FakeTestbed {
    /// Makes the next calls of one kind end in these ways, after any that were given before.
    pub fn answering(mut self, call: Call, outcomes: impl IntoIterator<Item = Result<()>>) -> Self {
        self.outcomes.entry(call).or_default().extend(outcomes);
        self
    }

    /// Makes the next calls of one kind fail with these errors.
    pub fn failing<E: Into<anyhow::Error>>(self, call: Call, errors: impl IntoIterator<Item = E>) -> Self {
        self.answering(call, errors.into_iter().map(|error| Err(error.into())))
    }

    fn answer(&mut self, call: Call) -> Result<()> {
        self.calls.push(call);
        self.outcomes.get_mut(&call).and_then(VecDeque::pop_front).unwrap_or(Ok(()))
    }
}

#[async_trait(?Send)]
impl Testbed for FakeTestbed {
    async fn prepare(&mut self, _: &Plan) -> Result<()> {
        self.answer(Call::Prepare)
    }

    fn source(&self) -> Source {
        Source::Emulated
    }

    fn facts(&self) -> IndexMap<String, Facts> {
        IndexMap::new()
    }

    async fn preflight(&mut self, plan: &Plan, _: &Experiment) -> Result<Vec<Option<String>>> {
        self.answer(Call::Preflight)?;
        Ok(vec![None; plan.points.len()])
    }

    async fn boot(&mut self, _: &Group) -> Result<()> {
        self.answer(Call::Boot)
    }

    /// Every attempt leaves a warning with its number, and one that succeeds has that as its throughput.
    async fn trial(
        &mut self,
        _: &Trial,
        _: &Settings,
        _: &Experiment,
        output: &mut TrialOutput,
    ) -> Result<()> {
        let number = self.calls.iter().filter(|call| **call == Call::Trial).count() + 1;
        output.warnings.push(format!("attempt {number}"));
        self.answer(Call::Trial)?;
        output.metrics.insert(column::THROUGHPUT_GBPS.into(), number as f64);
        Ok(())
    }

    async fn reconnect(&mut self) -> Result<bool> {
        self.answer(Call::Reconnect)?;
        Ok(self.has_rebooted_itself)
    }

    async fn restore(&mut self) -> Result<()> {
        self.answer(Call::Restore)
    }
}
