//! Starts a point's traffic between the hosts, and stops it.

use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::{Direction, Role};
use itertools::Itertools;
use tokio::time::Instant;

use super::host_pair::HostPair;
use super::readiness;
use crate::base::each_host::in_order;
use crate::base::error::unsupported;
use crate::host::{Host, Job, JobOutput, STOP_GRACE, StopSignal, ending};
use crate::measure::ToolOutputs;
use crate::measure::file_names::{self, Stream};
use crate::shell::{self, Command};
use crate::testbed::TrialOutput;
use crate::workload::{Goodput, Load, Program, Sender, Side, WorkloadPlan};

/// How long a server may take to report. iperf's does so once its clients' last bytes have arrived.
pub(super) const REPORT_PATIENCE: Duration = Duration::from_secs(2);
/// The same for flows that the kernel paces, which could take seconds to send what their sockets hold.
const PACED_PATIENCE: Duration = Duration::from_millis(200);
/// How long a user's own client may take to finish and print its figures.
const END_PATIENCE: Duration = Duration::from_secs(45);

/// A workload's plan for these two hosts.
pub(super) struct Traffic {
    pub load: Load,
    pub plan: WorkloadPlan,
    /// The programs as they run during the warm-up.
    pub warmup_programs: Vec<Program>,
    /// The filter with which `ss` selects the sockets that carry the goodput, on either host.
    pub goodput_filter: String,
    /// The filter for all of the workload's sockets.
    pub workload_filter: String,
    pub path_mtu: u32,
    /// The longest that any program may run.
    pub limit: Duration,
    pub dut_cpus: CpuPlacement,
    pub generator_cpus: CpuPlacement,
}

/// Where a point puts a host's work.
#[derive(Default)]
pub(super) struct CpuPlacement {
    /// The workload's CPUs, or `None` if it may use every CPU.
    pub workload: Option<Vec<u32>>,
    pub interrupts: Vec<u32>,
}

/// What carries the goodput.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Transport {
    Tcp,
    Udp,
    /// Plain frames or a disk's requests, which belong to no socket.
    NoSocket,
}

impl Transport {
    /// Returns the option with which `ss` lists such flows.
    pub fn ss_option(self) -> &'static str {
        match self {
            Self::Tcp => "--tcp",
            Self::Udp => "--udp",
            Self::NoSocket => "",
        }
    }
}

/// What the traffic is like.
impl Traffic {
    pub fn cpus(&self, role: Role) -> &CpuPlacement {
        match role {
            Role::Dut => &self.dut_cpus,
            Role::Generator => &self.generator_cpus,
        }
    }

    /// Returns the CPUs of the workload, of its single programs and of the interrupts, if it is confined.
    pub fn cpus_in_use(&self, role: Role) -> Option<Vec<u32>> {
        let placement = self.cpus(role);
        let programs = self.plan.programs.iter().filter(|program| program.role == role);
        let of_programs = programs.flat_map(|program| program.cpus.iter().flatten());
        let all = placement.workload.as_ref()?.iter().chain(of_programs).chain(&placement.interrupts);
        Some(all.copied().unique().collect())
    }

    pub fn transport(&self) -> Transport {
        match self.plan.goodput {
            Goodput::Streams | Goodput::Claimed => Transport::Tcp,
            Goodput::Datagrams(_) => Transport::Udp,
            Goodput::Frames(_) | Goodput::DiskReads(_) => Transport::NoSocket,
        }
    }

    pub fn has_meters(&self) -> bool {
        self.meter_role().is_some()
    }

    /// Returns the host that runs the meters, which are the clients that have figures of their own.
    pub fn meter_role(&self) -> Option<Role> {
        self.programs(Side::Meter).next().map(|program| program.role)
    }

    /// Whether connections may open and close within the window, as those of a user's own client can.
    pub fn counts_closed_sockets(&self) -> bool {
        self.plan.goodput == Goodput::Claimed && self.plan.bypassed.is_empty()
    }

    /// Whether the servers end with a total of the datagrams that they received.
    pub fn reports_its_datagrams(&self) -> bool {
        self.load.servers_end_with_their_clients() && self.transport() == Transport::Udp
    }

    /// Whether this host's sender waits for its next write in a busy loop, which fills its CPUs at any rate.
    pub fn spins_on(&self, role: Role) -> bool {
        let sends = if role == Role::Dut { Direction::Tx } else { Direction::Rx };
        self.plan.sender == Sender::Spinning && self.load.directions().contains(&sends)
    }

    /// Whether the hosts' NICs and settings stay as they are when the traffic stops.
    pub fn leaves_the_hosts_alone(&self) -> bool {
        self.plan.fixtures.is_empty() && self.plan.bypassed.is_empty()
    }

    /// Returns the jobs of one side, the DUT's first, which is also the order of their outputs.
    pub fn jobs_of_both_hosts(&self, side: Side) -> impl Iterator<Item = (Role, Job)> {
        let jobs_on = move |role| self.jobs(role, side).into_iter().map(move |job| (role, job));
        Role::BOTH.into_iter().flat_map(jobs_on)
    }

    fn programs(&self, side: Side) -> impl Iterator<Item = &Program> {
        self.plan.programs.iter().filter(move |program| program.side == side)
    }

    fn jobs(&self, role: Role, side: Side) -> Vec<Job> {
        self.programs(side).filter(|program| program.role == role).map(Program::job).collect()
    }
}

/// Starting it.
impl Traffic {
    /// Readies the hosts for the workload, and returns once its servers and clients run.
    pub async fn start(&self, hosts: &mut HostPair<'_>, patience: Duration) -> Result<()> {
        for (role, module) in &self.plan.modules {
            hosts.host(*role)?.modules().load(module).await?;
        }
        for (role, fixture) in &self.plan.fixtures {
            let fixture = std::slice::from_ref(fixture);
            if let Some((_, cause)) = hosts.host(*role)?.knobs().set(fixture).await?.mismatch(fixture) {
                return Err(unsupported(format!("the {role} cannot be prepared for {}: {cause}", self.load)));
            }
        }
        self.start_side(hosts, &self.plan.programs, Side::Server, patience).await?;
        self.start_side(hosts, &self.plan.programs, Side::Client, patience).await
    }

    /// Returns the time at which the traffic will be warm. Meters are run until then and stopped, so
    /// that their figures leave the warm-up out.
    pub async fn warm_up(
        &self,
        hosts: &mut HostPair<'_>,
        warmup: Duration,
        patience: Duration,
        tools: &mut ToolOutputs,
    ) -> Result<Instant> {
        let (Some(role), false) = (self.meter_role(), warmup.is_zero()) else {
            return Ok(Instant::now() + warmup);
        };
        self.start_side(hosts, &self.warmup_programs, Side::Meter, patience).await?;
        hosts.idle_until(Instant::now() + warmup).await?;
        let meters = self.stop_side(hosts, Side::Meter, Duration::ZERO, &mut TrialOutput::default()).await?;
        if let Some(status) = meters.iter().find_map(|meter| meter.own_ending.clone()) {
            tools.meters = meters;
            bail!("the client ended {} during the warm-up", ending(&status));
        }
        // On a full link, their last requests would otherwise arrive within the window.
        let wait = Command::new("wait for the warm-up's connections", include_str!("await-closing.sh"));
        if self.plan.ports > 0 {
            hosts.host(role)?.run(wait.arg(&self.goodput_filter)).await?;
        }
        Ok(Instant::now())
    }

    pub async fn start_meters(&self, hosts: &mut HostPair<'_>, patience: Duration) -> Result<()> {
        self.start_side(hosts, &self.plan.programs, Side::Meter, patience).await
    }

    /// Starts those of `programs` that are of this side, and waits up to `patience` until they are ready.
    async fn start_side(
        &self,
        hosts: &mut HostPair<'_>,
        programs: &[Program],
        side: Side,
        patience: Duration,
    ) -> Result<()> {
        let began = Instant::now();
        let programs = programs.iter().filter(|program| program.side == side).collect_vec();
        if programs.is_empty() {
            return Ok(());
        }
        let start = async |host: &mut Host| {
            let own = programs.iter().filter(|program| program.role == host.role());
            let jobs = own.map(|program| program.job()).collect_vec();
            host.jobs().start(&jobs, self.limit).await
        };
        hosts.on_each(start).await?;
        readiness::wait(hosts, self, &programs, side, began, patience).await
    }
}

/// Stopping it. Each method keeps what the programs wrote among the raw files.
impl Traffic {
    /// With `may_finish`, a meter that ends by itself is waited for.
    pub async fn stop_meters(
        &self,
        hosts: &mut HostPair<'_>,
        may_finish: bool,
        output: &mut TrialOutput,
    ) -> Result<Vec<JobOutput>> {
        let ends_by_itself = self.plan.programs.iter().any(|program| program.stop == StopSignal::AfterItsEnd);
        let patience = if ends_by_itself && may_finish { END_PATIENCE } else { Duration::ZERO };
        self.stop_side(hosts, Side::Meter, patience, output).await
    }

    /// Tells a host's clients to end, which takes them a while. `stop` must follow.
    pub async fn dismiss_clients(&self, host: &mut Host) -> Result<()> {
        let jobs = self.jobs(host.role(), Side::Client);
        host.jobs().dismiss(&jobs).await
    }

    /// Stops the clients and the servers. A server that reports by itself gets `patience` for that.
    pub async fn stop(
        &self,
        hosts: &mut HostPair<'_>,
        patience: Duration,
        tools: &mut ToolOutputs,
        output: &mut TrialOutput,
    ) -> Result<()> {
        let paced_patience = patience.min(PACED_PATIENCE);
        let patience = if self.load.servers_end_with_their_clients() { patience } else { Duration::ZERO };
        if self.plan.sender == Sender::Draining {
            // The servers' end resets the connections, and so lets the clients end too.
            hosts.on_each(async |host| self.dismiss_clients(host).await).await?;
            tools.servers = self.stop_side(hosts, Side::Server, paced_patience, output).await?;
            tools.clients = self.stop_side(hosts, Side::Client, Duration::ZERO, output).await?;
        } else if self.transport() == Transport::Tcp && !patience.is_zero() {
            // These servers end when their clients have, so neither host needs to wait for the other.
            let stop_both_sides = async |host: &mut Host| {
                let clients = self.stop_on(host, Side::Client, Duration::ZERO).await?;
                Ok((clients, self.stop_on(host, Side::Server, STOP_GRACE + patience).await?))
            };
            let (clients, servers): (Vec<_>, Vec<_>) =
                in_order(hosts.on_each(stop_both_sides).await?).unzip();
            tools.clients = self.keep(Side::Client, clients.concat(), output);
            tools.servers = self.keep(Side::Server, servers.concat(), output);
        } else {
            tools.clients = self.stop_side(hosts, Side::Client, Duration::ZERO, output).await?;
            tools.servers = self.stop_side(hosts, Side::Server, patience, output).await?;
        }
        Ok(())
    }

    async fn stop_side(
        &self,
        hosts: &mut HostPair<'_>,
        side: Side,
        patience: Duration,
        output: &mut TrialOutput,
    ) -> Result<Vec<JobOutput>> {
        let written = hosts.on_each(async |host| self.stop_on(host, side, patience).await).await?;
        Ok(self.keep(side, in_order(written).concat(), output))
    }

    async fn stop_on(&self, host: &mut Host, side: Side, patience: Duration) -> Result<Vec<JobOutput>> {
        let jobs = self.jobs(host.role(), side);
        host.jobs().stop(&jobs, patience).await
    }

    fn keep(&self, side: Side, written: Vec<JobOutput>, output: &mut TrialOutput) -> Vec<JobOutput> {
        for ((role, job), written) in self.jobs_of_both_hosts(side).zip(&written) {
            keep_job_output(output, role, &job, written);
        }
        written
    }
}

/// Stores a job's command and what it wrote among the trial's raw files.
pub(super) fn keep_job_output(output: &mut TrialOutput, role: Role, job: &Job, written: &JobOutput) {
    let command = format!("{role}.{}: {}\n", job.name, shell::join(&job.argv));
    output.raw.append(file_names::COMMANDS.into(), &command);
    if written.is_cut() {
        output.warnings.push(format!("a tool on the {role} printed so much that only its end is kept"));
    }
    for (stream, text) in [
        (Stream::Stdout, &written.stdout),
        (Stream::Stderr, &written.stderr),
        (Stream::Samples, &written.samples),
    ] {
        output.raw.insert(file_names::job(role, &job.name, stream), text.clone());
    }
}
