//! Starts a point's traffic between the hosts, and stops it.

use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::{Direction, Role};
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::LabSession;
use super::ports::PORTS;
use super::reports::{Reports, keep};
use super::session::HostSession;
use crate::base::error::{RunError, both, unsupported};
use crate::base::interrupt;
use crate::host::{Job, JobOutput, STOP_GRACE, StopSignal, ending};
use crate::shell::Command;
use crate::testbed::TrialOutput;
use crate::workload::{Goodput, Load, Program, Ready, Sender, Side, WorkloadPlan};

/// iperf's server reports once its clients' last bytes have arrived.
pub(super) const REPORT_PATIENCE: Duration = Duration::from_secs(2);
/// A flow that the kernel paces slowly takes seconds to send what its socket still holds.
const PACED_PATIENCE: Duration = Duration::from_millis(200);
/// For a user's client to finish and print.
const END_PATIENCE: Duration = Duration::from_secs(45);

pub(super) struct Traffic {
    pub load: Load,
    pub arrangement: WorkloadPlan,
    /// The programs as they run during the warm-up.
    pub warming: Vec<Program>,
    /// Selects the sockets that carry the goodput, on either host, for `ss`.
    pub filter: String,
    /// Selects all of the workload's.
    pub wide_filter: String,
    pub mtu: u32,
    pub limit: Duration,
    pub dut_cpus: Option<Vec<u32>>,
    pub generator_cpus: Option<Vec<u32>>,
    /// Those that a point puts either host's interrupts on.
    pub irq_cpus: Vec<(Role, u32)>,
}

impl Traffic {
    pub fn cpus(&self, role: Role) -> Option<&[u32]> {
        if role == Role::Dut { self.dut_cpus.as_deref() } else { self.generator_cpus.as_deref() }
    }

    /// All that work for the traffic, if it is confined: the workload's, its programs' own, and the interrupts'.
    pub fn cpus_in_use(&self, role: Role) -> Option<Vec<u32>> {
        let programs = self
            .arrangement
            .programs
            .iter()
            .filter(|program| program.role == role)
            .flat_map(|program| program.cpus.iter().flatten());
        let interrupts = self.irq_cpus.iter().filter(|(host, _)| *host == role).map(|(_, cpu)| cpu);
        Some(self.cpus(role)?.iter().chain(programs).chain(interrupts).copied().unique().collect())
    }

    /// The hosts that send.
    pub fn senders(&self) -> Vec<Role> {
        let sender = |way: &Direction| if *way == Direction::Rx { Role::Generator } else { Role::Dut };
        self.load.ways().iter().map(sender).collect()
    }

    /// The option with which `ss` lists the flows; empty if they have no sockets.
    pub fn family(&self) -> &'static str {
        match self.arrangement.goodput {
            Goodput::Streams | Goodput::Claimed => "--tcp",
            Goodput::Datagrams(_) => "--udp",
            Goodput::Frames(_) => "",
        }
    }

    /// Returns once the servers and clients run.
    pub async fn start(&self, pair: &mut LabSession<'_>, patience: Duration) -> Result<()> {
        for (role, module) in &self.arrangement.modules {
            pair.session(*role).host.load_module(module).await?;
        }
        for (role, fixture) in &self.arrangement.fixtures {
            let fixture = std::slice::from_ref(fixture);
            if let Some((_, cause)) = pair.session(*role).host.set_knobs(fixture).await?.mismatch(fixture) {
                return Err(unsupported(format!(
                    "the {role} cannot be readied for {}: {cause}",
                    self.load.name
                )));
            }
        }
        self.start_side(pair, &self.arrangement.programs, Side::Server, patience).await?;
        self.start_side(pair, &self.arrangement.programs, Side::Client, patience).await
    }

    pub fn has_meters(&self) -> bool {
        self.meter_role().is_some()
    }

    /// The host that runs the clients which have figures of their own.
    pub fn meter_role(&self) -> Option<Role> {
        let meter = self.arrangement.programs.iter().find(|program| program.side == Side::Meter);
        meter.map(|program| program.role)
    }

    /// Whether connections may open and close within the window, as those of a user's client can.
    pub fn has_short_connections(&self) -> bool {
        self.arrangement.goodput == Goodput::Claimed && self.arrangement.bypassed.is_empty()
    }

    /// Whether this host's sender waits for its next write in a busy loop, which fills its CPUs at any rate.
    pub fn spins_on(&self, role: Role) -> bool {
        self.arrangement.sender == Sender::Spinning && self.senders().contains(&role)
    }

    /// Returns when the traffic will be warm. Meters are run until then, and stopped.
    pub async fn warm_up(
        &self,
        pair: &mut LabSession<'_>,
        span: Duration,
        patience: Duration,
        reports: &mut Reports,
    ) -> Result<Instant> {
        let Some(role) = self.meter_role().filter(|_| !span.is_zero()) else {
            return Ok(Instant::now() + span);
        };
        let ran = async {
            self.start_side(pair, &self.warming, Side::Meter, patience).await?;
            pair.idle_until(Instant::now() + span).await
        };
        ran.await?;
        let meters = self.stop_side(pair, Side::Meter, Duration::ZERO, &mut TrialOutput::default()).await?;
        let Some(status) = meters.iter().find_map(|meter| meter.own_ending.clone()) else {
            // On a full link its last requests would otherwise arrive within the window.
            let command =
                Command::new("wait for the warm-up's connections", include_str!("await-closing.sh"));
            pair.session(role).host.run(command.arg(&self.filter)).await?;
            return Ok(Instant::now());
        };
        reports.meters = meters;
        bail!("the client ended {} during the warm-up", ending(&status))
    }

    pub async fn start_meters(&self, pair: &mut LabSession<'_>, patience: Duration) -> Result<()> {
        self.start_side(pair, &self.arrangement.programs, Side::Meter, patience).await
    }

    /// With `may_finish`, one that ends by itself is waited for.
    pub async fn stop_meters(
        &self,
        pair: &mut LabSession<'_>,
        may_finish: bool,
        evidence: &mut TrialOutput,
    ) -> Result<Vec<JobOutput>> {
        let ends = self.arrangement.programs.iter().any(|program| program.stop == StopSignal::AfterItsEnd);
        self.stop_side(
            pair,
            Side::Meter,
            if ends && may_finish { END_PATIENCE } else { Duration::ZERO },
            evidence,
        )
        .await
    }

    /// Whether the hosts' NICs and settings stay as they are when the traffic stops.
    pub fn leaves_the_hosts_alone(&self) -> bool {
        self.arrangement.fixtures.is_empty() && self.arrangement.bypassed.is_empty()
    }

    /// Tells the clients to end, which takes them a while. `stop` must follow.
    pub async fn dismiss(&self, session: &mut HostSession<'_>) -> Result<()> {
        session.host.dismiss_jobs(&self.jobs(session.role(), Side::Client)).await
    }

    fn jobs(&self, role: Role, side: Side) -> Vec<Job> {
        jobs_on(role, self.arrangement.programs.iter().filter(|program| program.side == side))
    }

    /// Stops the clients, then the servers, and undoes the fixtures.
    pub async fn stop(
        &self,
        pair: &mut LabSession<'_>,
        patience: Duration,
        reports: &mut Reports,
        evidence: &mut TrialOutput,
    ) -> Result<()> {
        if self.arrangement.sender == Sender::Draining {
            // The servers' end resets the connections, and so lets the clients end too.
            both(join!(self.dismiss(&mut pair.dut), self.dismiss(&mut pair.generator)))?;
            reports.servers =
                self.stop_side(pair, Side::Server, patience.min(PACED_PATIENCE), evidence).await?;
            reports.clients = self.stop_side(pair, Side::Client, Duration::ZERO, evidence).await?;
        } else if self.load.is_iperf() && self.arrangement.goodput == Goodput::Streams && !patience.is_zero()
        {
            // These servers end when their clients have, so neither host needs to wait for the other.
            let stop = async |session: &mut HostSession<'_>| {
                let clients = self.stop_on(session, Side::Client, Duration::ZERO).await?;
                Ok((clients, self.stop_on(session, Side::Server, STOP_GRACE + patience).await?))
            };
            let (dut, generator) = both(join!(stop(&mut pair.dut), stop(&mut pair.generator)))?;
            reports.clients = self.keep_all(Side::Client, [dut.0, generator.0], evidence);
            reports.servers = self.keep_all(Side::Server, [dut.1, generator.1], evidence);
        } else {
            reports.clients = self.stop_side(pair, Side::Client, Duration::ZERO, evidence).await?;
            let patience = if self.load.is_iperf() { patience } else { Duration::ZERO };
            reports.servers = self.stop_side(pair, Side::Server, patience, evidence).await?;
        }
        // The DUT lets go of a disk before the generator removes it.
        for role in [Role::Dut, Role::Generator] {
            if pair.session(role).host.release_fixtures().await? {
                *pair.is_link_checked = false;
                pair.session(role).refresh().await?;
            }
        }
        Ok(())
    }

    async fn start_side(
        &self,
        pair: &mut LabSession<'_>,
        programs: &[Program],
        side: Side,
        patience: Duration,
    ) -> Result<()> {
        let (deadline, programs) =
            (Instant::now() + patience, programs.iter().filter(|program| program.side == side).collect_vec());
        if programs.is_empty() {
            return Ok(());
        }
        let launch = async |session: &mut HostSession<'_>| {
            session.host.start_jobs(&jobs_on(session.role(), programs.iter().copied()), self.limit).await
        };
        both(join!(launch(&mut pair.dut), launch(&mut pair.generator)))?;
        let mut is_first_look = true;
        while let (Some(lacking), _) | (_, Some(lacking)) = both(join!(
            self.lacking(&mut pair.dut, &programs, side, is_first_look),
            self.lacking(&mut pair.generator, &programs, side, is_first_look)
        ))? {
            is_first_look = false;
            interrupt::check()?;
            if Instant::now() > deadline {
                let protocols = if self.family() == "--udp" { "TCP and UDP" } else { "TCP" };
                let hint = match side {
                    Side::Server => "`start_timeout` allows a slow one more".into(),
                    _ => format!(
                        "a firewall must allow {protocols} ports {} to {}",
                        PORTS.start(),
                        PORTS.end()
                    ),
                };
                bail!("the {side} is not ready after {} s, as {lacking} ({hint})", patience.as_secs());
            }
        }
        Ok(())
    }

    /// What is still missing on a host, after a short wait for it.
    async fn lacking(
        &self,
        session: &mut HostSession<'_>,
        programs: &[&Program],
        side: Side,
        is_first_look: bool,
    ) -> Result<Option<String>> {
        let role = session.role();
        let own = programs.iter().filter(|program| program.role == role);
        let (state, count, selection, filter) = if side == Side::Server {
            let listeners = own.clone().filter(|program| program.ready == Ready::Listening).count();
            (
                "listening",
                listeners,
                "--tcp --udp state listening state unconnected".to_owned(),
                &self.wide_filter,
            )
        } else {
            (
                "established",
                self.arrangement.connections,
                format!("{} state established", self.family()),
                &self.filter,
            )
        };
        let awaited = own
            .filter_map(|program| {
                if let Ready::Says(words) = &program.ready {
                    Some([program.job().name, words.clone()])
                } else {
                    None
                }
            })
            .collect_vec();
        // Later, a host with nothing to wait for is asked too, or its watcher would take the silence for our end.
        if is_first_look && count == 0 && awaited.is_empty() {
            return Ok(None);
        }
        let command =
            Command::new("wait for the flows", include_str!("await-ready.sh")).arg(session.host.jobs_dir());
        match session
            .host
            .run(command.arg(selection).arg(count).arg(filter).args(awaited.iter().flatten()))
            .await?
            .trim()
        {
            "ready" => Ok(None),
            ended if let Some(status) = ended.strip_prefix("ended ") => Err(RunError::Transient(format!(
                "the traffic tool on the {role} ended {} before its flows ran",
                ending(status)
            ))
            .into()),
            silent
                if let Some([_, words]) =
                    awaited.iter().find(|[job, _]| silent.strip_prefix("silent ") == Some(job)) =>
            {
                Ok(Some(format!("it has not printed `{words}` on the {role}")))
            }
            found => Ok(Some(format!("{found} of {count} sockets are {state} on the {role}"))),
        }
    }

    /// Keeps what they wrote.
    async fn stop_side(
        &self,
        pair: &mut LabSession<'_>,
        side: Side,
        patience: Duration,
        evidence: &mut TrialOutput,
    ) -> Result<Vec<JobOutput>> {
        let stop = async |session: &mut HostSession<'_>| self.stop_on(session, side, patience).await;
        let written = both(join!(stop(&mut pair.dut), stop(&mut pair.generator)))?;
        Ok(self.keep_all(side, written.into(), evidence))
    }

    async fn stop_on(
        &self,
        session: &mut HostSession<'_>,
        side: Side,
        patience: Duration,
    ) -> Result<Vec<JobOutput>> {
        session.host.stop_jobs(&self.jobs(session.role(), side), patience).await
    }

    /// `written` is the DUT's, then the generator's.
    fn keep_all(
        &self,
        side: Side,
        written: [Vec<JobOutput>; 2],
        evidence: &mut TrialOutput,
    ) -> Vec<JobOutput> {
        for (role, written) in [Role::Dut, Role::Generator].into_iter().zip(&written) {
            self.jobs(role, side)
                .iter()
                .zip(written)
                .for_each(|(job, output)| keep(evidence, role, job, output));
        }
        written.concat()
    }
}

fn jobs_on<'a>(role: Role, programs: impl Iterator<Item = &'a Program>) -> Vec<Job> {
    programs.filter(|program| program.role == role).map(Program::job).collect()
}
