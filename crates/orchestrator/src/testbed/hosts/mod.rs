//! Linux hosts, driven at once: the DUT, and a generator unless the run tests a disk.

mod boot_plan;
mod boots;
mod claim;
mod disk_use;
mod kernel_traits;
mod lab;
mod link;
mod nic_setup;
mod online_cpus;
mod placement;
mod ports;
mod preflight;
mod readback;
mod refusals;
mod retuning;
mod session;
mod targets;
#[cfg(test)]
mod tests;
mod trial;
mod tuning;

use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, IommuMode, Reset, Role, Settings, Source};
use itertools::Itertools;
use lab::LabSession;
use online_cpus::OnlineCpus;
use session::{CurrentState, HostSession, InitialState};

use super::{Testbed, TrialOutput};
use crate::base::each_host::{OfEach, in_order, on_each, try_on_each};
use crate::base::error::{both, fatal, unsupported};
use crate::base::ui;
use crate::collector::{Counters, ProbeMode};
use crate::config::{Experiment, TestbedConfig};
use crate::host::{self, Host, HostConfig, restore, startup};
use crate::plan::{Group, Plan, Trial};
use crate::workload::Load;
use crate::{checks, measure, provision};
pub use preflight::{Leave, Preflight};
pub use refusals::refuse_unsafe;

pub struct Hosts {
    dut: Host,
    generator: Option<Host>,
    /// The testbed file's names for kernels, with their releases.
    kernels: IndexMap<String, String>,
    /// The pipe with QEMU's trace, for the `vm` testbed.
    trace: Option<PathBuf>,
    /// What `prepare` found, and what has become of it. `LabSession` and `HostSession` borrow it.
    state: Option<RunState>,
}

struct RunState {
    dut: HostState,
    generator: Option<HostState>,
    counters: Counters,
    default_reset: Reset,
    is_link_checked: bool,
    online_cpus: OnlineCpus,
}

struct HostState {
    initial: InitialState,
    current: CurrentState,
}

impl RunState {
    fn hosts(&self) -> impl Iterator<Item = &HostState> {
        in_order((&self.dut, self.generator.as_ref()))
    }
}

impl HostState {
    fn new(initial: InitialState, peer: Ipv4Addr) -> Self {
        Self { current: CurrentState::new(&initial, peer), initial }
    }
}

impl Hosts {
    /// With `may_be_booting`, a host that does not answer is waited for as long as a boot may take.
    pub async fn over_ssh(
        config: TestbedConfig,
        trace: Option<PathBuf>,
        may_be_booting: bool,
    ) -> Result<Self> {
        let connect = async |config: HostConfig| {
            if may_be_booting {
                host::connect_when_up(config, provision::programs()).await
            } else {
                Host::over_ssh(config, provision::programs()).await
            }
        };
        let (dut, generator) = try_on_each(config.dut, config.generator, connect).await?;
        Ok(Self { trace, ..Self::new(dut, generator, config.kernels) })
    }

    pub fn new(dut: Host, generator: Option<Host>, kernels: IndexMap<String, String>) -> Self {
        Self { dut, generator, kernels, trace: None, state: None }
    }

    fn hosts(&self) -> impl Iterator<Item = &Host> {
        in_order((&self.dut, self.generator.as_ref()))
    }

    async fn on_each<T>(&mut self, work: impl AsyncFn(&mut Host) -> Result<T>) -> Result<OfEach<T>> {
        try_on_each(&mut self.dut, self.generator.as_mut(), work).await
    }

    fn lab(&mut self) -> Result<LabSession<'_>> {
        let Some(RunState { dut, generator, counters, default_reset, is_link_checked, .. }) = &mut self.state
        else {
            return Err(fatal("the hosts are not prepared"));
        };
        let kernels = &self.kernels;
        Ok(LabSession {
            dut: HostSession::new(&mut self.dut, &dut.initial, &mut dut.current, kernels),
            generator: self
                .generator
                .as_mut()
                .zip(generator.as_mut())
                .map(|(host, state)| HostSession::new(host, &state.initial, &mut state.current, kernels)),
            counters,
            default_reset,
            is_link_checked,
        })
    }

    /// Returns how long either host may stay away. Each host's lock must outlast the wait for the other.
    fn longest_absence(&self) -> Duration {
        self.hosts().map(|host| host.config.longest_absence()).max().unwrap_or_default()
    }

    /// Chooses the DUT's counters anew, since PMUs and modules come and go with each boot.
    async fn probe_counters(&mut self) -> Result<()> {
        let Some(state) = &mut self.state else { return Ok(()) };
        state.counters.choose(&mut self.dut, self.trace.as_deref()).await
    }

    /// Reads how both hosts are, and how they boot. Changes nothing.
    async fn read_state(&mut self, plan: &Plan, mode: ProbeMode) -> Result<()> {
        let (mut dut, mut generator) = self.on_each(InitialState::read).await?;
        let survey = async |(host, initial)| boots::survey(host, initial, &self.kernels, plan, mode).await;
        let of_generator = self.generator.as_mut().zip(generator.as_mut());
        let surveyed = try_on_each((&mut self.dut, &mut dut), of_generator, survey).await;
        let can_resize_rings = dut.may_change_nic() && dut.nic.max_rings.contains_key("rx");
        let dut_address = dut.address;
        let peer_of_dut = generator.as_ref().map_or(dut_address, |generator| generator.address);
        // The state is kept even if the survey failed, since `reconnect` recovers the hosts with it.
        self.state = Some(RunState {
            dut: HostState::new(dut, peer_of_dut),
            generator: generator.map(|generator| HostState::new(generator, dut_address)),
            counters: Counters::default(),
            default_reset: if can_resize_rings { Reset::Queues } else { Reset::None },
            is_link_checked: false,
            online_cpus: OnlineCpus::default(),
        });
        surveyed.map(drop)
    }

    /// Makes a run's preflight as far as that takes no change, for `doctor`. It fills `found` in as it goes.
    pub async fn preflight_unchanged(
        mut self,
        plan: &Plan,
        experiment: &Experiment,
        leave: Leave,
        found: &mut Preflight,
    ) -> Result<()> {
        self.read_state(plan, ProbeMode::ReadOnly).await?;
        let mut lab = self.lab()?;
        if leave == Leave::Look {
            return preflight::run(&mut lab, plan, experiment, leave, found).await;
        }
        // A flow's programs are jobs, which only the holder of the lock may start.
        let sent = async {
            lab.on_each(async |session| session.host.lock().hold(Duration::ZERO).await).await?;
            preflight::run(&mut lab, plan, experiment, Leave::Send, found).await
        };
        let sent = sent.await;
        let released = lab.on_each(async |session| restore::stop_and_unlock(session.host).await).await;
        both((sent, released)).map(drop)
    }

    /// Fails as unsupported if a host that `group` has rebooted came up with another number of CPUs.
    fn check_online_cpus(&mut self, group: &Group) -> Result<()> {
        let Some(RunState { dut, generator, online_cpus, .. }) = &mut self.state else { return Ok(()) };
        for (host, state) in in_order(((&self.dut, dut), self.generator.as_ref().zip(generator.as_mut()))) {
            if group.reboots.contains(&host.role()) {
                online_cpus
                    .check(host.role(), &state.initial.machine, &host.machine, &group.boot)
                    .map_err(unsupported)?;
            }
        }
        Ok(())
    }
}

/// Warns of what may skew the results or keep a host from coming back, and does not stop the run.
fn warn_about(role: Role, initial: &InitialState) {
    let machine = &initial.machine;
    let mut findings = vec![checks::pcie_slot(machine.device(), initial.nic.speed)];
    if let Some(setup) = &initial.boot_setup {
        findings.push(checks::fallback(setup, &machine.kernel));
    }
    for finding in findings.iter().filter(|finding| finding.is_problem()) {
        ui::warn(format_args!("on the {role}, {finding}"));
    }
}

#[async_trait(?Send)]
impl Testbed for Hosts {
    async fn prepare(&mut self, plan: &Plan) -> Result<()> {
        refuse_unsafe(&self.dut, self.generator.as_ref(), plan)?;
        self.generator.iter().try_for_each(|generator| refuse_unsafe(generator, Some(&self.dut), plan))?;
        self.on_each(async |host| restore::undo_earlier_run(host, false).await).await?;
        self.on_each(startup::wait_until_finished).await?;
        self.read_state(plan, ProbeMode::Prepare).await?;
        let mut lab = self.lab()?;
        lab.on_each(async |session| session.initial().journal(session.host, plan).await).await?;
        lab.sessions().for_each(|session| warn_about(session.role(), session.initial()));
        if self.dut.machine.is_guest && self.source() == Source::Measured {
            ui::warn(
                "the DUT is a virtual machine: `iommu` describes the guest, and the hypervisor may translate the device's DMA in every mode",
            );
        }
        Ok(())
    }

    fn source(&self) -> Source {
        // A later boot may lack the NIC's driver, which does not make the NIC software.
        let machine = self.state.as_ref().map_or(&self.dut.machine, |state| &state.dut.initial.machine);
        machine.device().source()
    }

    fn reboots_to_restore(&self) -> u32 {
        let Some(state) = &self.state else { return 1 };
        let hosts = state.hosts().zip(self.hosts());
        hosts.map(|(state, host)| boots::reboots_to_restore(&state.initial, &host.machine)).max().unwrap_or(1)
    }

    fn facts(&self) -> IndexMap<String, Facts> {
        let hosts = self.hosts().zip(self.state.iter().flat_map(RunState::hosts));
        hosts.map(|(host, state)| (host.role().to_string(), state.initial.facts.clone())).collect()
    }

    async fn preflight(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>> {
        let mut found = Preflight::default();
        preflight::run(&mut self.lab()?, plan, experiment, Leave::Change, &mut found).await?;
        let Preflight { reasons, baseline_offer, .. } = found;
        baseline_offer.into_iter().for_each(ui::warn);
        if plan.trials().all(|trial| reasons[trial.point].is_some()) {
            return Ok(reasons);
        }
        self.probe_counters().await?;
        let lab = self.lab()?;
        // An IOMMU that is off has no PMU now, and may have one after the reboot.
        let may_gain_counters = plan.reboots() > 0 && lab.dut.nic().iommu == Some(IommuMode::Off);
        if let Err(cause) = &lab.counters.chosen
            && !may_gain_counters
        {
            ui::warn(measure::no_counters(cause));
        }
        Ok(reasons)
    }

    async fn boot(&mut self, group: &Group) -> Result<()> {
        let longest_absence = self.longest_absence();
        let mut lab = self.lab()?;
        lab.link().mark_unchecked();
        lab.on_each(async |session| boots::boot(session, group, longest_absence).await).await?;
        self.check_online_cpus(group)?;
        self.probe_counters().await
    }

    async fn trial(
        &mut self,
        _: &Trial,
        settings: &Settings,
        experiment: &Experiment,
        output: &mut TrialOutput,
    ) -> Result<()> {
        output.observed = Load::from_point(settings).map_err(unsupported)?.settings();
        trial::run(&mut self.lab()?, settings, experiment, output).await
    }

    async fn reconnect(&mut self) -> Result<bool> {
        if self.state.is_none() {
            let (dut_booted, generator_booted) =
                self.on_each(async |host| host.presence().reconnect().await).await?;
            return Ok(dut_booted || generator_booted == Some(true));
        }
        let longest_absence = self.longest_absence();
        let mut lab = self.lab()?;
        lab.link().mark_unchecked();
        let (dut_booted, generator_booted) =
            lab.on_each(async |session| session.recover(longest_absence).await).await?;
        if dut_booted {
            self.probe_counters().await?;
        }
        Ok(dut_booted || generator_booted == Some(true))
    }

    async fn restore(&mut self) -> Result<()> {
        let outcomes = on_each(&mut self.dut, self.generator.as_mut(), restore::end_run).await;
        let failures =
            in_order(outcomes).filter_map(Result::err).map(|error| format!("{error:#}")).join("; ");
        if failures.is_empty() {
            return Ok(());
        }
        bail!(
            "the hosts are not restored: {failures}. The journal stays on the host: run `iommu-lab restore`"
        )
    }
}
