//! Sends one flow of each kind between the NICs, since a firewall can let pings through and nothing else.

use std::time::Duration;

use anyhow::{Result, anyhow};
use iommu_lab_types::{Direction, Role, Settings, Value, column, describe};
use itertools::Itertools;

use super::subset;
use crate::base::error::{RunError, fatal};
use crate::config::Experiment;
use crate::host::Firewall;
use crate::testbed::hosts::{LabSession, trial};
use crate::workload::{self, Load};

/// These decide whether a firewall lets a flow through.
const FLOW_FACTORS: [&str; 3] = [column::WORKLOAD, column::PROTOCOL, column::DIRECTION];
const ONE_FLOW_LIMIT: Duration = Duration::from_secs(15);

/// A kind of connection that the points make.
pub(super) struct Flow {
    /// A point that makes one such connection, unless the hosts lack the tool for that.
    pub probe: Option<Settings>,
    /// The hosts that it comes in to.
    pub listeners: Vec<Role>,
}

/// A firewall that a flow must pass, and that the run does not open.
pub(super) struct Barrier {
    role: Role,
    firewall: Firewall,
    command: String,
}

impl Flow {
    pub fn all_of<'a>(lab: &LabSession<'_>, points: impl Iterator<Item = &'a Settings>) -> Vec<Self> {
        let has_iperf = lab.sessions().all(|session| workload::DEFAULT_TOOL.is_on(&session.host.machine));
        let flow = |point: &Settings| {
            let load = Load::from_point(point).ok()?;
            if load.can_probe_the_link() {
                let receiver = |direction: &Direction| {
                    if *direction == Direction::Rx { Role::Dut } else { Role::Generator }
                };
                let probe = subset(point, |key| FLOW_FACTORS.contains(&key));
                return Some(Self {
                    probe: Some(probe),
                    listeners: load.directions().iter().map(receiver).collect(),
                });
            }
            // Other workloads take long to start, so the default one stands in, on the same host and ports.
            let listener = load.listener()?;
            let direction = if listener == Role::Dut { Direction::Rx } else { Direction::Tx };
            let probe = [
                (column::PROTOCOL.into(), Value::text(load.protocol)),
                (column::DIRECTION.into(), Value::text(direction)),
            ];
            Some(Self { probe: has_iperf.then(|| probe.into()), listeners: vec![listener] })
        };
        points
            .filter_map(flow)
            .unique_by(|flow| (flow.probe.as_ref().map(describe), flow.listeners.clone()))
            .collect()
    }

    pub fn barriers(&self, lab: &LabSession<'_>) -> Vec<Barrier> {
        let mut barriers = Vec::new();
        for (session, peer) in
            lab.generator.iter().flat_map(|generator| [(&lab.dut, generator), (generator, &lab.dut)])
        {
            let role = session.role();
            if !self.listeners.contains(&role) || session.host.config.open_firewall {
                continue;
            }
            for firewall in &session.initial().firewalls {
                let command =
                    firewall.command_to_open(&session.host.machine.interface.name, peer.initial().address);
                barriers.push(Barrier { role, firewall: firewall.clone(), command });
            }
        }
        barriers
    }

    /// Fails if a firewall's settings alone show that it stops this flow.
    pub fn check_firewalls(&self, lab: &LabSession<'_>) -> Result<()> {
        let mut closed = self.barriers(lab);
        closed.retain(|barrier| barrier.firewall.is_known_to_be_closed());
        if closed.is_empty() {
            return Ok(());
        }
        let places = closed.iter().map(Barrier::place).join(" and ");
        Err(fatal(format!("our ports are closed in {places}; {}", cure(&closed))))
    }

    pub async fn send(&self, lab: &mut LabSession<'_>, experiment: &Experiment) -> Result<()> {
        let Some(probe) = &self.probe else { return Ok(()) };
        let Err(error) = trial::try_one_flow(lab, probe, experiment, ONE_FLOW_LIMIT).await else {
            return Ok(());
        };
        let error = error.context("no flow runs between the two NICs");
        let barriers = self.barriers(lab);
        if barriers.is_empty() || !matches!(RunError::of(&error), None | Some(RunError::Transient(_))) {
            return Err(error);
        }
        let places = barriers.iter().map(Barrier::place).join(" or ");
        Err(anyhow!("{error:#}; if {places} is in the way, {}", cure(&barriers)))
    }
}

impl Barrier {
    pub fn place(&self) -> String {
        format!("{} on the {}", self.firewall, self.role)
    }
}

pub(super) fn cure(barriers: &[Barrier]) -> String {
    let commands = barriers.iter().map(|Barrier { role, command, .. }| format!("on the {role} `{command}`"));
    format!("put open_firewall = true at the top of the testbed file, or run {}", commands.format(" and "))
}
