//! Two Linux hosts, driven at once.

mod boots;
mod client_figures;
mod disturbance;
mod extras;
mod flags;
mod goodput;
mod link;
mod metrics;
mod monitors;
mod nic_check;
mod online_cpus;
mod placement;
mod ports;
mod preflight;
mod refusals;
mod reports;
mod reset;
mod retuning;
mod series;
mod session;
pub mod snapshot;
mod staging;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;
mod tuning;
mod window;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, bail};
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, IommuMode, Role, Settings, Source};
use itertools::Itertools;
use online_cpus::OnlineCpus;
use session::HostSession;
use tokio::join;

use super::{Testbed, TrialOutput};
use crate::base::error::{both, fatal, unsupported};
use crate::base::ui;
use crate::checks;
use crate::collector::{self, Probed};
use crate::config::{Experiment, HostConfig, TestbedConfig};
use crate::factor::Reset;
use crate::host::Host;
use crate::plan::{Group, Plan, Trial};
use crate::workload::Load;
pub use refusals::refuse_unsafe;

pub struct Hosts {
    dut: Host,
    generator: Host,
    kernels: IndexMap<String, String>,
    /// The pipe with QEMU's trace, for the `vm` testbed.
    trace: Option<PathBuf>,
    /// Known from `prepare` on.
    state: Option<State>,
}

struct State {
    dut: session::InitialState,
    generator: session::InitialState,
    counters: Probed,
    /// For points that name none.
    default_reset: Reset,
    /// Whether packets of the present MTU have crossed the link since it last changed.
    is_link_checked: bool,
    online_cpus: OnlineCpus,
}

/// The hosts with what `prepare` learnt of them.
struct LabSession<'a> {
    dut: HostSession<'a>,
    generator: HostSession<'a>,
    counters: &'a mut Probed,
    default_reset: &'a mut Reset,
    is_link_checked: &'a mut bool,
    online_cpus: &'a mut OnlineCpus,
}

impl<'a> LabSession<'a> {
    fn session(&mut self, role: Role) -> &mut HostSession<'a> {
        if role == Role::Dut { &mut self.dut } else { &mut self.generator }
    }
}

impl Hosts {
    /// With `may_be_booting`, a host that does not answer is waited for as long as a boot may take.
    pub async fn over_ssh(
        config: TestbedConfig,
        trace: Option<PathBuf>,
        may_be_booting: bool,
    ) -> Result<Self> {
        let connect = async |host: HostConfig| {
            if may_be_booting { Host::once_it_answers(host).await } else { Host::over_ssh(host).await }
        };
        let (dut, generator) = both(join!(connect(config.dut), connect(config.generator)))?;
        Ok(Self { dut, generator, kernels: config.kernels, trace, state: None })
    }

    fn pair(&mut self) -> Result<LabSession<'_>> {
        let Some(State { dut, generator, counters, default_reset, is_link_checked, online_cpus }) =
            &mut self.state
        else {
            return Err(fatal("the hosts are not prepared"));
        };
        let dut = HostSession { host: &mut self.dut, base: dut, kernels: &self.kernels };
        let generator = HostSession { host: &mut self.generator, base: generator, kernels: &self.kernels };
        Ok(LabSession { dut, generator, counters, default_reset, is_link_checked, online_cpus })
    }

    /// Each host's lock must outlast the wait for the other.
    fn longest_absence(&self) -> Duration {
        self.dut.longest_absence().max(self.generator.longest_absence())
    }

    /// PMUs and modules come and go with each boot.
    async fn probe_counters(&mut self) -> Result<()> {
        let Some(state) = &mut self.state else { return Ok(()) };
        // The old collector goes first, so that two never read one trace.
        state.counters = Err(String::new());
        state.counters = collector::choose(&mut self.dut, self.trace.as_deref()).await?;
        Ok(())
    }
}

#[async_trait(?Send)]
impl Testbed for Hosts {
    async fn prepare(&mut self, plan: &Plan) -> Result<()> {
        for (host, peer) in [(&self.dut, &self.generator), (&self.generator, &self.dut)] {
            refuse_unsafe(host, peer, plan)?;
        }
        both(join!(self.dut.restore_leftovers(false), self.generator.restore_leftovers(false)))?;
        let (dut, generator) = both(join!(
            session::InitialState::of(&mut self.dut),
            session::InitialState::of(&mut self.generator)
        ))?;
        let default_reset = if dut.may_change_nic() && dut.nic.max_rings.contains_key("rx") {
            Reset::Queues
        } else {
            Reset::None
        };
        self.state = Some(State {
            dut,
            generator,
            counters: Err(String::new()),
            default_reset,
            is_link_checked: false,
            online_cpus: OnlineCpus::default(),
        });
        let LabSession { mut dut, mut generator, .. } = self.pair()?;
        both(join!(dut.survey_boot(plan), generator.survey_boot(plan)))?;
        both(join!(dut.journal(), generator.journal()))?;
        for session in [dut, generator] {
            let fallback = session
                .base
                .scheme
                .as_ref()
                .map(|scheme| checks::fallback(scheme, &session.host.machine.kernel));
            let advice = [checks::slot(&session.host.machine, &session.base.nic)]
                .into_iter()
                .chain(fallback)
                .filter(checks::Finding::needs_mending);
            advice.for_each(|finding| ui::warn(format_args!("on the {}, {finding}", session.role())));
        }
        if self.dut.machine.is_guest && self.source() == Source::Measured {
            ui::warn(
                "the DUT is a virtual machine: `iommu` describes the guest, and the hypervisor may translate the NIC's DMA in every mode",
            );
        }
        Ok(())
    }

    fn source(&self) -> Source {
        // A later boot may lack the NIC's driver, which does not make the NIC software.
        self.state.as_ref().map_or(&self.dut.machine, |state| &state.dut.machine).source()
    }

    fn reboots_to_restore(&self) -> u32 {
        let Some(state) = &self.state else { return 1 };
        let dut = state.dut.reboots_to_restore(&self.dut.machine);
        dut.max(state.generator.reboots_to_restore(&self.generator.machine))
    }

    fn facts(&self) -> IndexMap<String, Facts> {
        let Some(state) = &self.state else { return IndexMap::new() };
        [(Role::Dut, &state.dut), (Role::Generator, &state.generator)]
            .map(|(role, base)| (role.to_string(), base.facts.clone()))
            .into()
    }

    async fn preflight(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>> {
        let verdicts = self.pair()?.preflight(plan, experiment).await?;
        if plan.trials().all(|trial| verdicts[trial.point].is_some()) {
            return Ok(verdicts);
        }
        self.probe_counters().await?;
        let pair = self.pair()?;
        // An IOMMU that is off has no PMU now, and may have one after the reboot.
        if let (Err(cause), false) =
            (&pair.counters, plan.reboots() > 0 && pair.dut.base.nic.iommu == Some(IommuMode::Off))
        {
            ui::warn(metrics::no_counters(cause));
        }
        Ok(verdicts)
    }

    async fn boot(&mut self, group: &Group) -> Result<()> {
        let wait = self.longest_absence();
        let LabSession { mut dut, mut generator, is_link_checked, online_cpus, .. } = self.pair()?;
        *is_link_checked = false;
        both(join!(dut.boot(group, wait), generator.boot(group, wait)))?;
        for session in [dut, generator].iter().filter(|session| group.reboots.contains(&session.role())) {
            online_cpus.check(session, &group.boot).map_err(unsupported)?;
        }
        self.probe_counters().await
    }

    async fn trial(
        &mut self,
        _: &Trial,
        settings: &Settings,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<()> {
        evidence.observed = Load::of(settings).settings();
        self.pair()?.trial(settings, experiment, evidence).await
    }

    async fn reconnect(&mut self) -> Result<bool> {
        if self.state.is_none() {
            return both(join!(self.dut.reconnect(), self.generator.reconnect()))
                .map(|(dut, generator)| dut || generator);
        }
        let wait = self.longest_absence();
        let LabSession { mut dut, mut generator, is_link_checked, .. } = self.pair()?;
        *is_link_checked = false;
        let (dut_booted, generator_booted) = both(join!(dut.recover(wait), generator.recover(wait)))?;
        if dut_booted {
            self.probe_counters().await?;
        }
        Ok(dut_booted || generator_booted)
    }

    async fn restore(&mut self) -> Result<()> {
        let (dut, generator) = join!(self.dut.restore(), self.generator.restore());
        let failures =
            [dut, generator].into_iter().filter_map(Result::err).map(|error| format!("{error:#}")).join("; ");
        if failures.is_empty() {
            return Ok(());
        }
        bail!(
            "the hosts are not restored: {failures}. The journal stays on the host: run `iommu-lab restore`"
        )
    }
}
