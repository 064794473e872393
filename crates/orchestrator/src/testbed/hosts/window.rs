//! The measured window: the hosts' counters at its two edges.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::sockets::{Sockets, udp_counters};
use iommu_lab_types::Seconds;
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::Pair;
use super::bench::Bench;
use super::traffic::Traffic;
use crate::factor::Role;
use crate::host::{Activity, KEEPALIVE, ending};
use crate::interrupt;
use crate::shell::{Command, Sections};
use crate::testbed::Evidence;
use crate::trouble::both;

/// How long a collector may take to deliver its first sample.
pub(super) const COLLECTOR_START: Duration = Duration::from_secs(30);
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
}

pub(super) struct Window {
    /// The opening edge, then the closing one.
    pub dut: [Edge; 2],
    pub generator: [Edge; 2],
    /// The DUT's, then the generator's, each just after both edges.
    pub activity: [[Activity; 2]; 2],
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
        length: Duration,
        interval: Option<Duration>,
        evidence: &mut Evidence,
    ) -> Result<Self> {
        let (dut_open, generator_open, opened) =
            pair.edge("open", traffic, interval.map(|_| COLLECTOR_START), evidence).await?;
        let before = pair.activity("open", evidence).await?;
        // Waking half a sample early lets the closing edge wait for the sample that ends the window.
        let interval = interval.filter(|_| dut_open.collector_lines > 0);
        pair.idle_until(opened + length.saturating_sub(interval.unwrap_or_default() / 2)).await?;
        let (dut_close, generator_close, _) =
            pair.edge("close", traffic, interval.map(|interval| interval * 2), evidence).await?;
        let after = pair.activity("close", evidence).await?;
        Ok(Self {
            dut: [dut_open, dut_close],
            generator: [generator_open, generator_close],
            activity: [[before.0, after.0], [before.1, after.1]],
        })
    }
}

/// The time between a host's two edges, by its own clock.
pub(super) fn span([open, close]: &[Edge; 2]) -> Option<Seconds> {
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

    /// The DUT's edge, the generator's, and when the DUT's was read.
    async fn edge(
        &mut self,
        name: &str,
        traffic: &Traffic,
        patience: Option<Duration>,
        evidence: &mut Evidence,
    ) -> Result<(Edge, Edge, Instant)> {
        let dut = read_edge(&mut self.dut, name, traffic, patience.unwrap_or_default(), evidence).await?;
        let read_at = Instant::now();
        self.counters.iter_mut().for_each(|collector| collector.mark_edge());
        Ok((dut, read_edge(&mut self.generator, name, traffic, Duration::ZERO, evidence).await?, read_at))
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
    name: &str,
    traffic: &Traffic,
    patience: Duration,
    evidence: &mut Evidence,
) -> Result<Edge> {
    let (role, host) = (bench.role(), &mut bench.host);
    // Only the DUT's sockets and NIC are read.
    let filter = if role == Role::Dut { traffic.filter.as_str() } else { "" };
    let command = Command::new("read the counters", include_str!("edge.sh"))
        .limit(Duration::from_secs(60) + patience * 3);
    let output = host
        .run(
            command
                .args([&host.jobs_dir(), &host.machine.nic, filter, &traffic.family()])
                .arg(patience.as_millis() / POLL_MS),
        )
        .await?;
    evidence.raw.insert(format!("{role}.window-{name}.txt"), output.clone());
    let sections = Sections::of(&output);
    if let Some((job, status)) = sections.words("ended").tuples().find(|(job, _)| job.starts_with("traffic"))
    {
        bail!("{job} on the {role} ended {} before the window closed", ending(status));
    }
    Edge::parse(&sections).with_context(|| format!("cannot read the {role}'s clock"))
}

impl Edge {
    fn parse(sections: &Sections<'_>) -> Option<Self> {
        let midway = |clock| {
            let stamp = |section| {
                sections.words(section).nth(clock)?.parse::<f64>().ok().filter(|stamp| stamp.is_finite())
            };
            Some((stamp("before")? + stamp("after")?) / 2.0)
        };
        let counts = sections
            .get("nic")
            .split_once(':')
            .map(|(_, counts)| counts.split_whitespace().map_while(|count| count.parse().ok()).collect_vec());
        Some(Self {
            wall_s: midway(0)?,
            uptime_s: midway(1)?,
            sockets: Sockets::parse(sections.raw("sockets")),
            udp: udp_counters(sections.raw("udp")),
            cpu: CpuTimes::parse(sections.raw("cpu")),
            nic: counts.and_then(|counts| {
                Some(NicCounts {
                    rx_bytes: *counts.first()?,
                    rx_packets: *counts.get(1)?,
                    tx_bytes: *counts.get(8)?,
                })
            }),
            statistics: ethtool::statistics(sections.raw("statistics")),
            collector_lines: sections.get("collector_lines").parse().unwrap_or(0),
            collector_has_ended: sections.words("ended").contains(&"collector"),
        })
    }
}
