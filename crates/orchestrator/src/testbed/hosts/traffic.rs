//! Starts a point's traffic between the hosts, and stops it.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use iommu_lab_types::{Direction, Settings};
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::Pair;
use super::bench::Bench;
use crate::factor::Role;
use crate::host::{Job, JobOutput, ending};
use crate::interrupt;
use crate::shell::{Command, join};
use crate::testbed::Evidence;
use crate::trouble::{Trouble, both, unsupported};
use crate::workload::{Load, Pacing, Protocol, Session};

/// What a firewall must let through between the two NICs.
const PORTS: RangeInclusive<u16> = 5201..=5712;
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(120);
/// A server reports once its clients' last bytes have arrived.
pub(super) const REPORT_PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Traffic {
    pub load: Load,
    pub pacing: Pacing,
    /// Each with the host that receives.
    sessions: Vec<(Role, Session)>,
    /// Selects the workload's sockets on either host, for `ss`.
    pub filter: String,
    dut_cpus: Option<Vec<u32>>,
    generator_cpus: Option<Vec<u32>>,
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Side {
    Server,
    Client,
}

impl Traffic {
    pub async fn plan(
        pair: &mut Pair<'_>,
        point: &Settings,
        window: Duration,
        limit: Duration,
    ) -> Result<Self> {
        let load = Load::of(point);
        let pacing = load.pacing(window, pair.path_mtu()).map_err(unsupported)?;
        let (dut_cpus, generator_cpus) =
            (pair.dut.cpus(point).map_err(unsupported)?, pair.generator.cpus(point).map_err(unsupported)?);
        let cpus = dut_cpus.as_ref().unwrap_or(&pair.dut.host.machine.online_cpus).len() as u32;
        let processes = load.workload().processes(load.flows, cpus.max(1));
        let ports = free_ports(pair, processes as usize * load.ways().len()).await?;
        let (dut, generator) = (pair.dut.base.address, pair.generator.base.address);
        let session = |((way, process), port): ((&Direction, u32), u16)| {
            let (role, sender, receiver) = if *way == Direction::Rx {
                (Role::Dut, generator, dut)
            } else {
                (Role::Generator, dut, generator)
            };
            let flows = load.flows / processes + u32::from(process < load.flows % processes);
            (role, Session { sender, receiver, port, protocol: load.protocol, flows, pacing, limit })
        };
        let sessions =
            load.ways().iter().cartesian_product(0..processes).zip(ports.clone()).map(session).collect();
        let within = |end| format!("( {end} >= :{} and {end} <= :{} )", ports.start(), ports.end());
        let filter =
            format!("( src {dut} or src {generator} ) and ( {} or {} )", within("sport"), within("dport"));
        Ok(Self { load, pacing, sessions, filter, dut_cpus, generator_cpus })
    }

    pub fn cpus(&self, role: Role) -> Option<&[u32]> {
        if role == Role::Dut { self.dut_cpus.as_deref() } else { self.generator_cpus.as_deref() }
    }

    /// On either host, once every flow runs.
    pub fn sockets(&self) -> usize {
        let control =
            if self.load.protocol == Protocol::Tcp { self.load.workload().control_sockets() } else { 0 };
        self.sessions.iter().map(|(_, session)| (session.flows + control) as usize).sum()
    }

    /// The hosts that send.
    pub fn senders(&self) -> Vec<Role> {
        let sender = |way: &Direction| if *way == Direction::Rx { Role::Generator } else { Role::Dut };
        self.load.ways().iter().map(sender).collect()
    }

    /// The option with which `ss` lists the flows.
    pub fn family(&self) -> String {
        format!("--{}", self.load.protocol)
    }

    fn jobs(&self, role: Role, side: Side) -> Vec<Job> {
        let confined = self.cpus(role).map(|cpus| ["taskset".into(), "-c".into(), cpus.iter().join(",")]);
        let job = |(_, session): &(Role, Session)| {
            let workload = self.load.workload();
            let argv = if side == Side::Server { workload.server(session) } else { workload.client(session) };
            Job {
                name: job_name(side, session),
                argv: confined.clone().into_iter().flatten().chain(argv).collect(),
            }
        };
        self.sessions
            .iter()
            .filter(|(receiver, _)| (*receiver == role) == (side == Side::Server))
            .map(job)
            .collect()
    }

    /// Returns once every flow is connected.
    pub async fn start(&self, pair: &mut Pair<'_>, limit: Duration, patience: Duration) -> Result<()> {
        let deadline = Instant::now() + patience;
        for side in [Side::Server, Side::Client] {
            let launch = async |bench: &mut Bench<'_>| {
                bench.host.start_jobs(&self.jobs(bench.role(), side), limit).await
            };
            both(join!(launch(&mut pair.dut), launch(&mut pair.generator)))?;
            while let (Some(lacking), _) | (_, Some(lacking)) =
                both(join!(self.lacking(&mut pair.dut, side), self.lacking(&mut pair.generator, side)))?
            {
                interrupt::check()?;
                if Instant::now() > deadline {
                    bail!(
                        "{lacking} after {} s; a firewall must allow {} ports {} to {}",
                        patience.as_secs(),
                        if self.load.protocol == Protocol::Udp { "TCP and UDP" } else { "TCP" },
                        PORTS.start(),
                        PORTS.end()
                    );
                }
            }
        }
        Ok(())
    }

    /// What is still missing on a host, after a short wait for it.
    async fn lacking(&self, bench: &mut Bench<'_>, side: Side) -> Result<Option<String>> {
        let role = bench.role();
        let (state, count, selection) = if side == Side::Server {
            (
                "listening",
                self.jobs(role, side).len(),
                "--tcp --udp state listening state unconnected".to_owned(),
            )
        } else {
            ("established", self.sockets(), format!("{} state established", self.family()))
        };
        if count == 0 {
            return Ok(None);
        }
        let command = Command::new("wait for the flows", include_str!("await-sockets.sh"));
        match bench
            .host
            .run(command.arg(bench.host.jobs_dir()).arg(selection).arg(count).arg(&self.filter))
            .await?
            .trim()
        {
            "ready" => Ok(None),
            ended if let Some(status) = ended.strip_prefix("ended ") => Err(Trouble::Passing(format!(
                "the traffic tool on the {role} ended {} before its flows ran",
                ending(status)
            ))
            .into()),
            found => Ok(Some(format!("{found} of {count} sockets are {state} on the {role}"))),
        }
    }

    /// Stops the clients, then the servers, and keeps what they wrote.
    pub async fn stop(
        &self,
        pair: &mut Pair<'_>,
        patience: Duration,
        evidence: &mut Evidence,
    ) -> Result<Reports> {
        let mut outputs = Vec::new();
        for (side, patience) in [(Side::Client, Duration::ZERO), (Side::Server, patience)] {
            let stop = async |bench: &mut Bench<'_>| {
                bench.host.stop_jobs(&self.jobs(bench.role(), side), patience).await
            };
            let (dut, generator) = both(join!(stop(&mut pair.dut), stop(&mut pair.generator)))?;
            for (role, written) in [(Role::Dut, dut), (Role::Generator, generator)] {
                for (job, output) in self.jobs(role, side).iter().zip(written) {
                    keep(evidence, role, job, &output);
                    outputs.push(output);
                }
            }
        }
        let workload = self.load.workload();
        let received = |(_, session): &(Role, Session)| {
            let server = outputs.iter().find(|output| output.name == job_name(Side::Server, session))?;
            workload.received_bytes(session, &server.stdout)
        };
        let failure = outputs
            .iter()
            .flat_map(|output| [&output.stderr, &output.stdout])
            .find_map(|text| workload.failure(text));
        let received_bytes =
            self.sessions.iter().map(received).try_fold(0u64, |sum, bytes| sum.checked_add(bytes?));
        Ok(Reports { failure: failure.map(|error| error.to_string()), received_bytes })
    }
}

/// What the traffic tools themselves said.
pub(super) struct Reports {
    pub failure: Option<String>,
    /// Over their whole life, the warm-up included.
    pub received_bytes: Option<u64>,
}

/// The outcome of running the tools and of stopping them, with the tools' own words where they explain it.
pub(super) fn explained<A, B>(ran: Result<A>, stopped: Result<(Reports, B)>) -> Result<(A, (Reports, B))> {
    let said = stopped.as_ref().ok().and_then(|(reports, _)| reports.failure.clone());
    both((ran, stopped)).map_err(|error| match (Trouble::of(&error), said) {
        (None, Some(said)) => anyhow!("{error:#}: {said}"),
        (Some(Trouble::Passing(cause)), Some(said)) => Trouble::Passing(format!("{cause}: {said}")).into(),
        _ => error,
    })
}

/// Stores a job's command and output among the trial's raw files.
pub(super) fn keep(evidence: &mut Evidence, role: Role, job: &Job, output: &JobOutput) {
    *evidence.raw.entry("commands.txt".into()).or_default() +=
        &format!("{role}.{}: {}\n", job.name, join(&job.argv));
    for (ending, text) in [("out", &output.stdout), ("err", &output.stderr), ("csv", &output.samples)] {
        evidence.raw.insert(format!("{role}.{}.{ending}", job.name), text.clone());
    }
}

fn job_name(side: Side, session: &Session) -> String {
    format!("traffic-{side}-{}", session.port)
}

/// A run of ports that no socket on either host uses, so that none is mistaken for ours.
async fn free_ports(pair: &mut Pair<'_>, count: usize) -> Result<RangeInclusive<u16>> {
    let command = || Command::new("list the sockets", "ss -Htuan exclude time-wait");
    let (dut, generator) = both(join!(pair.dut.host.run(command()), pair.generator.host.run(command())))?;
    let words = dut.split_whitespace().chain(generator.split_whitespace());
    let used: HashSet<u16> = words.filter_map(|word| word.rsplit_once(':')?.1.parse().ok()).collect();
    let ports = PORTS.collect_vec();
    let free = ports.windows(count.max(1)).find(|run| run.iter().all(|port| !used.contains(port)));
    free.and_then(|run| Some(*run.first()?..=*run.last()?)).with_context(|| {
        format!("no {count} ports in a row are free from {} to {}", PORTS.start(), PORTS.end())
    })
}
