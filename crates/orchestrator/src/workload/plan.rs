//! What a workload is told about the hosts, and the plan that it answers with.

use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::time::Duration;

use iommu_lab_types::{Role, Settings};
use itertools::Itertools;

use super::Load;
use crate::config::OwnCommands;
use crate::host::{Host, Job, Nic, Setting, StopSignal};

pub struct WorkloadContext<'a> {
    pub load: &'a Load,
    pub dut: End<'a>,
    /// For a workload that needs no generator this is the DUT again, and `check_hosts` keeps a plan off it.
    pub generator: End<'a>,
    /// The first of as many consecutive free ports as the plan asks for.
    pub port: u16,
    pub mtu: u32,
    /// The length of the measured window.
    pub window: Duration,
    /// How long the meters are to run this time: the warm-up, or the window.
    pub span: Duration,
    /// The longest that a program may run. It is normally stopped well before that.
    pub limit: Duration,
    /// The experiment's `[command]` section.
    pub own: Option<&'a OwnCommands>,
    /// A password for a server that can ask for one. Each trial has its own.
    pub password: &'a str,
}

/// One end of the link under test.
pub struct End<'a> {
    pub host: &'a Host,
    pub nic: &'a Nic,
    pub address: Ipv4Addr,
    /// The CPUs that the point confines the workload to.
    pub confined_to: Option<Vec<u32>>,
}

/// The part that a program plays. Programs start in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Server,
    Client,
    /// A client that reports figures of its own. It is restarted after the warm-up, so that they leave that out.
    Meter,
}

/// When a program counts as ready.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ready {
    /// Once all the plan's connections are established.
    Connected,
    /// Once it listens on its port.
    Listening,
    /// Once it has printed this.
    Says(String),
}

#[derive(Debug, Clone)]
pub struct Program {
    pub role: Role,
    pub side: Side,
    /// Its port, which also tells it from the other programs of its side.
    pub port: u16,
    pub argv: Vec<String>,
    /// The CPUs that it is confined to.
    pub cpus: Option<Vec<u32>>,
    pub ready: Ready,
    pub stop: StopSignal,
}

/// Where a window's payload is counted.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Goodput {
    /// On the DUT's TCP sockets.
    #[default]
    Streams,
    /// As UDP datagrams of this size.
    Datagrams(u32),
    /// As frames of this size, by testpmd.
    Frames(u32),
    /// By the user's client if it says, and otherwise on all the sockets that its port has had.
    Claimed,
    /// By the kernel, as what was read from the disk in requests of this size.
    DiskReads(u32),
}

/// How a program that sends bulk flows behaves, where that calls for care.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Sender {
    #[default]
    Plain,
    /// It waits for its next write in a busy loop.
    Spinning,
    /// The kernel paces it, and it ends only once its sockets have sent all that they hold.
    Draining,
}

/// What a client's requests look like, by which its figures are checked.
#[derive(Debug, Clone)]
pub struct RequestShape {
    /// The bytes that one request adds to the goodput, at least and at most.
    pub payload_bytes: RangeInclusive<f64>,
    /// The requests that are under way at any moment, on all connections.
    pub in_flight: u32,
}

impl RequestShape {
    /// Describes requests that each carry `bytes` of data, and up to `header_bytes` of their protocol's headers.
    pub fn new(bytes: u32, header_bytes: u32, in_flight: u32) -> Self {
        Self { payload_bytes: f64::from(bytes)..=f64::from(bytes + header_bytes), in_flight }
    }
}

#[derive(Debug, Clone, Default)]
pub struct WorkloadPlan {
    pub programs: Vec<Program>,
    /// How many consecutive ports it uses, beginning with the context's.
    pub ports: u16,
    /// How many of the last of those ports carry no goodput.
    pub side_ports: u16,
    /// The connections that each host has on the ports that carry goodput, once every program runs.
    pub connections: usize,
    /// How many of the connections are bulk flows, every one of which must move data.
    pub bulk_flows: usize,
    pub goodput: Goodput,
    pub sender: Sender,
    /// The kernel modules to load, each followed by its parameters.
    pub modules: Vec<(Role, &'static str)>,
    /// Settings of the hosts for this trial alone. They are set in this order, before the programs start.
    pub fixtures: Vec<(Role, Setting)>,
    /// The hosts whose NIC the kernel's driver does not run meanwhile.
    pub bypassed: Vec<Role>,
    /// The values that were chosen for factors whose defaults depend on the hosts.
    pub chosen: Settings,
    pub warnings: Vec<String>,
}

impl WorkloadPlan {
    /// Fails if the plan would touch a host that its workload does not say it needs. Nothing has checked
    /// or provisioned such a host.
    pub(super) fn check_hosts(&self, load: &Load) -> Result<(), String> {
        let mut roles = itertools::chain!(
            self.programs.iter().map(|program| program.role),
            self.modules.iter().map(|(role, _)| *role),
            self.fixtures.iter().map(|(role, _)| *role),
        );
        match roles.find(|role| !load.needs(*role)) {
            Some(role) => {
                Err(format!("{load} uses the {role} without saying so; this is a fault in iommu-lab"))
            }
            None => Ok(()),
        }
    }
}

impl WorkloadContext<'_> {
    /// Returns what the load's workload runs where, or says why these hosts cannot run it.
    pub fn plan(&self) -> Result<WorkloadPlan, String> {
        let plan = self.load.workload.plan(self)?;
        plan.check_hosts(self.load)?;
        Ok(plan)
    }

    pub fn end(&self, role: Role) -> &End<'_> {
        if role == Role::Dut { &self.dut } else { &self.generator }
    }

    /// Returns a program whose arguments are the words of `line`. No shell reads it, so quotes have no meaning.
    pub fn program(&self, role: Role, side: Side, port: u16, line: &str) -> Program {
        let ready = if side == Side::Server { Ready::Listening } else { Ready::Connected };
        let argv = line.split_whitespace().map(String::from).collect();
        let cpus = self.end(role).confined_to.clone();
        Program { role, side, port, argv, cpus, ready, stop: StopSignal::Term }
    }

    /// Returns the most threads that a host has CPUs for and that share `connections` evenly.
    pub fn threads(&self, role: Role, connections: u32) -> u32 {
        (1..=self.end(role).cpus().len() as u32)
            .rfind(|threads| connections.is_multiple_of(*threads))
            .unwrap_or(1)
    }
}

impl End<'_> {
    /// Returns the CPUs that the workload may use.
    pub fn cpus(&self) -> &[u32] {
        self.confined_to.as_deref().unwrap_or(&self.host.machine.online_cpus)
    }
}

impl Program {
    /// Makes it ready once it prints `words`. `stdbuf` is needed because its output goes to a file, and
    /// would otherwise wait in a buffer.
    pub fn ready_when_it_prints(self, words: &str) -> Self {
        Self { ready: Ready::Says(words.into()), ..self.wrapped_in(["stdbuf", "-oL"]) }
    }

    /// Stops it with SIGINT, for a program that prints its results only at Ctrl-C.
    pub fn stopped_by_sigint(self) -> Self {
        Self { stop: StopSignal::Int, ..self }
    }

    /// Runs it as `nobody`, for a server that others on the network can reach.
    pub fn unprivileged(self) -> Self {
        self.wrapped_in(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
    }

    /// Writes a file into its working folder first.
    pub fn with_file(self, name: &str, content: &str) -> Self {
        self.wrapped_in(["sh", "-c", r#"printf %s "$1" >"$0" && shift && exec "$@""#, name, content])
    }

    /// Puts a command in front of its own, which is then to run it.
    pub fn wrapped_in<'a>(mut self, words: impl IntoIterator<Item = &'a str>) -> Self {
        self.argv.splice(..0, words.into_iter().map(String::from));
        self
    }

    pub fn job(&self) -> Job {
        let confined =
            self.cpus.iter().flat_map(|cpus| ["taskset".into(), "-c".into(), cpus.iter().join(",")]);
        Job {
            name: format!("traffic-{}-{}", self.side, self.port),
            argv: confined.chain(self.argv.clone()).collect(),
            stop: self.stop,
        }
    }
}
