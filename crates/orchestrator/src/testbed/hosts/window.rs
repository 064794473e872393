//! The measured window: the hosts' counters at its two edges.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::sockets::{Sockets, snmp_counters};
use iommu_lab_types::{Seconds, column};
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::Pair;
use super::bench::Bench;
use super::traffic::Traffic;
use crate::config::{Experiment, Extra};
use crate::factor::Role;
use crate::factor::tuning::CORE_GHZ;
use crate::host::{Activity, KEEPALIVE, ending};
use crate::interrupt;
use crate::shell::{Command, Sections};
use crate::testbed::Evidence;
use crate::trouble::both;

/// How long a collector may take to deliver its first sample.
pub(super) const COLLECTOR_START: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
const POLL_MS: u128 = 10;
/// `/proc/uptime` counts in steps of 10 ms; the wall clock is finer, but can be set.
const CLOCKS_AGREE_S: f64 = 0.05;

/// One host's counters at one moment.
pub(super) struct Edge {
    /// Both from midway through the reading of the sockets.
    wall_s: f64,
    uptime_s: f64,
    pub sockets: Sockets,
    pub udp: BTreeMap<String, u64>,
    pub tcp: BTreeMap<String, u64>,
    /// The packets that the rule for induced drops saw, and those that it dropped.
    pub induced: Option<(u64, u64)>,
    /// By CPU.
    pub core_khz: BTreeMap<u32, u32>,
    /// What testpmd has printed.
    pub server_lines: u64,
    pub cpu: CpuTimes,
    pub nic: Option<NicCounts>,
    pub statistics: IndexMap<String, u64>,
    pub collector_lines: u64,
    pub collector_has_ended: bool,
}

#[derive(Clone, Copy)]
pub(super) struct NicCounts {
    pub rx_bytes: u64,
    pub rx_packets: u64,
    pub tx_bytes: u64,
    pub tx_packets: u64,
}

pub(super) struct Window {
    /// The DUT's and the generator's: at the opening, about each second if a series is kept, and at the close.
    edges: Vec<(Edge, Edge)>,
    /// The DUT's, then the generator's, each just after both edges.
    pub activity: [[Activity; 2]; 2],
}

/// The time between two of a window's edges.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub dut: [&'a Edge; 2],
    pub generator: [&'a Edge; 2],
    /// Their places in the window.
    pub places: [usize; 2],
}

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum Moment {
    Open,
    Within,
    Close,
}

/// At least three samples in a window, and at most a second each.
pub(super) fn sample_interval(window: Duration) -> Duration {
    window.div_f64(window.as_secs_f64().ceil().max(3.0)).max(Duration::from_millis(100))
}

impl Window {
    /// `interval` is that of a collector which runs on the DUT.
    pub async fn observe(
        pair: &mut Pair<'_>,
        traffic: &Traffic,
        experiment: &Experiment,
        interval: Option<Duration>,
        evidence: &mut Evidence,
    ) -> Result<Self> {
        let (first, opened) =
            pair.edge(Moment::Open, 0, traffic, interval.map(|_| COLLECTOR_START), evidence).await?;
        let before = pair.activity("open", evidence).await?;
        // Waking half a sample early lets the closing edge wait for the sample that ends the window.
        let interval = interval.filter(|_| first.0.collector_lines > 0);
        let end = opened + experiment.duration().saturating_sub(interval.unwrap_or_default() / 2);
        let (mut edges, mut cost) = (vec![first], Duration::ZERO);
        while experiment.collect.contains(&Extra::Series) {
            // A host that is slow to answer is asked less often, and not so late that the window overruns.
            let next = opened + TICK * ((opened.elapsed() + cost * 3).as_secs() as u32 + 1);
            if next + (TICK / 4).max(cost * 2) > end {
                break;
            }
            pair.idle_until(next).await?;
            edges.push(pair.edge(Moment::Within, edges.len(), traffic, None, evidence).await?.0);
            cost = next.elapsed();
        }
        pair.idle_until(end).await?;
        edges.push(
            pair.edge(Moment::Close, edges.len(), traffic, interval.map(|interval| interval * 2), evidence)
                .await?
                .0,
        );
        let after = pair.activity("close", evidence).await?;
        Ok(Self { edges, activity: [[before.0, after.0], [before.1, after.1]] })
    }

    pub fn whole(&self) -> Span<'_> {
        self.between(0, usize::MAX)
    }

    /// From each edge to the next.
    pub fn steps(&self) -> impl Iterator<Item = Span<'_>> {
        (1..self.edges.len()).map(|place| self.between(place - 1, place))
    }

    /// A place past the last edge stands for the last.
    pub fn between(&self, from: usize, to: usize) -> Span<'_> {
        let places = [from, to].map(|place| place.min(self.edges.len() - 1));
        Span {
            dut: places.map(|place| &self.edges[place].0),
            generator: places.map(|place| &self.edges[place].1),
            places,
        }
    }
}

/// The time between a host's two edges, by its own clock.
pub(super) fn length([open, close]: [&Edge; 2]) -> Option<Seconds> {
    let (wall, uptime) = (close.wall_s - open.wall_s, close.uptime_s - open.uptime_s);
    Some(Seconds(if (wall - uptime).abs() < CLOCKS_AGREE_S { wall } else { uptime }))
        .filter(|length| length.0 > 0.0)
}

impl Pair<'_> {
    pub(super) async fn idle_until(&mut self, end: Instant) -> Result<()> {
        while end.saturating_duration_since(Instant::now()) > KEEPALIVE + KEEPALIVE / 4 {
            interrupt::sleep(KEEPALIVE).await?;
            let nothing = || Command::new("keep the connection", "true").limit(Duration::from_secs(20));
            both(join!(self.dut.host.run(nothing()), self.generator.host.run(nothing())))?;
        }
        interrupt::sleep(end.saturating_duration_since(Instant::now())).await
    }

    /// The DUT's edge with the generator's, and about when the DUT's was read.
    async fn edge(
        &mut self,
        moment: Moment,
        place: usize,
        traffic: &Traffic,
        patience: Option<Duration>,
        evidence: &mut Evidence,
    ) -> Result<((Edge, Edge), Instant)> {
        let asked_at = Instant::now();
        let dut = async {
            let output = read_edge(&mut self.dut, moment, traffic, patience.unwrap_or_default()).await?;
            self.counters.iter_mut().for_each(|collector| collector.mark_edge(place));
            Ok((output, patience.map_or(asked_at, |_| Instant::now())))
        };
        let generator = read_edge(&mut self.generator, moment, traffic, Duration::ZERO);
        // An edge that waits for a sample lies where that ends, and the generator's must follow it there.
        let ((dut, read_at), generator) =
            if patience.is_some() { (dut.await?, generator.await?) } else { both(join!(dut, generator))? };
        let edges = [(&self.dut, dut), (&self.generator, generator)].map(|(bench, output)| {
            *evidence.raw.entry(format!("{}.window-{moment}.txt", bench.role())).or_default() += &output;
            Edge::of(bench, &output)
        });
        Ok((both(edges.into())?, read_at))
    }

    async fn activity(&mut self, edge: &str, evidence: &mut Evidence) -> Result<(Activity, Activity)> {
        let (dut, generator) = both(join!(self.dut.host.activity(), self.generator.host.activity()))?;
        for (role, activity) in [(Role::Dut, &dut), (Role::Generator, &generator)] {
            evidence.raw.insert(format!("{role}.tasks-{edge}.txt"), activity.raw.clone());
        }
        Ok((dut, generator))
    }
}

async fn read_edge(
    bench: &mut Bench<'_>,
    moment: Moment,
    traffic: &Traffic,
    patience: Duration,
) -> Result<String> {
    let (role, host) = (bench.role(), &mut bench.host);
    // Only the DUT's sockets and statistics are read.
    let filter = if role == Role::Dut { traffic.filter.as_str() } else { "" };
    let names = |factor| role == Role::Dut && traffic.load.point.contains_key(factor);
    let command = Command::new("read the counters", include_str!("edge.sh"))
        .limit(Duration::from_secs(60) + patience * 3);
    host.run(
        command
            .args([&host.jobs_dir(), &host.machine.nic, filter, traffic.family()])
            .arg(patience.as_millis() / POLL_MS)
            .arg(if moment == Moment::Within { "brief" } else { "full" })
            .arg(names(column::INDUCED_DROP_PCT))
            .arg(if names(CORE_GHZ) {
                format!("{}/devices/system/cpu", host.config.sysfs_root)
            } else {
                String::new()
            }),
    )
    .await
}

impl NicCounts {
    /// `None` if they are missing, or were reset.
    pub fn between([open, close]: [&Edge; 2]) -> Option<Self> {
        let (open, close) = open.nic.zip(close.nic)?;
        Some(Self {
            rx_bytes: close.rx_bytes.checked_sub(open.rx_bytes)?,
            rx_packets: close.rx_packets.checked_sub(open.rx_packets)?,
            tx_bytes: close.tx_bytes.checked_sub(open.tx_bytes)?,
            tx_packets: close.tx_packets.checked_sub(open.tx_packets)?,
        })
    }
}

impl Edge {
    fn of(bench: &Bench<'_>, output: &str) -> Result<Self> {
        let (role, sections) = (bench.role(), Sections::of(output));
        if let Some((job, status)) =
            sections.words("ended").tuples().find(|(job, _)| job.starts_with("traffic"))
        {
            bail!("{job} on the {role} ended {} before the window closed", ending(status));
        }
        Self::parse(&sections, &bench.host.machine.nic)
            .with_context(|| format!("cannot read the {role}'s clock"))
    }

    fn parse(sections: &Sections<'_>, nic: &str) -> Option<Self> {
        let midway = |clock| {
            let stamp = |section| {
                sections.words(section).nth(clock)?.parse::<f64>().ok().filter(|stamp| stamp.is_finite())
            };
            Some((stamp("before")? + stamp("after")?) / 2.0)
        };
        let frequency = |line: &str| {
            let (cpu, khz) = line.strip_prefix("cpu")?.split_once("/cpufreq/scaling_cur_freq:")?;
            Some((cpu.parse().ok()?, khz.parse().ok()?))
        };
        let all = sections.raw("counts");
        let induced = sections.words("drops").tuple_windows().filter(|(word, _)| *word == "packets");
        let counts = all
            .lines()
            .find_map(|line| line.trim_start().strip_prefix(nic)?.strip_prefix(':'))
            .map(|counts| counts.split_whitespace().map_while(|count| count.parse().ok()).collect_vec());
        Some(Self {
            wall_s: midway(0)?,
            uptime_s: midway(1)?,
            sockets: Sockets::parse(sections.raw("sockets")),
            udp: snmp_counters(all, "Udp:"),
            tcp: snmp_counters(all, "Tcp:"),
            induced: induced.filter_map(|(_, count)| count.parse().ok()).collect_tuple(),
            core_khz: sections.words("frequencies").filter_map(frequency).collect(),
            server_lines: sections.get("server_lines").parse().unwrap_or(0),
            cpu: CpuTimes::parse(all),
            nic: counts.and_then(|counts| {
                Some(NicCounts {
                    rx_bytes: *counts.first()?,
                    rx_packets: *counts.get(1)?,
                    tx_bytes: *counts.get(8)?,
                    tx_packets: *counts.get(9)?,
                })
            }),
            statistics: ethtool::statistics(sections.raw("statistics")),
            collector_lines: sections.get("collector_lines").parse().unwrap_or(0),
            collector_has_ended: sections.words("ended").contains(&"collector"),
        })
    }
}
