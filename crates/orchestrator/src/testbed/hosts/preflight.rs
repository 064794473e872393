//! Finds out, before the first reboot, which points this testbed cannot give.

use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::{Settings, Value, column, describe};
use itertools::Itertools;
use tokio::join;

use super::LabSession;
use super::reports::{Reports, explained};
use super::session::HostSession;
use super::traffic::Traffic;
use crate::base::error::{RunError, both};
use crate::base::{interrupt, ui};
use crate::config::Experiment;
use crate::factor::tuning::{CORE_GHZ, IRQ_AFFINITY, NUMA, SMT, UNCORE_GHZ};
use crate::factor::{self, CORES, PROTOCOL, RESET, Reset, WORKLOAD};
use crate::plan::Plan;
use crate::provision;
use crate::testbed::TrialOutput;
use crate::workload::Load;

/// Trying more NIC configurations ahead of the first reboot would cost more than it can save.
const MAX_REHEARSALS: usize = 32;
const OF_THE_HARDWARE: [&str; 6] = ["ddio", CORE_GHZ, UNCORE_GHZ, SMT, NUMA, CORES];
const ONE_FLOW_LIMIT: Duration = Duration::from_secs(15);

impl LabSession<'_> {
    /// An objection to each point, or none. An error means that no point could be measured.
    pub(super) async fn preflight(
        &mut self,
        plan: &Plan,
        experiment: &Experiment,
    ) -> Result<Vec<Option<String>>> {
        let tunings = plan
            .points
            .iter()
            .map(|point| part(point, |key| factor::reach(key).is_some()))
            .unique_by(|tuning| describe(tuning))
            .collect_vec();
        for tuning in &tunings {
            both(join!(self.dut.load_modules(tuning), self.generator.load_modules(tuning)))?;
        }
        let judge = |pair: &Self| {
            plan.points.iter().map(|point| pair.objection(point, experiment).err()).collect_vec()
        };
        let mut verdicts = judge(self);
        let open = plan
            .trials()
            .map(|trial| trial.point)
            .unique()
            .filter(|index| verdicts[*index].is_none())
            .collect_vec();
        if open.is_empty() {
            return Ok(verdicts);
        }
        self.check_reach().await?;
        // Before the first reboot, which would forget what was set by hand.
        for session in [&mut self.dut, &mut self.generator] {
            let settings = tunings
                .iter()
                .filter_map(|tuning| session.tuning(tuning).ok())
                .flat_map(|tuning| tuning.settings);
            let knobs = settings.map(|setting| setting.knob).collect_vec();
            session.host.guard_knobs(&knobs).await?;
        }
        for traffic in open
            .iter()
            .filter(|index| Load::of(&plan.points[**index]).is_iperf())
            .map(|index| {
                part(&plan.points[*index], |key| [WORKLOAD, PROTOCOL, column::DIRECTION].contains(&key))
            })
            .unique_by(|traffic| describe(traffic))
        {
            self.try_one_flow(&traffic, experiment).await.context("no flow runs between the two NICs")?;
        }
        if open.iter().any(|index| self.reset_for(&plan.points[*index]) == Reset::Queues) {
            self.try_reset().await?;
            verdicts = judge(self);
        }
        if plan.reboots() > 0 {
            self.look_for_parameters(plan, &mut verdicts).await?;
            self.rehearse(plan, &open, &mut verdicts).await?;
        }
        Ok(verdicts)
    }

    /// Why this testbed cannot give a point, judged from what the hosts say of themselves.
    fn objection(&self, point: &Settings, experiment: &Experiment) -> Result<(), String> {
        factor::simulated_only(point).map_or(Ok(()), Err)?;
        let load = Load::of(point);
        load.check()?;
        let mut obstacles = Vec::new();
        for session in [&self.dut, &self.generator] {
            session.entry(point)?;
            // Another kernel's driver may do what this one cannot.
            let keeps_kernel = !session.changes_kernel(point);
            let is_judged = |key: &str| keeps_kernel || OF_THE_HARDWARE.contains(&factor::plain(key));
            obstacles.extend(session.obstacles(&part(point, is_judged)));
        }
        if !obstacles.is_empty() {
            let (keys, causes): (Vec<_>, Vec<_>) =
                obstacles.into_iter().unique_by(|(key, _)| key.clone()).unzip();
            return Err(format!("{}; --unset {} runs without", causes.join(". "), keys.join(",")));
        }
        let mtus = [&self.dut, &self.generator]
            .map(|session| session.wanted(point).map_or(session.base.nic.settings.mtu, |nic| nic.mtu));
        // How many CPUs there are is known only once SMT is on.
        if !self.dut.gains_cpus(point) && !self.generator.gains_cpus(point) {
            Traffic::try_out(self, &load, experiment, mtus[0].min(mtus[1]))?;
        }
        for session in [&self.dut, &self.generator] {
            let tools = load.workload().tools(&load, session.role());
            if let Some(program) =
                tools.into_iter().find(|program| !session.host.machine.tools.contains(*program))
            {
                return Err(format!(
                    "the {} lacks {program}; run `iommu-lab provision` with this experiment, or there `sudo apt-get install {}`",
                    session.role(),
                    provision::debian_package(program)
                ));
            }
        }
        match point.get(RESET).and_then(Value::as_name) {
            Some(Reset::Queues) if *self.default_reset != Reset::Queues => {
                Err("reset=queues: the driver does not resize its rings".into())
            }
            Some(Reset::Driver) if self.dut.host.machine.pci().is_none() => {
                Err("reset=driver: the NIC is no PCI device".into())
            }
            _ => Ok(()),
        }
    }

    fn changes_kernel(&self, point: &Settings) -> bool {
        self.dut.changes_kernel(point) || self.generator.changes_kernel(point)
    }

    /// A firewall can let pings through and nothing else.
    async fn try_one_flow(&mut self, traffic: &Settings, experiment: &Experiment) -> Result<()> {
        let traffic = Traffic::plan(self, traffic, experiment, ONE_FLOW_LIMIT * 4).await?;
        let (started, mut reports) = (traffic.start(self, ONE_FLOW_LIMIT).await, Reports::default());
        let stopped = traffic.stop(self, Duration::ZERO, &mut reports, &mut TrialOutput::default()).await;
        both((started, stopped)).map(drop).map_err(|error| explained(error, &reports))
    }

    /// A mistyped module parameter would otherwise cost a reboot for each of its values.
    async fn look_for_parameters(&mut self, plan: &Plan, verdicts: &mut [Option<String>]) -> Result<()> {
        let Some(point) =
            plan.points.first().filter(|_| !plan.points.iter().any(|point| self.changes_kernel(point)))
        else {
            return Ok(());
        };
        let (dut, generator) = both(join!(
            self.dut.check_parameters(point, false),
            self.generator.check_parameters(point, false)
        ))?;
        if let Err(reason) = dut.and(generator) {
            verdicts.fill(Some(reason));
        }
        Ok(())
    }

    /// Decided once, so that no run resets before some of its trials and not before others.
    async fn try_reset(&mut self) -> Result<()> {
        *self.is_link_checked = false;
        match self.dut.renew_buffers(Reset::Queues).await {
            Err(error) if RunError::of(&error).is_none() => {
                ui::warn(format_args!(
                    "reset=queues is not possible, so buffer pools carry over between trials: {error}"
                ));
                *self.default_reset = Reset::None;
                Ok(())
            }
            outcome => outcome,
        }
    }

    /// What a driver rounds or a switch drops shows only when it is tried.
    async fn rehearse(
        &mut self,
        plan: &Plan,
        points: &[usize],
        verdicts: &mut [Option<String>],
    ) -> Result<()> {
        let on_nic = |index: usize| {
            part(&plan.points[index], |key| factor::changes_nic(key) || factor::reach(key).is_some())
        };
        let open = points
            .iter()
            .copied()
            .filter(|index| verdicts[*index].is_none() && !self.changes_kernel(&plan.points[*index]));
        let alike = open.into_group_map_by(|index| describe(&on_nic(*index)));
        if alike.len() > MAX_REHEARSALS {
            return Ok(());
        }
        for points in alike.into_values().sorted() {
            interrupt::check()?;
            let Err(error) = self.configure(&on_nic(points[0])).await else { continue };
            match RunError::of(&error) {
                Some(RunError::Unsupported(reason)) => {
                    points.iter().for_each(|index| verdicts[*index] = Some(reason.clone()))
                }
                Some(_) => return Err(error),
                // The trial itself will fail or not, and keep the evidence.
                None => {}
            }
        }
        Ok(())
    }
}

impl HostSession<'_> {
    fn gains_cpus(&self, point: &Settings) -> bool {
        point.get(&self.role().key(SMT)) == Some(&Value::Bool(true))
            && self.host.machine.tunables.smt_control == "off"
    }

    /// Each key of a point that this host cannot give, with the cause, so that one `--unset` clears all.
    fn obstacles(&self, point: &Settings) -> Vec<(String, String)> {
        let (role, placing) = (self.role(), [CORES, NUMA, IRQ_AFFINITY]);
        let turns_smt_on = self.gains_cpus(point);
        let point = part(point, |key| !turns_smt_on || !placing.contains(&factor::plain(key)));
        let refusal = |point: &Settings| self.wanted(point).err().or_else(|| self.tuning(point).err());
        if refusal(&point).is_none() {
            return Vec::new();
        }
        let (mut kept, mut obstacles) = (Settings::new(), Vec::new());
        for (name, value) in factor::settings_of(role, &point) {
            let key = role.key_in(&point, &name);
            kept.insert(key.clone(), value);
            if let Some(cause) = refusal(&kept) {
                kept.shift_remove(&key);
                obstacles.push((key, cause));
            }
        }
        obstacles
    }
}

fn part(point: &Settings, keep: impl Fn(&str) -> bool) -> Settings {
    point.clone().into_iter().filter(|(key, _)| keep(key)).collect()
}
