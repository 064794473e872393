//! Which CPUs run a host's workload, and which take its NIC's interrupts.

use iommu_lab_types::{Settings, Value};
use itertools::Itertools;

use super::bench::Bench;
use crate::factor::CORES;
use crate::factor::tuning::{IRQ_AFFINITY, IrqAffinity, NUMA, Node};

impl Bench<'_> {
    /// The CPUs that `cores` and `numa` confine this host's workload to.
    pub fn cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let role = self.role();
        let (cores, node) = (
            point.get(&role.key(CORES)).and_then(Value::as_u32),
            point.get(&role.key(NUMA)).and_then(Value::as_name),
        );
        let cpus = self.node_cpus(node.unwrap_or(Node::Local), NUMA)?;
        let Some(cores) = cores else { return Ok(node.map(|_| cpus.to_vec())) };
        let place = if node == Some(Node::Remote) {
            format!("the {role}'s other node")
        } else {
            format!("the node of the {role}'s NIC")
        };
        Ok(Some(
            cpus.get(..cores as usize)
                .ok_or_else(|| format!("cores={cores}: {place} has {} CPUs", cpus.len()))?
                .to_vec(),
        ))
    }

    /// The CPUs to deal the interrupts out to; by default those that the workload is confined to.
    pub fn irq_cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let (role, workload) = (self.role(), self.cpus(point)?);
        let Some(affinity) = point.get(&role.key(IRQ_AFFINITY)).and_then(Value::as_name) else {
            return Ok(workload);
        };
        if self.base.nic.irqs.is_empty() {
            return Err(format!("{IRQ_AFFINITY}: the {role}'s NIC has no interrupts of its own"));
        }
        let workload = workload.unwrap_or_else(|| self.host.machine.online_cpus.clone());
        let cpus = match affinity {
            IrqAffinity::Workload => workload,
            IrqAffinity::Local => self.node_cpus(Node::Local, IRQ_AFFINITY)?.to_vec(),
            IrqAffinity::Remote => self.node_cpus(Node::Remote, IRQ_AFFINITY)?.to_vec(),
            IrqAffinity::Spare => {
                self.host.machine.nic_cpus.iter().copied().filter(|cpu| !workload.contains(cpu)).collect_vec()
            }
        };
        if cpus.is_empty() {
            return Err(format!(
                "{IRQ_AFFINITY}=spare: the workload has every CPU of the {role}'s NIC's node; lower `cores`"
            ));
        }
        Ok(Some(cpus))
    }

    fn node_cpus(&self, node: Node, factor: &str) -> Result<&[u32], String> {
        match (node, &self.host.machine) {
            (Node::Local, machine) => Ok(&machine.nic_cpus),
            (Node::Remote, machine) if !machine.remote_cpus.is_empty() => Ok(&machine.remote_cpus),
            _ => Err(format!(
                "{factor}=remote: the {} has no NUMA node that is known not to be its NIC's",
                self.role()
            )),
        }
    }
}
