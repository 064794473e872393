//! Jobs that watch the hosts while a trial's traffic runs.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::monitor::{self, NicChange};
use iommu_lab_types::Role;
use tokio::join;

use super::LabSession;
use super::reports::keep;
use super::session::HostSession;
use super::traffic::Traffic;
use crate::base::error::both;
use crate::host::{Job, JobOutput, StopSignal};
use crate::testbed::TrialOutput;

/// The job that notes the bytes of connections as they close.
pub(super) const CLOSED_SOCKETS: &str = "closed-sockets";
/// The words of `ss -i` that are kept of a socket: the ends of its two addresses, and its counts.
pub(super) const SOCKET_WORDS: &str = "[0-9][]]?:[0-9]+|bytes_(acked|received):[0-9]+";

/// What others changed on the hosts meanwhile.
#[derive(Default)]
pub(super) struct Changes {
    /// False until the hosts are set up, and with DPDK. The NICs' changes are then our own.
    pub is_watched: bool,
    pub nic: Option<(Role, NicChange)>,
    pub firewall: Option<Role>,
}

/// The monitors of one host. The one for its NIC comes first.
fn jobs(session: &HostSession<'_>, traffic: &Traffic) -> Vec<Job> {
    let job = |name: &str, script: &str, arguments: &[&str]| Job {
        name: name.into(),
        argv: ["sh", "-c", script, name].iter().chain(arguments).map(ToString::to_string).collect(),
        stop: StopSignal::Term,
    };
    let mut jobs = Vec::new();
    // DPDK takes both ends of the link down as it starts.
    if traffic.arrangement.bypassed.is_empty() {
        jobs.push(job("monitor", include_str!("monitor.sh"), &[&session.host.machine.nic]));
        if session.role() == Role::Dut && traffic.has_short_connections() {
            jobs.push(job(
                CLOSED_SOCKETS,
                include_str!("closed-sockets.sh"),
                &[&traffic.filter, SOCKET_WORDS],
            ));
        }
    }
    jobs
}

impl LabSession<'_> {
    /// `collector` starts on the DUT in the same step.
    pub(super) async fn start_monitors(&mut self, traffic: &Traffic, collector: &[Job]) -> Result<()> {
        let on_dut = [jobs(&self.dut, traffic), collector.to_vec()].concat();
        let on_generator = jobs(&self.generator, traffic);
        both(join!(
            self.dut.host.start_jobs(&on_dut, traffic.limit),
            self.generator.host.start_jobs(&on_generator, traffic.limit)
        ))
        .map(drop)
    }

    /// Notes in `changes` what the monitors saw, and returns what the collector wrote.
    pub(super) async fn stop_monitors(
        &mut self,
        traffic: &Traffic,
        collector: &[Job],
        changes: &mut Changes,
        evidence: &mut TrialOutput,
    ) -> Result<JobOutput> {
        let on_dut = [jobs(&self.dut, traffic), collector.to_vec()].concat();
        let on_generator = jobs(&self.generator, traffic);
        let (mut by_dut, by_generator) = both(join!(
            self.dut.host.stop_jobs(&on_dut, Duration::ZERO),
            self.generator.host.stop_jobs(&on_generator, Duration::ZERO)
        ))?;
        let mut samples = JobOutput::default();
        if let Some(job) = collector.first() {
            samples = by_dut.pop().unwrap_or_default();
            keep(evidence, Role::Dut, job, &samples);
        }
        for (session, outputs) in [(&self.dut, by_dut), (&self.generator, by_generator)] {
            let Some(JobOutput { stdout: events, .. }) = outputs.into_iter().next() else { continue };
            let role = session.role();
            changes.is_watched = true;
            let change = monitor::nic_change(&events, session.base.address, session.base.nic.settings.mtu);
            changes.nic = changes.nic.or(change.map(|change| (role, change)));
            changes.firewall = changes.firewall.or(monitor::has_firewall_changed(&events).then_some(role));
            evidence.raw.insert(format!("{role}.changes.txt"), events);
        }
        Ok(samples)
    }
}
