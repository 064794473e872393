//! Two scripted hosts, for faults that no guest shows.

mod journals;
mod labels;
mod reboots;
mod refusals;
mod way_back;

use std::path::Path;

use super::*;
use crate::base::error::RunError;
use crate::base::process;
use crate::config::{BootChoice, Overrides, load_experiment};
use crate::shell::scripted::{MENU, OnReboot, Scripted};

struct Lab {
    dut: Scripted,
    generator: Scripted,
    experiment: Experiment,
    plan: Plan,
    /// For both hosts.
    config: HostConfig,
}

impl Lab {
    fn new(factors: &[(&str, &str)]) -> Self {
        let set = factors.iter().map(|(key, values)| ((*key).to_owned(), (*values).to_owned())).collect();
        let mut experiment =
            load_experiment(Path::new("mtu_sweep"), &Overrides { set, unset: Vec::new() }).unwrap();
        experiment.factors.retain(|key, _| factors.iter().any(|(wanted, _)| key == wanted));
        Self {
            dut: Scripted::new(1),
            generator: Scripted::new(2),
            plan: Plan::new(&experiment),
            experiment,
            config: HostConfig::new(Role::Dut, "lab".parse().unwrap(), "ens1".into()),
        }
    }

    async fn connect(&self) -> Hosts {
        let config = |role| HostConfig { role, ..self.config.clone() };
        Hosts {
            dut: self.dut.host_with(config(Role::Dut)).await,
            generator: self.generator.host_with(config(Role::Generator)).await,
            kernels: IndexMap::new(),
            trace: None,
            state: None,
        }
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
        assert_eq!([self.dut.changes(), self.generator.changes()].concat(), [""; 0]);
        assert_eq!(self.dut.stage().journal, "");
    }

    async fn objections(&self) -> Vec<String> {
        let verdicts = self.prepared().await.preflight(&self.plan, &self.experiment).await.unwrap();
        assert!(!self.dut.changes().contains(&"reboot"));
        verdicts.into_iter().map(Option::unwrap_or_default).collect()
    }

    async fn boot_failure(&self) -> anyhow::Error {
        self.prepared().await.boot(&self.plan.groups[0]).await.unwrap_err()
    }
}
