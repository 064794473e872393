//! Finds out, before the first reboot, which points this testbed cannot give.

use std::time::Duration;

use anyhow::{Context, Result};
use iommu_lab_types::{Settings, Value, column, describe};
use itertools::Itertools;

use super::Pair;
use super::traffic::{Traffic, explained};
use crate::config::Experiment;
use crate::factor::{self, PROTOCOL, RESET, Reset, WORKLOAD};
use crate::plan::Plan;
use crate::testbed::Evidence;
use crate::trouble::Trouble;
use crate::workload::Load;
use crate::{interrupt, ui};

/// Trying more NIC configurations ahead of the first reboot would cost more than it can save.
const MAX_REHEARSALS: usize = 32;
const ONE_FLOW_LIMIT: Duration = Duration::from_secs(15);

impl Pair<'_> {
    /// An objection to each point, or none. An error means that no point could be measured.
    pub(super) async fn screen(
        &mut self,
        plan: &Plan,
        experiment: &Experiment,
    ) -> Result<Vec<Option<String>>> {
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
        for traffic in open
            .iter()
            .map(|index| {
                part(&plan.points[*index], |key| [WORKLOAD, PROTOCOL, column::DIRECTION].contains(&key))
            })
            .unique_by(|traffic| describe(traffic))
        {
            self.try_one_flow(&traffic).await.context("no flow runs between the two NICs")?;
        }
        if open.iter().any(|index| self.reset_for(&plan.points[*index]) == Reset::Queues) {
            self.try_reset().await?;
            verdicts = judge(self);
        }
        if plan.reboots() > 0 {
            self.rehearse(plan, &open, &mut verdicts).await?;
        }
        Ok(verdicts)
    }

    /// Why this testbed cannot give a point, judged from what the hosts say of themselves.
    fn objection(&self, point: &Settings, experiment: &Experiment) -> Result<(), String> {
        factor::simulated_only(point).map_or(Ok(()), Err)?;
        let load = Load::of(point);
        let mtus = [&self.dut, &self.generator]
            .map(|bench| bench.wanted(point).map_or(bench.base.nic.settings.mtu, |nic| nic.mtu));
        load.pacing(experiment.duration(), mtus[0].min(mtus[1]))?;
        for bench in [&self.dut, &self.generator] {
            let program = load.workload().program();
            if !bench.host.machine.tools.contains(program) {
                return Err(format!(
                    "the {} lacks {program}; run `iommu-lab provision`, or there `sudo apt-get install {program}`",
                    bench.role()
                ));
            }
            bench.entry(point)?;
            // Another kernel's driver may do what this one cannot.
            if !bench.changes_kernel(point) {
                bench.wanted(point)?;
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
    async fn try_one_flow(&mut self, traffic: &Settings) -> Result<()> {
        let limit = ONE_FLOW_LIMIT * 4;
        let traffic = Traffic::plan(self, traffic, limit, limit).await?;
        let started = traffic.start(self, limit, ONE_FLOW_LIMIT).await;
        let stopped = traffic.stop(self, Duration::ZERO, &mut Evidence::default()).await;
        explained(started, stopped.map(|reports| (reports, ()))).map(drop)
    }

    /// Decided once, so that no run resets before some of its trials and not before others.
    async fn try_reset(&mut self) -> Result<()> {
        *self.is_link_checked = false;
        match self.dut.renew_buffers(Reset::Queues).await {
            Err(error) if Trouble::of(&error).is_none() => {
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
        let on_nic = |index: usize| part(&plan.points[index], factor::changes_nic);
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
            match Trouble::of(&error) {
                Some(Trouble::Unsupported(reason)) => {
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

fn part(point: &Settings, keep: impl Fn(&str) -> bool) -> Settings {
    point.clone().into_iter().filter(|(key, _)| keep(key)).collect()
}
