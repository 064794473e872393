//! Two Linux hosts, driven at once.

mod bench;
mod link;
mod metrics;
mod refusals;
mod reset;
mod screen;
#[cfg(test)]
mod tests;
mod traffic;
mod trial;
mod window;

use std::path::PathBuf;

use anyhow::{Result, bail};
use async_trait::async_trait;
use indexmap::IndexMap;
use iommu_lab_types::{Facts, IommuMode, Settings, Source};
use itertools::Itertools;
use tokio::join;

use super::{Evidence, Testbed};
use crate::collector::{self, Probed};
use crate::config::{Experiment, HostConfig, TestbedConfig};
use crate::factor::{Reset, Role};
use crate::host::Host;
use crate::plan::{Group, Plan};
use crate::shell::{Shell, Ssh};
use crate::trouble::{both, fatal, is_disconnection};
use crate::ui;
use crate::workload::Load;
use bench::Bench;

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
    dut: bench::Baseline,
    generator: bench::Baseline,
    counters: Probed,
    /// For points that name none.
    default_reset: Reset,
    /// Whether packets of the present MTU have crossed the link since it last changed.
    is_link_checked: bool,
}

/// The hosts with what `prepare` learnt of them.
struct Pair<'a> {
    dut: Bench<'a>,
    generator: Bench<'a>,
    counters: &'a mut Probed,
    default_reset: &'a mut Reset,
    is_link_checked: &'a mut bool,
}

impl Hosts {
    pub async fn over_ssh(config: TestbedConfig, trace: Option<PathBuf>) -> Result<Self> {
        Self::connect(config, trace, |host| Box::new(Ssh::new(host))).await
    }

    async fn connect(
        config: TestbedConfig,
        trace: Option<PathBuf>,
        shell: impl Fn(&HostConfig) -> Box<dyn Shell>,
    ) -> Result<Self> {
        let connect = |host: HostConfig| Host::connect(host.clone(), shell(&host));
        let (dut, generator) = both(join!(connect(config.dut), connect(config.generator)))?;
        Ok(Self { dut, generator, kernels: config.kernels, trace, state: None })
    }

    /// Undoes the journals that an earlier run left. False if there were none.
    pub async fn restore_leftovers(&mut self, force: bool) -> Result<bool> {
        let restore = async |host: &mut Host| {
            host.take_lease(host.config.boot_timeout, force).await?;
            let undone = async {
                let found = host.adopt_journal().await?;
                if found {
                    ui::note(format_args!("an earlier run left the {} changed; restoring it", host.role()));
                    host.undo().await?;
                }
                anyhow::Ok(found)
            };
            match undone.await {
                Err(error) if force && !is_disconnection(&error) => {
                    bail!("{error:#}; the journal is set aside as {}", host.set_journal_aside().await?)
                }
                outcome => outcome,
            }
        };
        let (dut, generator) = both(join!(restore(&mut self.dut), restore(&mut self.generator)))?;
        Ok(dut || generator)
    }

    pub async fn release(&mut self) -> Result<()> {
        both(join!(self.dut.release(), self.generator.release())).map(drop)
    }

    fn pair(&mut self) -> Result<Pair<'_>> {
        let Some(State { dut, generator, counters, default_reset, is_link_checked }) = &mut self.state else {
            return Err(fatal("the hosts are not prepared"));
        };
        let dut = Bench { host: &mut self.dut, base: dut, kernels: &self.kernels };
        let generator = Bench { host: &mut self.generator, base: generator, kernels: &self.kernels };
        Ok(Pair { dut, generator, counters, default_reset, is_link_checked })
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
            refusals::refuse_unsafe(host, peer, plan)?;
        }
        self.restore_leftovers(false).await?;
        let (dut, generator) = both(join!(
            bench::Baseline::of(&mut self.dut, plan),
            bench::Baseline::of(&mut self.generator, plan)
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
        });
        let Pair { mut dut, mut generator, .. } = self.pair()?;
        both(join!(dut.journal(), generator.journal()))?;
        if self.dut.machine.is_guest && self.source() == Source::Measured {
            ui::warn(
                "the DUT is a virtual machine: `iommu` describes the guest, and the hypervisor may translate the NIC's DMA in every mode",
            );
        }
        Ok(())
    }

    fn source(&self) -> Source {
        if self.dut.machine.nic_is_software() { Source::Emulated } else { Source::Measured }
    }

    fn facts(&self) -> IndexMap<String, Facts> {
        let Some(state) = &self.state else { return IndexMap::new() };
        [(Role::Dut, &state.dut), (Role::Generator, &state.generator)]
            .map(|(role, base)| (role.to_string(), base.facts.clone()))
            .into()
    }

    async fn screen(&mut self, plan: &Plan, experiment: &Experiment) -> Result<Vec<Option<String>>> {
        let verdicts = self.pair()?.screen(plan, experiment).await?;
        if verdicts.iter().all(Option::is_some) {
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
        let Pair { mut dut, mut generator, is_link_checked, .. } = self.pair()?;
        *is_link_checked = false;
        both(join!(dut.boot(group), generator.boot(group)))?;
        self.probe_counters().await
    }

    async fn trial(
        &mut self,
        settings: &Settings,
        experiment: &Experiment,
        evidence: &mut Evidence,
    ) -> Result<()> {
        evidence.observed = Load::of(settings).settings();
        self.pair()?.trial(settings, experiment, evidence).await
    }

    async fn reconnect(&mut self) -> Result<bool> {
        let Pair { mut dut, mut generator, is_link_checked, .. } = self.pair()?;
        *is_link_checked = false;
        let (dut_booted, generator_booted) = both(join!(dut.recover(), generator.recover()))?;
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
