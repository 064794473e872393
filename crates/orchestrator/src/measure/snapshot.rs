//! A host's counters at one moment of a trial, as `snapshot.sh` prints them.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use iommu_lab_counters::cpu::{CpuTimes, CpuUse};
use iommu_lab_counters::datagrams::DatagramCounts;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::sockets::{Payload, Sockets, snmp_counters};
use iommu_lab_types::{Direction, EventRate, Seconds};
use itertools::Itertools;

use super::delays::Timing;
use crate::collector::COUNTERS_JOB;
use crate::shell::Sections;

/// The name of the job that notes the bytes of connections as they close.
pub const CLOSED_SOCKETS_JOB: &str = "closed-sockets";
/// The section that the controller adds to a snapshot, with the seconds of [`Timing::answer`].
pub const ANSWER_TIME: &str = "answer_time";
/// The first and the last heading that the script prints.
const FIRST_HEADING: &str = "\n@@ collector_lines";
const LAST_HEADING: &str = "\n@@ ended";
/// The wall clock is used while it is this close to `/proc/uptime`. It is finer, but it can be set.
const CLOCK_TOLERANCE: Seconds = Seconds(0.05);

/// A moment by a host's two clocks.
#[derive(Clone, Copy)]
struct Timestamp {
    wall_s: f64,
    uptime_s: f64,
}

impl Timestamp {
    fn parse(text: &str) -> Option<Self> {
        let mut clocks = text.split_whitespace();
        let mut next_clock = || clocks.next()?.parse::<f64>().ok().filter(|seconds| seconds.is_finite());
        Some(Self { wall_s: next_clock()?, uptime_s: next_clock()? })
    }

    fn midpoint(self, other: Self) -> Self {
        Self { wall_s: self.wall_s.midpoint(other.wall_s), uptime_s: self.uptime_s.midpoint(other.uptime_s) }
    }

    fn since(self, earlier: Self) -> Option<Seconds> {
        let by_wall_clock = self.wall_s - earlier.wall_s;
        let by_uptime = self.uptime_s - earlier.uptime_s;
        let clocks_agree = (by_wall_clock - by_uptime).abs() < CLOCK_TOLERANCE.0;
        let length = if clocks_agree { by_wall_clock } else { by_uptime };
        (length > 0.0).then_some(Seconds(length))
    }
}

/// The counts of the firewall rule behind `induced_drop_pct`.
#[derive(Clone, Copy)]
pub(super) struct InducedDrops {
    pub seen: u64,
    pub dropped: u64,
}

pub struct CounterSnapshot {
    /// The middle of the reading of the sockets.
    sockets_at: Timestamp,
    cpu_at: Timestamp,
    pub timing: Timing,
    pub(super) sockets: Sockets,
    /// The bytes of every socket that the workload's port has had, if closed sockets are counted.
    pub(super) port_total: Option<Payload>,
    pub(super) datagrams: Option<DatagramCounts>,
    /// How often the link has come up or gone down.
    carrier_changes: Option<u64>,
    retransmitted_segments: Option<u64>,
    induced_drops: Option<InducedDrops>,
    /// The frequency of each CPU, if the point sets `core_ghz`.
    pub(super) core_khz: BTreeMap<u32, u32>,
    /// The number of lines that the forwarder has printed.
    pub(super) server_lines: u64,
    pub(super) cpu: CpuTimes,
    nic: Option<NicCounts>,
    /// The output of `ethtool -S`.
    pub(super) nic_statistics: IndexMap<String, u64>,
    /// The number of lines that each collector's job has written.
    sample_lines: BTreeMap<String, u64>,
    /// The exit status of each job that has ended.
    pub ended_jobs: BTreeMap<String, String>,
}

impl CounterSnapshot {
    /// Returns `None` if the text has no clocks.
    pub fn parse(text: &str, nic: &str) -> Option<Self> {
        let sections = Sections::of(text);
        let before = Timestamp::parse(sections.raw("before"))?;
        let after = Timestamp::parse(sections.raw("after"))?;
        // Snapshots of earlier releases say neither when they began nor when they were answered.
        let seconds = |name| sections.get(name).parse().ok().filter(|seconds: &f64| seconds.is_finite());
        let timing = Timing {
            reading: Seconds(after.uptime_s - seconds("began").unwrap_or(before.uptime_s)),
            answer: Seconds(seconds(ANSWER_TIME).unwrap_or(0.0)),
        };
        let counts = sections.raw("counts");
        // Snapshots of release 0.1.0 list no other interface than the NIC.
        let interfaces = Some(sections.raw("interfaces")).filter(|text| !text.is_empty()).unwrap_or(counts);
        let port_total = sections.words("port_total").filter_map(|count| count.parse().ok()).collect_tuple();
        let further_jobs = sections.words("job_lines").tuples();
        let sample_lines = further_jobs.chain([(COUNTERS_JOB, sections.get("collector_lines"))]);
        Some(Self {
            sockets_at: before.midpoint(after),
            cpu_at: after,
            timing,
            sockets: Sockets::parse(sections.raw("sockets")),
            port_total: port_total.map(|(acked, received)| Payload { received, acked }),
            datagrams: DatagramCounts::parse(counts, interfaces, sections.raw("udp_sockets"), nic),
            carrier_changes: sections.get("carrier_changes").parse().ok(),
            retransmitted_segments: snmp_counters(counts, "Tcp:").get("RetransSegs").copied(),
            induced_drops: parse_induced_drops(sections.raw("drops")),
            core_khz: sections.words("frequencies").filter_map(parse_frequency).collect(),
            server_lines: sections.get("server_lines").parse::<u32>().unwrap_or(0).into(),
            cpu: CpuTimes::parse(counts),
            nic: NicCounts::readings(counts, nic).next(),
            nic_statistics: ethtool::statistics(sections.raw("statistics")),
            // No job writes more lines than 32 bits count, and sums of such counts cannot overflow.
            sample_lines: sample_lines
                .filter_map(|(job, lines)| Some((job.to_owned(), lines.parse::<u32>().ok()?.into())))
                .collect(),
            ended_jobs: sections.words("ended").map(String::from).tuples().collect(),
        })
    }

    /// Parses the snapshots that follow each other in a file. Returns `None` if any is incomplete.
    pub(super) fn parse_all(text: &str, nic: &str) -> Option<Vec<Self>> {
        let starts = text.match_indices(FIRST_HEADING).map(|(start, _)| start);
        let parts = starts.chain([text.len()]).tuple_windows().map(|(start, end)| &text[start..end]);
        let parse_whole = |part: &str| Self::parse(part, nic).filter(|_| part.contains(LAST_HEADING));
        let snapshots: Vec<Self> = parts.map(parse_whole).collect::<Option<_>>()?;
        (snapshots.is_empty() == text.is_empty()).then_some(snapshots)
    }

    /// Returns the number of lines that a collector's job had written.
    pub fn sample_lines(&self, job: &str) -> u64 {
        self.sample_lines.get(job).copied().unwrap_or(0)
    }
}

/// Reads the two counters of the rule, as `nft list` prints them.
fn parse_induced_drops(listing: &str) -> Option<InducedDrops> {
    let counters = listing.split_whitespace().tuple_windows().filter(|(word, _)| *word == "packets");
    let (seen, dropped) = counters.filter_map(|(_, count)| count.parse().ok()).collect_tuple()?;
    Some(InducedDrops { seen, dropped })
}

/// Reads a line such as `cpu3/cpufreq/scaling_cur_freq:2400000`.
fn parse_frequency(line: &str) -> Option<(u32, u32)> {
    let (cpu, khz) = line.strip_prefix("cpu")?.split_once("/cpufreq/scaling_cur_freq:")?;
    Some((cpu.parse().ok()?, khz.parse().ok()?))
}

/// The time between two snapshots of one host. Its methods return `None` for a count that is missing,
/// or that was reset meanwhile.
#[derive(Clone, Copy)]
pub(super) struct Interval<'a> {
    pub start: &'a CounterSnapshot,
    pub end: &'a CounterSnapshot,
}

impl Interval<'_> {
    /// Returns its length by the host's own clock.
    pub fn length(self) -> Option<Seconds> {
        self.end.sockets_at.since(self.start.sockets_at)
    }

    /// Returns the use of `cpus`, or of every CPU.
    pub fn cpu_use(self, cpus: Option<&[u32]>) -> Option<CpuUse> {
        self.end.cpu.since(&self.start.cpu, self.end.cpu_at.since(self.start.cpu_at)?, cpus)
    }

    /// Returns the busy time as a number of full CPUs. Completions and deferred invalidations can run on any CPU,
    /// so all of them count.
    pub fn busy_cores(self) -> Option<f64> {
        Some(self.cpu_use(None)?.mean_pct / 100.0 * self.end.cpu.cpus().count() as f64)
    }

    /// Returns the share of one CPU's time that went to interrupts and softirqs.
    pub fn interrupt_pct(self, cpu: u32) -> Option<f64> {
        self.end.cpu.interrupt_pct(&self.start.cpu, self.end.cpu_at.since(self.start.cpu_at)?, cpu)
    }

    pub fn nic_counts(self) -> Option<NicCounts> {
        self.end.nic?.since(self.start.nic?)
    }

    pub fn packet_rate(self, directions: &[Direction]) -> Option<EventRate> {
        Some(EventRate(self.nic_counts()?.packets(directions) / self.length()?.0))
    }

    /// Returns the TCP segments that the host sent again, on any of its connections.
    pub fn retransmitted_segments(self) -> Option<u64> {
        self.end.retransmitted_segments?.checked_sub(self.start.retransmitted_segments?)
    }

    pub fn induced_drops(self) -> Option<InducedDrops> {
        let start = self.start.induced_drops?;
        let end = self.end.induced_drops?;
        Some(InducedDrops {
            seen: end.seen.checked_sub(start.seen)?,
            dropped: end.dropped.checked_sub(start.dropped)?,
        })
    }

    /// Whether the link went down. The kernel counts even a flap that is too short to be announced.
    pub fn has_link_flapped(self) -> bool {
        self.start.carrier_changes.zip(self.end.carrier_changes).is_some_and(|(start, end)| start != end)
    }
}
