//! What a kernel is for: the guests, or the DUT of a testbed file.

use std::path::PathBuf;

use anyhow::{Result, bail};
use indexmap::IndexMap;

use crate::base::error::{bad_input, is_disconnection};
use crate::base::ui;
use crate::config::TestbedConfig;
use crate::host::Host;
use crate::kernel::{Configuration, Store};
use crate::provision;
use crate::shell::quote;
use crate::testbed::vm::{GuestKind, Guests};
use crate::testbed::{Choice, Lab};

/// The DUT, and the testbed file's names for kernels with their releases.
pub type Connected = (Host, IndexMap<String, String>);

pub struct Target {
    lab: Lab,
    argument: Option<PathBuf>,
}

impl Target {
    pub fn of(argument: Option<PathBuf>) -> Result<Self> {
        let lab = Choice::lab(argument.as_deref())?.ok_or_else(|| {
            bad_input("the simulator's kernels need no build, and `kernel build --help` names them; name a testbed file, or --testbed vm")
        })?;
        Ok(Self { lab, argument })
    }

    pub fn guests(&self) -> Option<GuestKind> {
        if let Lab::Vm(kind) = self.lab { Some(kind) } else { None }
    }

    /// Returns how a further command names the same testbed, with a space in front.
    pub fn option(&self) -> String {
        self.argument
            .as_ref()
            .map(|name| format!(" --testbed {}", quote(&name.to_string_lossy())))
            .unwrap_or_default()
    }

    pub fn store(&self) -> Result<Store> {
        Store::of(&match &self.lab {
            Lab::Vm(kind @ (GuestKind::Arm | GuestKind::Server)) => kind.to_string(),
            Lab::Vm(_) => GuestKind::Plain.to_string(),
            Lab::File(config) => format!("dut {}", config.dut.login.destination),
        })
    }

    /// Only the guests are judged here. A host's architecture shows with its configuration.
    pub fn can_be_built_for(&self) -> bool {
        self.guests().is_none_or(|kind| kind != GuestKind::Arm && cfg!(target_arch = "x86_64"))
    }

    pub async fn configuration(&self) -> Result<Configuration> {
        match &self.lab {
            // Its firewall needs nftables, which the minimal configuration lacks.
            Lab::Vm(GuestKind::Server) => Configuration::of(&mut self.start().await?.0).await,
            Lab::Vm(_) => Ok(Configuration::Minimal),
            Lab::File(config) => Configuration::of(&mut log_in(config).await?.0).await,
        }
    }

    /// Returns `None` for guests that are not running.
    pub async fn connect(&self) -> Result<Option<Connected>> {
        match &self.lab {
            Lab::File(config) => log_in(config).await.map(Some),
            Lab::Vm(kind) => match Guests::kept()?.filter(|kept| kept.kind() == *kind) {
                Some(guests) => log_in(&guests.config()?).await.map(Some),
                None => Ok(None),
            },
        }
    }

    /// Like `connect`, but starts the guests. They must stay up, since what is installed ends with their disks.
    pub async fn start(&self) -> Result<Connected> {
        if let Lab::Vm(kind) = self.lab {
            Guests::up(kind).await?;
            ui::note("the guests stay up, with what is installed there, until `iommu-lab vm down`");
        }
        match self.connect().await? {
            Some(connected) => Ok(connected),
            None => bail!("the guests have ended; run `iommu-lab vm down`, and try again"),
        }
    }
}

async fn log_in(config: &TestbedConfig) -> Result<Connected> {
    match Host::over_ssh(config.dut.clone(), provision::programs()).await {
        Ok(dut) => Ok((dut, config.kernels.clone())),
        Err(error) if is_disconnection(&error) => {
            bail!("{error:#}; if a run is rebooting it, wait for that run's end")
        }
        Err(error) => Err(error),
    }
}
