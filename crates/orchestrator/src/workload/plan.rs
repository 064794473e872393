//! What a workload is told of the hosts, and what it answers.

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
    pub generator: End<'a>,
    /// The first of a run of free ports.
    pub port: u16,
    pub mtu: u32,
    pub window: Duration,
    /// How long the meters are to run this time: the warm-up, or the window.
    pub span: Duration,
    /// Programs are stopped sooner; this only bounds them.
    pub limit: Duration,
    pub own: Option<&'a OwnCommands>,
    /// For a server that can ask for one. Each trial has its own.
    pub password: &'a str,
}

pub struct End<'a> {
    pub host: &'a Host,
    pub nic: &'a Nic,
    pub address: Ipv4Addr,
    /// The CPUs that the point confines the workload to.
    pub confined_to: Option<Vec<u32>>,
}

/// They start in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Side {
    Server,
    Client,
    /// A client with figures of its own. It starts anew after the warm-up, so that they leave that out.
    Meter,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Ready {
    /// Once the arrangement's connections are there.
    Connected,
    Listening,
    /// Once it has printed this.
    Says(String),
}

#[derive(Debug, Clone)]
pub struct Program {
    pub role: Role,
    pub side: Side,
    /// Tells it from the others of its side.
    pub port: u16,
    pub argv: Vec<String>,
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
    /// What one adds to the goodput, at least and at most.
    pub payload_bytes: RangeInclusive<f64>,
    /// Those that are under way at any moment, on all connections.
    pub in_flight: u32,
}

impl RequestShape {
    /// Each carries `bytes` of data, and up to `header_bytes` of its protocol's own.
    pub fn new(bytes: u32, header_bytes: u32, in_flight: u32) -> Self {
        Self { payload_bytes: f64::from(bytes)..=f64::from(bytes + header_bytes), in_flight }
    }
}

#[derive(Debug, Clone, Default)]
pub struct WorkloadPlan {
    pub programs: Vec<Program>,
    /// How many it uses, from the context's on.
    pub ports: u16,
    /// How many of those, at the end, carry no goodput.
    pub side_ports: u16,
    /// On either host, on the ports that carry goodput, once all runs.
    pub connections: usize,
    /// Those that must all move data.
    pub bulk_flows: usize,
    pub goodput: Goodput,
    pub sender: Sender,
    /// Each with its parameters.
    pub modules: Vec<(Role, &'static str)>,
    /// Set in this order before the programs start.
    pub fixtures: Vec<(Role, Setting)>,
    /// The hosts whose NIC the kernel's driver does not run meanwhile.
    pub bypassed: Vec<Role>,
    /// The defaults that depend on the hosts.
    pub chosen: Settings,
    pub warnings: Vec<String>,
}

impl WorkloadContext<'_> {
    pub fn end(&self, role: Role) -> &End<'_> {
        if role == Role::Dut { &self.dut } else { &self.generator }
    }

    /// A program from words that hold no spaces of their own.
    pub fn program(&self, role: Role, side: Side, port: u16, line: &str) -> Program {
        let ready = if side == Side::Server { Ready::Listening } else { Ready::Connected };
        let (argv, cpus) =
            (line.split_whitespace().map(String::from).collect(), self.end(role).confined_to.clone());
        Program { role, side, port, argv, cpus, ready, stop: StopSignal::Term }
    }

    /// The most threads that a host has CPUs for and that share `connections` evenly.
    pub fn threads(&self, role: Role, connections: u32) -> u32 {
        (1..=self.end(role).cpus().len() as u32)
            .rfind(|threads| connections.is_multiple_of(*threads))
            .unwrap_or(1)
    }
}

impl End<'_> {
    pub fn cpus(&self) -> &[u32] {
        self.confined_to.as_deref().unwrap_or(&self.host.machine.online_cpus)
    }
}

impl Program {
    /// Its output goes to a file, where it would otherwise wait in a buffer.
    pub fn saying(self, words: &str) -> Self {
        Self { ready: Ready::Says(words.into()), ..self.behind(["stdbuf", "-oL"]) }
    }

    /// For one that prints its results only at Ctrl-C.
    pub fn interrupted(self) -> Self {
        Self { stop: StopSignal::Int, ..self }
    }

    /// For a server that others on the network can reach, and that has no need of root.
    pub fn unprivileged(self) -> Self {
        self.behind(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"])
    }

    /// Writes a file into its working folder first.
    pub fn with_file(self, name: &str, content: &str) -> Self {
        self.behind(["sh", "-c", r#"printf %s "$1" >"$0" && shift && exec "$@""#, name, content])
    }

    pub fn behind<'a>(mut self, words: impl IntoIterator<Item = &'a str>) -> Self {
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
