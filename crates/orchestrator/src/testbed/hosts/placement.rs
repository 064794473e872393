//! Which CPUs run a host's workload, and which take its NIC's interrupts.

use iommu_lab_types::{Settings, Value};
use itertools::Itertools;

use super::session::HostSession;
use crate::factor::traffic::DPDK_DRIVER;
use crate::factor::tuning::{IRQ_AFFINITY, IrqAffinity, NUMA, Node};
use crate::factor::{CORES, WORKLOAD};

impl HostSession<'_> {
    /// The CPUs that `cores` and `numa` confine this host's workload to.
    pub fn cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let Some(cpus) = self.chosen_cpus(point)? else { return Ok(None) };
        let role = self.role();
        let isolated = cpus.iter().filter(|cpu| self.host.machine.isolated_cpus.contains(cpu)).collect_vec();
        // DPDK puts each of its threads on a CPU itself. Other programs leave that to the scheduler.
        let pins_its_threads = point.contains_key(&role.key(DPDK_DRIVER))
            || point.get(WORKLOAD).and_then(Value::as_str) == Some("testpmd");
        if cpus.len() > 1 && !isolated.is_empty() && !pins_its_threads {
            let cores = role.key(CORES);
            return Err(format!(
                "the {role}'s workload would get {} CPUs, of which `isolcpus` keeps the scheduler from using {}; lower `{cores}`, or boot without `isolcpus`",
                cpus.len(),
                isolated.iter().join(",")
            ));
        }
        Ok(Some(cpus))
    }

    fn chosen_cpus(&self, point: &Settings) -> Result<Option<Vec<u32>>, String> {
        let role = self.role();
        let (cores, node) = (
            point.get(&role.key(CORES)).and_then(Value::as_u32),
            point.get(&role.key(NUMA)).and_then(Value::as_name),
        );
        let cpus = match node {
            Some(node) => self.node_cpus(node, NUMA)?,
            // A number of cores is true on any node.
            None => &self.host.machine.nic_cpus,
        };
        let Some(cores) = cores else { return Ok(node.map(|_| self.without_isolated(cpus))) };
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
        let (role, workload) = (self.role(), self.chosen_cpus(point)?);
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
                let local = self.node_cpus(Node::Local, IRQ_AFFINITY)?;
                local.iter().copied().filter(|cpu| !workload.contains(cpu)).collect_vec()
            }
        };
        if cpus.is_empty() {
            return Err(format!(
                "{IRQ_AFFINITY}=spare: the workload has every CPU of the {role}'s NIC's node; lower `cores`"
            ));
        }
        Ok(Some(cpus))
    }

    /// Leaves the isolated CPUs out, unless there are no others.
    fn without_isolated(&self, cpus: &[u32]) -> Vec<u32> {
        let isolated = &self.host.machine.isolated_cpus;
        let balanced = cpus.iter().copied().filter(|cpu| !isolated.contains(cpu)).collect_vec();
        if balanced.is_empty() { cpus.to_vec() } else { balanced }
    }

    fn node_cpus(&self, node: Node, factor: &str) -> Result<&[u32], String> {
        match (node, &self.host.machine) {
            (Node::Local, machine) => match machine.doubt_about_nic_node() {
                Some(doubt) => {
                    Err(format!("{factor} needs the NIC's own CPUs, and on the {} {doubt}", self.role()))
                }
                None if machine.nic_cpus.is_empty() => Err(format!(
                    "{factor} needs the NIC's own CPUs, and on the {} they are offline or outside our cpuset",
                    self.role()
                )),
                None => Ok(&machine.nic_cpus),
            },
            (Node::Remote, machine) if !machine.remote_cpus.is_empty() => Ok(&machine.remote_cpus),
            _ => Err(format!(
                "{factor}=remote: the {} has no NUMA node that is known not to be its NIC's",
                self.role()
            )),
        }
    }
}
