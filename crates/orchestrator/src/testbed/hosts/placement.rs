//! Which CPUs run a host's workload, and which take its NIC's interrupts. Nothing here contacts a host.

use iommu_lab_types::column::{CORES, IRQ_AFFINITY, NUMA};
use iommu_lab_types::{IrqAffinity, NumaNode, Role, Settings, Value};
use itertools::Itertools;

use crate::host::{Machine, Nic};
use crate::workload::Load;

/// Its methods fail with the reason why this host cannot give what the point asks for.
pub(super) struct Placement<'a> {
    pub role: Role,
    pub machine: &'a Machine,
    pub nic: &'a Nic,
}

impl Placement<'_> {
    /// Returns the CPUs that `cores` and `numa` confine the workload to, or `None` if the point names neither.
    pub fn workload_cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let Some(cpus) = self.chosen_cpus(point)? else { return Ok(None) };
        let role = self.role;
        let isolated = cpus.iter().filter(|cpu| self.machine.isolated_cpus.contains(cpu)).collect_vec();
        // The scheduler spreads no threads over isolated CPUs, so only a workload that pins them can use those.
        if cpus.len() > 1 && !isolated.is_empty() && !Load::from_point(point)?.pins_its_threads(role) {
            return Err(format!(
                "the {role}'s workload would get {} CPUs, of which `isolcpus` keeps the scheduler from using {}; lower `{}`, or boot without `isolcpus`",
                cpus.len(),
                isolated.iter().join(","),
                role.key(CORES)
            ));
        }
        Ok(Some(cpus))
    }

    /// Returns the CPUs to spread the interrupts over, or `None` to leave them where they are. By default
    /// they follow a workload that is confined.
    pub fn irq_cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let role = self.role;
        let workload_cpus = self.chosen_cpus(point)?;
        let Some(affinity) = point.get(&role.key(IRQ_AFFINITY)).and_then(Value::as_name) else {
            return Ok(workload_cpus);
        };
        if self.nic.irqs.is_empty() {
            return Err(format!("{IRQ_AFFINITY}: the {role}'s NIC has no interrupts of its own"));
        }
        let workload_cpus = workload_cpus.unwrap_or_else(|| self.machine.online_cpus.clone());
        let cpus = match affinity {
            IrqAffinity::Workload => workload_cpus,
            IrqAffinity::Local => self.node_cpus(NumaNode::Local, IRQ_AFFINITY)?.to_vec(),
            IrqAffinity::Remote => self.node_cpus(NumaNode::Remote, IRQ_AFFINITY)?.to_vec(),
            IrqAffinity::Spare => {
                let local = self.node_cpus(NumaNode::Local, IRQ_AFFINITY)?;
                local.iter().copied().filter(|cpu| !workload_cpus.contains(cpu)).collect_vec()
            }
        };
        if cpus.is_empty() {
            return Err(format!(
                "{IRQ_AFFINITY}=spare: the workload has every CPU of the {role}'s NIC's node; lower `cores`"
            ));
        }
        Ok(Some(cpus))
    }

    fn chosen_cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let role = self.role;
        let device = self.machine.device();
        let cores = point.get(&role.key(CORES)).and_then(Value::as_u32);
        let node = point.get(&role.key(NUMA)).and_then(Value::as_name);
        let candidates = match node {
            Some(node) => self.node_cpus(node, NUMA)?,
            // A number of cores is a true label on any node, so it does not matter if this one is uncertain.
            None => &device.pci().local_cpus,
        };
        let Some(cores) = cores else {
            return Ok(if node.is_some() { Some(self.without_isolated(candidates)) } else { None });
        };
        if let Some(cpus) = candidates.get(..cores as usize) {
            return Ok(Some(cpus.to_vec()));
        }
        let place = if node == Some(NumaNode::Remote) {
            format!("the {role}'s other node")
        } else {
            format!("the node of the {role}'s {}", device.kind())
        };
        Err(format!("cores={cores}: {place} has {} CPUs", candidates.len()))
    }

    /// Leaves the isolated CPUs out, unless there are no others.
    fn without_isolated(&self, cpus: &[u32]) -> Vec<u32> {
        let others =
            cpus.iter().copied().filter(|cpu| !self.machine.isolated_cpus.contains(cpu)).collect_vec();
        if others.is_empty() { cpus.to_vec() } else { others }
    }

    /// Returns the usable CPUs of a node, best first. `factor` is the one that asks, for the message.
    fn node_cpus(&self, node: NumaNode, factor: &str) -> Result<&[u32], String> {
        let role = self.role;
        let device = self.machine.device();
        let kind = device.kind();
        match node {
            NumaNode::Local => {
                let cause = match self.machine.why_local_cpus_are_unknown() {
                    Some(cause) => cause,
                    None if device.pci().local_cpus.is_empty() => {
                        "they are offline or outside our cpuset".into()
                    }
                    None => return Ok(&device.pci().local_cpus),
                };
                Err(format!("{factor} needs the {kind}'s own CPUs, and on the {role} {cause}"))
            }
            NumaNode::Remote if self.machine.remote_cpus.is_empty() => Err(format!(
                "{factor}=remote: the {role} has no NUMA node that is known not to be its {kind}'s"
            )),
            NumaNode::Remote => Ok(&self.machine.remote_cpus),
        }
    }
}
