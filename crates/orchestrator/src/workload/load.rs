//! A point's traffic, with its workload's defaults filled in. It follows from the point alone.

use std::fmt;
use std::str::FromStr;

use iommu_lab_types::catalogue::{self, Scope};
use iommu_lab_types::{
    Direction, GENERATOR_PREFIX, Gbps, Metrics, Protocol, Role, Settings, Value, WorkloadName, column,
};

use super::{HostWideChanges, RequestShape, Tool, Workload};
use crate::host::JobOutput;

/// It displays as its workload's name.
#[derive(Clone)]
pub struct Load {
    name: WorkloadName,
    pub(super) workload: &'static dyn Workload,
    pub protocol: Protocol,
    pub direction: Direction,
    pub rate: Option<Gbps>,
    pub point: Settings,
}

impl Load {
    /// Fails if the point has a name that this release does not know, as a stored point can.
    pub fn from_point(point: &Settings) -> Result<Self, String> {
        let name: WorkloadName = parse_name(point, column::WORKLOAD)?;
        let mut load = Self {
            name,
            workload: super::named(name),
            protocol: parse_name(point, column::PROTOCOL)?,
            direction: parse_name(point, column::DIRECTION)?,
            rate: point.get(column::RATE_GBPS).and_then(Value::as_f64).map(Gbps),
            point: point.clone(),
        };
        if !point.contains_key(column::DIRECTION) || !load.takes(column::DIRECTION) {
            load.direction = load.workload.direction(&load);
        }
        Ok(load)
    }

    /// Returns a whole-number factor, if the point names it.
    pub(super) fn named_number(&self, factor: &str) -> Option<u32> {
        self.point.get(factor).and_then(Value::as_u32)
    }

    /// Returns one of the workload's numeric factors: the point's value, else the default.
    pub fn number(&self, factor: &str) -> u32 {
        let own_default = self.workload.own_defaults().iter().find(|(name, _)| *name == factor);
        self.named_number(factor)
            .or(own_default.map(|(_, value)| *value))
            .or_else(|| default_of(factor)?.as_u32())
            .unwrap_or(0)
    }

    fn takes(&self, factor: &str) -> bool {
        self.workload.numeric_factors().contains(&factor) || self.workload.takes(self, factor)
    }

    /// Refuses a factor that this workload would ignore, since the trial would then have a false label.
    pub fn check(&self) -> Result<(), String> {
        let in_force = self.settings();
        for (key, value) in &self.point {
            if key.starts_with(GENERATOR_PREFIX) && !self.needs(Role::Generator) {
                return Err(format!(
                    "{key}={value}: {self} runs without a generator; add --unset {key}, or exclude the pair"
                ));
            }
            if !shapes_traffic(key) || self.takes(key) {
                continue;
            }
            // A workload that takes no `protocol` runs on TCP, whatever the point says.
            let is_true_anyway = in_force.get(key) == Some(value)
                && (key != column::PROTOCOL || self.protocol == Protocol::Tcp);
            if is_true_anyway {
                continue;
            }
            return Err(if key == column::DIRECTION {
                format!(
                    "direction: with these settings, {self}'s payload goes {}; add --unset direction",
                    self.direction
                )
            } else {
                format!("{key}={value}: {self} does not take it; add --unset {key}, or exclude the pair")
            });
        }
        Ok(())
    }

    /// Returns the factors of the traffic as a trial records them, with the defaults filled in.
    pub fn settings(&self) -> Settings {
        let mut settings = Settings::new();
        settings.insert(column::WORKLOAD.into(), Value::text(self));
        settings.insert(column::DIRECTION.into(), Value::text(self.direction));
        if self.workload.has_known_protocol() {
            settings.insert(column::PROTOCOL.into(), Value::text(self.protocol));
        }
        for factor in self.workload.numeric_factors() {
            settings.insert((*factor).into(), self.number(factor).into());
        }
        settings
    }

    /// Returns `Rx`, `Tx`, or each of them.
    pub fn directions(&self) -> &'static [Direction] {
        match self.direction {
            Direction::Rx => &[Direction::Rx],
            Direction::Tx => &[Direction::Tx],
            Direction::Both => &[Direction::Rx, Direction::Tx],
        }
    }

    /// Whether the host of `role` takes part in the trial.
    pub fn needs(&self, role: Role) -> bool {
        self.workload.hosts().contains(&role)
    }

    /// Returns the programs that the host of `role` must have.
    pub fn tools(&self, role: Role) -> Vec<Tool> {
        let is_used = |tool: &Tool| self.needs(role) && self.workload.uses_tool(*tool, self, role);
        self.workload.all_tools().iter().copied().filter(is_used).collect()
    }

    /// Whether DPDK takes the NIC of `role` away from the kernel.
    pub fn bypasses_kernel(&self, role: Role) -> bool {
        self.names_dpdk_driver(role) || self.workload.bypasses_kernel(role)
    }

    /// Whether the programs on the host of `role` choose their own CPUs, as DPDK's do.
    pub fn pins_its_threads(&self, role: Role) -> bool {
        self.names_dpdk_driver(role) || self.workload.pins_its_threads()
    }

    pub(super) fn names_dpdk_driver(&self, role: Role) -> bool {
        self.point.contains_key(&role.key(column::DPDK_DRIVER))
    }

    /// Whether it changes something that a host's other users would feel, such as the loaded modules.
    pub fn changes_host_wide_state(&self, has_pci_device: bool) -> bool {
        match self.workload.host_wide_changes() {
            HostWideChanges::Never => false,
            HostWideChanges::WithPciDevice => has_pci_device,
            HostWideChanges::Always => true,
        }
    }

    /// See [`Workload::listener`].
    pub fn listener(&self) -> Option<Role> {
        self.workload.listener()
    }

    /// See [`Workload::can_probe_the_link`].
    pub fn can_probe_the_link(&self) -> bool {
        self.workload.can_probe_the_link()
    }

    /// See [`Workload::servers_end_with_their_clients`].
    pub fn servers_end_with_their_clients(&self) -> bool {
        self.workload.servers_end_with_their_clients()
    }

    /// See [`Workload::lighter_alternative`].
    pub fn lighter_alternative(&self) -> Option<WorkloadName> {
        self.workload.lighter_alternative()
    }

    /// See [`Workload::figures`].
    pub fn figures(&self, meters: &[JobOutput]) -> Result<Metrics, String> {
        self.workload.figures(self, meters)
    }

    /// See [`Workload::request_shape`].
    pub fn request_shape(&self, figures: &Metrics) -> Option<RequestShape> {
        self.workload.request_shape(self, figures)
    }
}

impl fmt::Display for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.name)
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Load").field(&self.point).finish()
    }
}

/// Whether it is up to the workload to make a key true. The testbed itself sees to `reset`.
fn shapes_traffic(key: &str) -> bool {
    catalogue::factor(key).is_some_and(|factor| {
        (factor.scope == Scope::Trial && factor.name != column::RESET) || factor.name == column::DPDK_DRIVER
    })
}

fn default_of(factor: &str) -> Option<Value> {
    catalogue::factor(factor)?.default.map(Value::from)
}

/// Returns the point's value of a factor that is one of a set of names, or else the factor's default.
fn parse_name<T: FromStr + strum::VariantNames>(point: &Settings, factor: &str) -> Result<T, String> {
    let value = point.get(factor).cloned().or_else(|| default_of(factor));
    let value = value.ok_or_else(|| format!("the point names no {factor}"))?;
    value.as_name().ok_or_else(|| format!("{factor}={value}: expected one of {}", T::VARIANTS.join(", ")))
}
