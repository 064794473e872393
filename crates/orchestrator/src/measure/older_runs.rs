//! Derives the figures of a trial that was recorded before there was a `setup.json`.
//!
//! Its setup is pieced together from its record, the run's facts, and the commands and settings among its
//! raw files. So this file knows what release 9d025b0 wrote, which will never change.

use std::net::Ipv4Addr;

use indexmap::IndexMap;
use iommu_lab_counters::ethtool;
use iommu_lab_types::{Facts, Gbps, Protocol, Role, TrialRecord, Value, column};
use itertools::Itertools;

use super::file_names::{self, Moment, Stream};
use super::setup::{
    CollectorSetup, GoodputSource, HostSetup, ProgramRun, Programs, TrafficSetup, TrialSetup,
};
use super::window::read_one;
use super::{Figures, Unreadable, derive_with};
use crate::base::raw_files::RawFiles;
use crate::collector::{self, COUNTERS_JOB};
use crate::config::{Experiment, Extra};
use crate::host::cpu_list;
use crate::shell::Sections;

/// How the warning begins that every recomputed trial of that release carries into its tables and its report.
const RECOMPUTED: &str = "recomputed from raw files of release 9d025b0, which do not show ";
/// Words of the warnings that were about the hosts and their setup, and so cannot be derived again.
const SETUP_WARNINGS: [&str; 7] = [
    "NIC changed along with those that were set",
    "is not tuned as before the run",
    "the generator's MTU is ",
    "vfio-pci translates the NIC's DMA",
    "the requests share their CPUs with the bulk flows",
    "printed so much that only its end is kept",
    "the DUT has no IOMMU counters",
];
/// Those raw files have no highest frequency, which `core_ghz = "max"` was compared with.
const FREQUENCY_WARNING: &str = "the cores did not run at ";
/// The columns that depend on which CPUs a host's workload had.
const DUT_CPU_COLUMNS: [&str; 4] =
    [column::CPU_PCT, column::CPU_MAX_CORE_PCT, column::CPU_FULL_CORES, column::SLOWEST_CORE_GHZ];
const GENERATOR_CPU_COLUMNS: [&str; 3] =
    [column::GENERATOR_CPU_PCT, column::GENERATOR_CPU_MAX_CORE_PCT, column::GENERATOR_CPU_FULL_CORES];

/// What the files of an older trial give.
pub struct OlderFigures {
    pub figures: Figures,
    /// The columns that cannot be derived again. They keep the values that the trial recorded.
    pub kept_columns: Vec<&'static str>,
    /// The checks of a new trial for which this one has no samples.
    pub skipped_checks: Vec<&'static str>,
}

/// An older trial, with all that is known about it.
pub struct OlderTrial<'a> {
    /// The record of an `ok` trial, as its run wrote it.
    pub record: &'a TrialRecord,
    pub files: &'a RawFiles,
    pub experiment: &'a Experiment,
    /// The run's facts about each host.
    pub hosts: &'a IndexMap<String, Facts>,
}

/// Whether the figures of an older trial's record have been derived again.
pub fn is_recomputed(record: &TrialRecord) -> bool {
    record.warnings.iter().any(|warning| warning.starts_with(RECOMPUTED))
}

/// One line of `commands.txt`.
struct CommandLine<'a> {
    role: Role,
    job: &'a str,
    words: Vec<&'a str>,
}

impl<'a> CommandLine<'a> {
    fn parse(line: &'a str) -> Option<Self> {
        let (name, command) = line.split_once(": ")?;
        let (role, job) = name.split_once('.')?;
        let words = command.split(' ').map(|word| word.trim_matches('\'')).collect();
        Some(Self { role: role.parse().ok()?, job, words })
    }

    fn option(&self, name: &str) -> Option<&'a str> {
        self.words.iter().copied().skip_while(|word| *word != name).nth(1)
    }

    /// Returns the CPUs to which the program was confined.
    fn cpus(&self) -> Option<Vec<u32>> {
        match self.words[..] {
            ["taskset", "-c", cpus, ..] => Some(cpu_list(cpus)),
            _ => None,
        }
    }

    /// Whether it starts bulk flows. Only iperf's clients were jobs of this kind, and pktgen.
    fn is_client(&self) -> bool {
        self.job.starts_with("traffic-client-")
    }

    /// Whether it is an iperf2 that paces TCP by itself, which it does in a busy loop.
    fn spins(&self) -> bool {
        let has = |word| self.words.contains(&word);
        self.is_client() && has("iperf") && has("-b") && !has("-u")
    }
}

impl OlderTrial<'_> {
    pub fn derive(&self) -> Result<OlderFigures, Unreadable> {
        self.check_files()?;
        let commands =
            self.files.text(file_names::COMMANDS).lines().filter_map(CommandLine::parse).collect_vec();
        let setup = self.setup(&commands)?;
        let mut figures = derive_with(&setup, &self.record.requested, self.files)?;

        let mut kept_columns = Vec::new();
        for (role, columns) in [(Role::Dut, &DUT_CPU_COLUMNS[..]), (Role::Generator, &GENERATOR_CPU_COLUMNS)]
        {
            let Some(host) = setup.host(role) else { continue };
            let are_cpus_unknown = self.confines(role) && host.cpus_in_use.is_none();
            let is_left_empty = role == Role::Dut && host.sender_spins;
            if !are_cpus_unknown || is_left_empty || figures.rejection.is_some() {
                continue;
            }
            for name in columns {
                match self.record.metrics.get(*name) {
                    Some(recorded) => {
                        figures.metrics.insert((*name).into(), *recorded);
                        kept_columns.push(*name);
                    }
                    None => _ = figures.metrics.shift_remove(*name),
                }
            }
        }
        if !kept_columns.is_empty() {
            // The new series would have the use of every CPU under those names.
            figures.files.insert(file_names::SERIES.into(), self.files.text(file_names::SERIES).into());
        }
        let skipped_checks = self.skipped_checks(&setup);
        figures.warnings.push(format!("{RECOMPUTED}{}", skipped_checks.join("; or ")));
        Ok(OlderFigures { figures, kept_columns, skipped_checks })
    }

    /// These files have no stamps, so only their structure shows whether they are whole.
    fn check_files(&self) -> Result<(), Unreadable> {
        self.require(file_names::COMMANDS)?;
        for role in Role::BOTH {
            if self.files.has(file_names::SERIES) {
                self.require(&file_names::snapshots(role, Moment::Within))?;
            }
            for moment in [Moment::Open, Moment::Close] {
                let name = file_names::tasks(role, moment);
                if !self.require(&name)?.contains("\n@@ threads") {
                    return Err(Unreadable::cut_short(&name));
                }
            }
        }
        Ok(())
    }

    fn require(&self, name: &str) -> Result<&str, Unreadable> {
        if self.files.has(name) { Ok(self.files.text(name)) } else { Err(Unreadable::missing(name)) }
    }

    fn setup(&self, commands: &[CommandLine<'_>]) -> Result<TrialSetup, Unreadable> {
        let record = self.record;
        let dut = self.host(Role::Dut, commands)?;
        let generator = self.host(Role::Generator, commands)?;
        let traffic = self.traffic(commands, dut.mtu.min(generator.mtu))?;
        let asks_for_top_frequency =
            record.requested.get(column::CORE_GHZ).is_some_and(|ghz| ghz.as_f64().is_none());
        let is_about_setup = |warning: &&String| {
            SETUP_WARNINGS.iter().any(|words| warning.contains(words))
                || (asks_for_top_frequency && warning.starts_with(FREQUENCY_WARNING))
        };
        let setup_details = [column::KERNEL_RELEASE, column::BOOT_METHOD, column::GENERATOR_IOMMU];
        let mut details = record.details.clone();
        details.retain(|name, _| setup_details.contains(&name.as_str()));
        // The workload's defaults were recorded among the settings in force.
        let mut load = record.observed.clone();
        load.retain(|name, _| !record.requested.contains_key(name) && name != column::CONGESTION);
        Ok(TrialSetup {
            source: record.source,
            load,
            programs: self.programs(commands, traffic.goodput)?,
            traffic,
            link_speed: record.metrics.get(column::LINK_GBPS).copied().map(Gbps),
            collectors: self.collectors(&dut.nic)?,
            dut,
            generator: Some(generator),
            no_counters_cause: None,
            keeps_series: self.experiment.collect.contains(&Extra::Series),
            details,
            warnings: record.warnings.iter().filter(is_about_setup).cloned().collect(),
            files: IndexMap::new(),
        })
    }

    fn number(&self, factor: &str) -> Option<u32> {
        self.record.observed.get(factor).and_then(Value::as_u32)
    }

    fn traffic(&self, commands: &[CommandLine<'_>], path_mtu: u32) -> Result<TrafficSetup, Unreadable> {
        let clients = || commands.iter().filter(|command| command.is_client());
        let at_close = self.files.text(&file_names::snapshots(Role::Dut, Moment::Close));
        let has_side_traffic = self.number(column::BULK_FLOWS).is_some_and(|flows| flows > 0);
        let protocol = self.record.observed.get(column::PROTOCOL).and_then(Value::as_name);
        let size = |bytes: Option<u32>| bytes.ok_or_else(|| Unreadable::damaged(file_names::COMMANDS));
        let goodput = match protocol {
            None if at_close.contains("\n@@ server_lines") => {
                GoodputSource::Frames { bytes: size(self.number(column::PACKET_BYTES))? }
            }
            // Only a user's own client has neither a protocol nor a forwarder.
            None => GoodputSource::ClientOrSockets,
            Some(Protocol::Udp) if !has_side_traffic => {
                let of_iperf = clients().find_map(|client| client.option("-l")?.parse().ok());
                GoodputSource::Datagrams { bytes: size(of_iperf.or(self.number(column::MESSAGE_BYTES)))? }
            }
            Some(_) => GoodputSource::TcpSockets,
        };
        Ok(TrafficSetup {
            goodput,
            // The trial is `ok`, so its run found that all connections had lasted.
            connections: None,
            bulk_flows: clients()
                .filter_map(|client| client.option("-P")?.parse::<u16>().ok())
                .map(usize::from)
                .sum(),
            has_side_traffic,
            counts_closed_sockets: at_close.contains("\n@@ port_total"),
            path_mtu,
        })
    }

    fn programs(&self, commands: &[CommandLine<'_>], goodput: GoodputSource) -> Result<Programs, Unreadable> {
        let of_side = |side: &str, exit_status: Option<&str>| {
            let own = commands.iter().filter(|command| command.job.starts_with(&format!("traffic-{side}-")));
            let run = |command: &CommandLine<'_>| ProgramRun {
                role: command.role,
                job: command.job.into(),
                exit_status: exit_status.map(String::from),
            };
            own.map(run).collect_vec()
        };
        // A user's own client must have ended well for the trial to be `ok`.
        let meter_status = (goodput == GoodputSource::ClientOrSockets).then_some("0");
        let programs = Programs {
            servers: of_side("server", None),
            clients: of_side("client", None),
            meters: of_side("meter", meter_status),
        };
        if programs.clients.is_empty() && programs.meters.is_empty() {
            return Err(Unreadable::damaged(file_names::COMMANDS));
        }
        let forwarders = programs.servers.iter().filter(|_| matches!(goodput, GoodputSource::Frames { .. }));
        for program in programs.meters.iter().chain(forwarders) {
            self.require(&file_names::job(program.role, &program.job, Stream::Stdout))?;
        }
        Ok(programs)
    }

    fn collectors(&self, nic: &str) -> Result<Vec<CollectorSetup>, Unreadable> {
        let mut collectors = Vec::new();
        if let Some(name) = self.record.details.get(column::COUNTERS) {
            let samples_name = file_names::job(Role::Dut, COUNTERS_JOB, Stream::Samples);
            let lines_at_close =
                read_one(self.files, Role::Dut, Moment::Close, nic)?.sample_lines(COUNTERS_JOB);
            if lines_at_close > 0 && (self.require(&samples_name)?.lines().count() as u64) < lines_at_close {
                return Err(Unreadable::cut_short(&samples_name));
            }
            if lines_at_close == 0 && self.record.metrics.contains_key(column::MISSES_PER_S) {
                self.require(&format!("{name}.txt"))?;
            }
            // pcm-iio's file names the stack that the run took for the NIC's.
            let stack = ethtool::pairs(self.files.text(&format!("{name}.stack.txt"))).take(1);
            let facts = stack.map(|(fact, value)| (fact.to_owned(), value.to_owned())).collect();
            collectors.push(CollectorSetup { name: name.clone(), facts, failure: None });
        }
        for collector in collector::requested_by(self.experiment) {
            let name = collector.name();
            let file = format!("dut.{name}.txt");
            let start = format!("the columns of `{name}` are left empty: ");
            let failure = self.record.warnings.iter().find_map(|warning| warning.strip_prefix(&start));
            if failure.is_none() {
                self.require(&file)?;
            }
            let failure = failure.filter(|_| !self.files.has(&file)).map(String::from);
            collectors.push(CollectorSetup { name: name.into(), facts: Facts::new(), failure });
        }
        Ok(collectors)
    }

    fn host(&self, role: Role, commands: &[CommandLine<'_>]) -> Result<HostSetup, Unreadable> {
        let name = file_names::settings(role);
        let settings = Sections::of(self.require(&name)?);
        let word_after = |section, label| settings.words(section).skip_while(|word| *word != label).nth(1);
        // The line of `ip link` begins like `2: eth1@if3: <UP> mtu 1500`.
        let nic = settings.words("link").nth(1).and_then(|word| word.trim_end_matches(':').split('@').next());
        let mtu = word_after("link", "mtu").and_then(|mtu| mtu.parse().ok());
        let (nic, mtu) = nic.zip(mtu).ok_or_else(|| Unreadable::damaged(&name))?;
        let address =
            word_after("addresses", "inet").and_then(|address| address.split('/').next()?.parse().ok());

        let programs = commands.iter().filter(|command| command.role == role).collect_vec();
        let at_close = read_one(self.files, role, Moment::Close, nic)?;
        let confined = self.confined_cpus(role, &programs);
        let mut cpus_in_use = confined.clone();
        if let Some(cpus) = &mut cpus_in_use {
            cpus.extend(programs.iter().filter_map(|program| program.cpus()).flatten());
            if self.record.requested.contains_key(&role.key(column::IRQ_AFFINITY)) {
                cpus.extend(settings.words("irqs").tuples().flat_map(|(_, cpus)| cpu_list(cpus)));
            }
            *cpus = cpus.iter().copied().unique().collect();
        }
        let iommu = match role {
            Role::Dut => self.record.observed.get(column::IOMMU).and_then(Value::as_name),
            Role::Generator => {
                self.record.details.get(column::GENERATOR_IOMMU).and_then(|mode| mode.parse().ok())
            }
        };
        let tasks = self.files.text(&file_names::tasks(role, Moment::Close));
        Ok(HostSetup {
            // Only whether the two hosts' ids are the same matters.
            boot_id: if self.are_one_machine() { String::new() } else { role.to_string() },
            controller_pid: tasks.lines().find_map(|line| line.split_once(" (iommu-lab) ")?.0.parse().ok()),
            nic: nic.into(),
            kernel_variant: None,
            driver: self.fact(role, "driver").unwrap_or_default().into(),
            address: address.unwrap_or(Ipv4Addr::UNSPECIFIED),
            mtu,
            iommu,
            is_bypassed: self.record.observed.contains_key(&role.key(column::DPDK_DRIVER)),
            sender_spins: programs.iter().any(|program| program.spins()),
            workload_cpus: confined.unwrap_or_else(|| at_close.cpu.cpus().collect()),
            cpus_in_use,
            top_core_khz: None,
        })
    }

    fn fact(&self, role: Role, name: &str) -> Option<&str> {
        self.hosts.get(&role.to_string())?.get(name).map(String::as_str)
    }

    /// Two namespaces of one machine have one host name and one uptime.
    fn are_one_machine(&self) -> bool {
        let uptime = |role| {
            let tasks = Sections::of(self.files.text(&file_names::tasks(role, Moment::Close)));
            tasks.words("uptime").next()?.parse::<f64>().ok()
        };
        let uptimes = uptime(Role::Dut).zip(uptime(Role::Generator));
        self.fact(Role::Dut, "hostname") == self.fact(Role::Generator, "hostname")
            && uptimes.is_some_and(|(dut, generator)| (dut - generator).abs() < 5.0)
    }

    /// Whether the point confined this host's workload to some CPUs.
    fn confines(&self, role: Role) -> bool {
        [column::CORES, column::NUMA]
            .iter()
            .any(|factor| self.record.requested.contains_key(&role.key(factor)))
    }

    /// Returns the CPUs to which the workload was confined, if the programs' commands show them all.
    fn confined_cpus(&self, role: Role, programs: &[&CommandLine<'_>]) -> Option<Vec<u32>> {
        if !self.confines(role) {
            return None;
        }
        let lists = programs.iter().filter_map(|program| program.cpus()).collect_vec();
        let longest = lists.iter().max_by_key(|cpus| cpus.len())?;
        let Some(cores) = self.record.requested.get(&role.key(column::CORES)).and_then(Value::as_u32) else {
            // A list of one CPU may be a single server's share of the node.
            return (longest.len() > 1).then(|| longest.clone());
        };
        // Servers with one thread each had one of the CPUs.
        let together = lists.iter().flatten().copied().unique().collect_vec();
        [longest.clone(), together].into_iter().find(|cpus| cpus.len() == cores as usize)
    }

    fn skipped_checks(&self, setup: &TrialSetup) -> Vec<&'static str> {
        let at_close = self.files.text(&file_names::snapshots(Role::Dut, Moment::Close));
        let samples = self.files.text(&file_names::job(Role::Dut, COUNTERS_JOB, Stream::Samples));
        let mut skipped = Vec::new();
        if !at_close.contains("\n@@ carrier_changes") {
            skipped.push("whether a link, an address or a firewall changed meanwhile");
        }
        if matches!(setup.traffic.goodput, GoodputSource::Datagrams { .. })
            && !at_close.contains("\n@@ interfaces")
        {
            skipped.push("whether other UDP on the hosts is part of the throughput");
        }
        if samples.contains("Socket,Name,") && !samples.contains("# clock ") {
            skipped.push("whether pcm-iio waited for a CPU, which makes misses and M too high");
        }
        skipped.push("whether a host froze");
        skipped.push("whether they were edited since");
        skipped
    }
}
