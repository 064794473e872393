//! Two scripted hosts, for faults that no guest shows.

mod first_contact;
mod journals;
mod labels;
mod live;
mod reboots;
mod refusals;
mod way_back;

use std::path::Path;

use tokio::join;

use super::*;
use crate::base::error::RunError;
use crate::base::process;
use crate::config::{Overrides, load_experiment};
use crate::host::scripted::{Change, MENU, OnReboot, ScriptedHost};
use crate::host::{BootChoice, CounterChoice};

struct Lab {
    dut: ScriptedHost,
    generator: ScriptedHost,
    experiment: Experiment,
    plan: Plan,
    /// The configuration of both hosts, but for their roles.
    config: HostConfig,
}

impl Lab {
    fn new(factors: &[(&str, &str)]) -> Self {
        let set = factors.iter().map(|(key, values)| ((*key).to_owned(), (*values).to_owned())).collect();
        let mut experiment =
            load_experiment(Path::new("mtu_sweep"), &Overrides { set, unset: Vec::new() }).unwrap();
        experiment.factors.retain(|key, _| factors.iter().any(|(wanted, _)| key == wanted));
        let [dut, generator] = [1, 2].map(ScriptedHost::new);
        for host in [&dut, &generator] {
            host.teach(include_str!("../trial/await-ready.sh"), "ready");
        }
        let mut config = HostConfig::new(Role::Dut, "lab".parse().unwrap(), "ens1".into());
        config.counters = CounterChoice::None;
        Self { dut, generator, plan: Plan::new(&experiment), experiment, config }
    }

    async fn connect(&self) -> Hosts {
        let config = |role| HostConfig { role, ..self.config.clone() };
        Hosts {
            dut: self.dut.host_with(config(Role::Dut)).await,
            generator: Some(self.generator.host_with(config(Role::Generator)).await),
            kernels: IndexMap::new(),
            trace: None,
            state: None,
        }
    }

    /// Does what `iommu-lab restore` does for the DUT.
    async fn restore_dut(&self) -> Result<bool> {
        restore::undo_earlier_run(&mut self.connect().await.dut, false).await
    }

    async fn prepared(&self) -> Hosts {
        let mut hosts = self.connect().await;
        hosts.prepare(&self.plan).await.unwrap();
        hosts
    }

    async fn assert_refused(&self, cause: &str) {
        let mut hosts = self.connect().await;
        let refusal = hosts.prepare(&self.plan).await.unwrap_err().to_string();
        hosts.restore().await.unwrap();
        assert!(refusal.contains(cause), "{refusal}");
        assert_eq!([self.dut.changes(), self.generator.changes()].concat(), []);
        assert_eq!(self.dut.state().journal, "");
    }

    /// Returns the unsupported reason of each point, which is empty for one that is supported.
    async fn unsupported_reasons(&self) -> Vec<String> {
        let reasons = self.prepared().await.preflight(&self.plan, &self.experiment).await.unwrap();
        assert!(!self.dut.changes().contains(&Change::Reboot));
        reasons.into_iter().map(Option::unwrap_or_default).collect()
    }

    async fn boot_failure(&self) -> anyhow::Error {
        self.prepared().await.boot(&self.plan.groups[0]).await.unwrap_err()
    }
}
