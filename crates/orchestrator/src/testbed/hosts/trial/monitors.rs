//! The jobs that watch the hosts while a trial's traffic runs, and the collectors' jobs beside them.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;

use super::host_pair::HostPair;
use super::traffic::{Traffic, keep_job_output};
use crate::collector::COUNTERS_JOB;
use crate::host::{Host, Job, StopSignal};
use crate::measure::file_names;
use crate::measure::snapshot::CLOSED_SOCKETS_JOB;
use crate::testbed::TrialOutput;

/// Matches the words of `ss -i` that are kept of a socket: the ends of its two addresses, and its counts.
pub(super) const SOCKET_WORDS: &str = "[0-9][]]?:[0-9]+|bytes_(acked|received):[0-9]+";

/// One host's jobs start in a single command, and stop in another.
pub(super) struct Monitors {
    /// On each host, the job that watches its NIC comes first. Both are empty with DPDK, and for a disk.
    on_dut: Vec<Job>,
    on_generator: Vec<Job>,
    /// These run on the DUT.
    collectors: Vec<Job>,
}

impl Monitors {
    pub fn new(hosts: &HostPair<'_>, traffic: &Traffic, collectors: Vec<Job>) -> Self {
        let mut monitors = Self { on_dut: Vec::new(), on_generator: Vec::new(), collectors };
        // DPDK takes both ends of the link down as it starts, so watching them would tell nothing.
        let (Some(generator), true) = (&hosts.generator, traffic.plan.bypassed.is_empty()) else {
            return monitors;
        };
        let watch_nic =
            |host: &Host| script_job("monitor", include_str!("monitor.sh"), &[&host.machine.interface.name]);
        monitors.on_dut.push(watch_nic(hosts.dut));
        monitors.on_generator.push(watch_nic(generator));
        if traffic.counts_closed_sockets() {
            let script = include_str!("closed-sockets.sh");
            monitors.on_dut.push(script_job(
                CLOSED_SOCKETS_JOB,
                script,
                &[&traffic.goodput_filter, SOCKET_WORDS],
            ));
        }
        monitors
    }

    pub fn watch_the_nics(&self) -> bool {
        !self.on_dut.is_empty()
    }

    /// Whether the IOMMU's counters are sampled by a job, for whose samples the window's edges wait.
    pub fn has_counters_job(&self) -> bool {
        self.collectors.iter().any(|job| job.name == COUNTERS_JOB)
    }

    pub async fn start(&self, hosts: &mut HostPair<'_>, limit: Duration) -> Result<()> {
        let start = async |host: &mut Host| {
            let jobs = self.jobs(host.role());
            host.jobs().start(&jobs, limit).await
        };
        hosts.on_each(start).await.map(drop)
    }

    /// Stops the jobs, and keeps what they wrote.
    pub async fn stop(&self, hosts: &mut HostPair<'_>, output: &mut TrialOutput) -> Result<()> {
        let stop = async |host: &mut Host| {
            let jobs = self.jobs(host.role());
            host.jobs().stop(&jobs, Duration::ZERO).await
        };
        let (of_dut, of_generator) = hosts.on_each(stop).await?;
        for (job, written) in self.collectors.iter().zip(of_dut.iter().skip(self.on_dut.len())) {
            keep_job_output(output, Role::Dut, job, written);
        }
        for (role, written) in [(Role::Dut, of_dut), (Role::Generator, of_generator.unwrap_or_default())] {
            if self.watch_the_nics()
                && let Some(nic_monitor) = written.into_iter().next()
            {
                output.raw.insert(file_names::changes(role), nic_monitor.stdout);
            }
        }
        Ok(())
    }

    fn jobs(&self, role: Role) -> Vec<Job> {
        match role {
            Role::Dut => [&self.on_dut[..], &self.collectors].concat(),
            Role::Generator => self.on_generator.clone(),
        }
    }
}

fn script_job(name: &str, script: &str, arguments: &[&str]) -> Job {
    let argv = ["sh", "-c", script, name].iter().chain(arguments).map(ToString::to_string).collect();
    Job { name: name.into(), argv, stop: StopSignal::Term }
}
