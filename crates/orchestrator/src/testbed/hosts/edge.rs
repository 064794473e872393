//! A host's counters at one edge of the measured window.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::sockets::{Sockets, snmp_counters};
use iommu_lab_types::{Seconds, column};
use itertools::Itertools;

use super::bench::Bench;
use super::traffic::Traffic;
use crate::factor::Role;
use crate::factor::tuning::CORE_GHZ;
use crate::host::ending;
use crate::shell::{Command, Sections};

const POLL_MS: u128 = 10;
/// `/proc/uptime` counts in steps of 10 ms; the wall clock is finer, but can be set.
const CLOCKS_AGREE_S: f64 = 0.05;

pub struct Edge {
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

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Moment {
    Open,
    Within,
    Close,
}

/// The time between a host's two edges, by its own clock.
pub(super) fn length([open, close]: [&Edge; 2]) -> Option<Seconds> {
    let (wall, uptime) = (close.wall_s - open.wall_s, close.uptime_s - open.uptime_s);
    Some(Seconds(if (wall - uptime).abs() < CLOCKS_AGREE_S { wall } else { uptime }))
        .filter(|length| length.0 > 0.0)
}

/// `None` if the counts are missing, or were reset.
pub(super) fn nic_counts([open, close]: [&Edge; 2]) -> Option<NicCounts> {
    close.nic?.since(open.nic?)
}

pub(super) async fn read_edge(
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

impl Edge {
    pub(super) fn of(bench: &Bench<'_>, output: &str) -> Result<Self> {
        let (role, sections) = (bench.role(), Sections::of(output));
        if let Some((job, status)) =
            sections.words("ended").tuples().find(|(job, _)| job.starts_with("traffic"))
        {
            bail!("{job} on the {role} ended {} before the window closed", ending(status));
        }
        Self::parse(&sections, &bench.host.machine.nic)
            .with_context(|| format!("cannot read the {role}'s clock"))
    }

    pub fn parse(sections: &Sections<'_>, nic: &str) -> Option<Self> {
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
            nic: NicCounts::readings(all, nic).next(),
            statistics: ethtool::statistics(sections.raw("statistics")),
            collector_lines: sections.get("collector_lines").parse().unwrap_or(0),
            collector_has_ended: sections.words("ended").contains(&"collector"),
        })
    }
}
