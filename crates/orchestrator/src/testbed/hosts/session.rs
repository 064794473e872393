//! One host's part in a run: how it was found, how it is now, and the parts that work on it.
//!
//! | Part | Job | May change |
//! |---|---|---|
//! | [`BootPlanner`] | The kernel and parameters for a point | Nothing |
//! | [`Placement`] | The CPUs for a point's workload and interrupts | Nothing |
//! | [`Targets`] | The NIC settings and knobs for a point | Nothing |
//! | [`Readback`] | Whether the last reading bears a point's labels out | Nothing |
//! | [`Tuner`] | Applies the knobs and loads the modules | The host, and the reading of its NIC |
//! | [`NicSetup`] | Applies the NIC settings | The host, and all of [`CurrentState`] |

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, IommuMode, ModeSwitch, Role, column, describe};

use super::boot_plan::BootPlanner;
use super::claim::Claim;
use super::kernel_traits::KernelTraits;
use super::nic_setup::NicSetup;
use super::placement::Placement;
use super::ports::SocketList;
use super::readback::{Readback, nic_factors};
use super::retuning::Retuning;
use super::targets::Targets;
use super::tuning::Tuner;
use crate::base::error::{both, fatal, unsupported};
use crate::factor;
use crate::host::boot::BootSetup;
use crate::host::{Firewall, Host, Knob, Machine, Nic, manager, reboot, startup, switch};
use crate::plan::Plan;

/// The fact that a disk has only if it is mostly unwritten.
const DISK_CONTENT: &str = "disk_content";

/// A host as it was found. It does not change once the host is journalled.
pub(super) struct InitialState {
    pub nic: Nic,
    pub machine: Machine,
    /// How the host boots. It is known only if the plan reboots this host.
    pub boot_setup: Option<BootSetup>,
    /// The address that the trials' traffic uses.
    pub address: Ipv4Addr,
    pub firewalls: Vec<Firewall>,
    /// What run.json records of the host.
    pub facts: Facts,
}

/// What is known of a host as the run goes on.
pub(super) struct CurrentState {
    /// The NIC as it was last read.
    pub nic: Nic,
    pub claim: Claim,
    pub retuning: Retuning,
    /// What a trial has shown of how this boot's kernel maps and invalidates.
    pub kernel_traits: KernelTraits,
    /// Whether the MTU has changed since the link was last checked. The kernel may then hold a path MTU
    /// that is out of date.
    pub has_changed_mtu: bool,
    /// The host's sockets as the last trial ended.
    pub sockets: Option<SocketList>,
}

pub(super) struct HostSession<'a> {
    pub host: &'a mut Host,
    initial: &'a InitialState,
    pub current: &'a mut CurrentState,
    /// The testbed file's names for kernels, with their releases.
    kernels: &'a IndexMap<String, String>,
}

impl InitialState {
    /// Reads the host, and changes nothing.
    pub async fn read(host: &mut Host) -> Result<Self> {
        if let Some(reason) = host.machine.device().unusable_reason() {
            return Err(fatal(reason));
        }
        let nic = host.nic().read().await?;
        let mut facts = host.machine.facts.clone();
        facts.extend(nic.iommu.map(|mode| (column::IOMMU.into(), mode.to_string())));
        let machine = host.machine.clone();
        if let Some(disk) = machine.tested_disk() {
            if host.inspect().is_mostly_unwritten(disk).await? {
                facts.insert(DISK_CONTENT.into(), "mostly unwritten".into());
            }
            let address = Ipv4Addr::LOCALHOST;
            return Ok(Self { nic, machine, boot_setup: None, address, firewalls: Vec::new(), facts });
        }
        let Some(address) = nic.traffic_address(&host.config, &host.machine) else {
            return Err(fatal(format!(
                "{} on the {} has no IPv4 address; give it one with `address` in the testbed file",
                host.machine.interface.name,
                host.role()
            )));
        };
        facts.insert("nic_settings".into(), describe(&nic_factors(&nic)));
        if let Some(remark) = factor::pause_remark(&nic) {
            facts.insert("nic_pause".into(), remark.into());
        }
        let firewalls = host.inspect().firewalls().await?;
        Ok(Self { nic, machine, boot_setup: None, address, firewalls, facts })
    }

    pub fn may_change_nic(&self) -> bool {
        !self.machine.interface.carries_ssh && self.machine.tested_disk().is_none()
    }

    pub fn has_unwritten_disk(&self) -> bool {
        self.facts.contains_key(DISK_CONTENT)
    }

    /// Writes this state to the host's journal. That comes before the run's first change.
    pub async fn journal(&self, host: &mut Host, plan: &Plan) -> Result<()> {
        let snapshot = host.snapshots().take().await?;
        let nic_name = host.machine.interface.name.clone();
        let nic_settings = self.may_change_nic().then(|| self.nic.settings.clone());
        host.journal().begin(nic_name, nic_settings, snapshot).await?;
        if self.may_change_nic() {
            manager::journal_as_found(host).await?;
        }
        if self
            .firewalls
            .iter()
            .any(|firewall| matches!(firewall, Firewall::Firewalld { is_default_zone: false, .. }))
        {
            let zone = Knob::Zone(host.machine.interface.name.clone());
            host.knobs().save(&[zone]).await?;
        }
        let is_live = host.role() == Role::Dut && plan.switches_live();
        if is_live || self.boot_setup.is_some() {
            switch::journal_as_found(host, is_live).await?;
        }
        if let Some(BootSetup { loader: Ok(loader), .. }) = &self.boot_setup {
            reboot::journal_original_boot(host, loader.clone()).await?;
        }
        Ok(())
    }
}

impl CurrentState {
    pub fn new(initial: &InitialState, peer: Ipv4Addr) -> Self {
        Self {
            claim: Claim::new(peer),
            kernel_traits: KernelTraits::default(),
            nic: initial.nic.clone(),
            retuning: Retuning::new(&initial.machine, &initial.nic),
            // An earlier run, or the user, may have left a path MTU behind.
            has_changed_mtu: true,
            sockets: None,
        }
    }
}

impl<'a> HostSession<'a> {
    pub fn new(
        host: &'a mut Host,
        initial: &'a InitialState,
        current: &'a mut CurrentState,
        kernels: &'a IndexMap<String, String>,
    ) -> Self {
        Self { host, initial, current, kernels }
    }

    pub fn role(&self) -> Role {
        self.host.role()
    }

    pub fn initial(&self) -> &'a InitialState {
        self.initial
    }

    /// Returns the NIC as it was last read.
    pub fn nic(&self) -> &Nic {
        &self.current.nic
    }

    /// Reads the NIC again.
    pub async fn refresh(&mut self) -> Result<()> {
        self.current.nic = self.host.nic().read().await?;
        Ok(())
    }

    /// Gives the device under test another IOMMU mode without a reboot. A NIC then has its driver's defaults.
    pub async fn switch_to(&mut self, mode: IommuMode) -> Result<()> {
        let switched = switch::to_mode(self.host, mode).await;
        let refreshed = match self.host.machine.device().unusable_reason() {
            Some(reason) => Err(fatal(format!("after its driver was bound again, {reason}"))),
            None => self.refresh().await,
        };
        both((switched, refreshed))?;
        self.readback().check_mode_is(mode, ModeSwitch::Live).map_err(unsupported)
    }

    /// Lists the host's sockets ahead of time, for the next trial's choice of ports.
    pub async fn remember_sockets(&mut self) -> Result<()> {
        self.current.sockets = Some(SocketList::of(self.host).await?);
        Ok(())
    }

    pub fn take_remembered_sockets(&mut self) -> Option<SocketList> {
        self.current.sockets.take()
    }

    pub fn boot_planner(&self) -> BootPlanner<'a> {
        BootPlanner { role: self.role(), initial: self.initial, kernels: self.kernels }
    }

    pub fn placement(&self) -> Placement<'_> {
        self.targets().placement()
    }

    pub fn targets(&self) -> Targets<'_> {
        Targets { host: self.host, initial: self.initial, nic: &self.current.nic }
    }

    pub fn readback(&self) -> Readback<'_> {
        Readback { targets: self.targets(), retuning: &self.current.retuning, kernels: self.kernels }
    }

    pub fn tuner(&mut self) -> Tuner<'_> {
        Tuner {
            host: self.host,
            initial: self.initial,
            nic: &mut self.current.nic,
            retuning: &mut self.current.retuning,
        }
    }

    pub fn nic_setup(&mut self) -> NicSetup<'_> {
        NicSetup { host: self.host, initial: self.initial, current: self.current }
    }

    /// Takes the host up again after a lost connection, and returns true if it has rebooted. `peer_wait` is
    /// how long the other host may yet stay away, which this one's lock must outlast.
    pub async fn recover(&mut self, peer_wait: Duration) -> Result<bool> {
        let has_booted = self.host.presence().reconnect().await?;
        self.host.lock().hold(peer_wait).await?;
        self.host.journal().rewrite().await?;
        self.host.jobs().stop_all().await?;
        self.host.undo_trial_knobs().await?;
        if has_booted {
            startup::wait_until_finished(self.host).await?;
            switch::retune_disk(self.host).await?;
        }
        // After a crash the host runs its default boot, which may lack the NIC until ours is back.
        if self.host.machine.device().unusable_reason().is_none() {
            self.refresh().await?;
        }
        // A host that the plan reboots gets its boot back from us. Any other must still be as it was.
        if has_booted && self.initial.boot_setup.is_none() {
            self.readback().check_same_boot().map_err(fatal)?;
        }
        Ok(has_booted)
    }
}
