//! A host's counters at one edge of the measured window.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use iommu_lab_counters::cpu::{CpuTimes, CpuUse};
use iommu_lab_counters::datagrams::DatagramCounts;
use iommu_lab_counters::ethtool;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::sockets::{Payload, Sockets, snmp_counters};
use iommu_lab_types::{Role, Seconds, column};
use itertools::Itertools;

use super::monitors::{CLOSED_SOCKETS, SOCKET_WORDS};
use super::session::HostSession;
use super::traffic::Traffic;
use crate::factor::tuning::CORE_GHZ;
use crate::host::ending;
use crate::shell::{Command, Sections};

const POLL_MS: u128 = 10;
/// `/proc/uptime` counts in steps of 10 ms; the wall clock is finer, but can be set.
const CLOCKS_AGREE_S: f64 = 0.05;

/// A moment by a host's two clocks.
#[derive(Clone, Copy)]
struct Stamp {
    wall_s: f64,
    uptime_s: f64,
}

impl Stamp {
    fn since(self, earlier: Self) -> Option<Seconds> {
        let (wall, uptime) = (self.wall_s - earlier.wall_s, self.uptime_s - earlier.uptime_s);
        let length = if (wall - uptime).abs() < CLOCKS_AGREE_S { wall } else { uptime };
        (length > 0.0).then_some(Seconds(length))
    }
}

pub struct CounterSnapshot {
    /// Midway through the reading of the sockets.
    sockets_at: Stamp,
    cpu_at: Stamp,
    pub sockets: Sockets,
    /// Of every socket that the workload's port has had, where connections may be short.
    pub port_total: Option<Payload>,
    /// The job that notes the closed ones among them has fallen behind, and ended.
    pub has_lost_closed_sockets: bool,
    /// Read for a workload over UDP.
    pub datagrams: Option<DatagramCounts>,
    /// How often the link has come or gone.
    pub carrier_changes: Option<u64>,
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
    /// Before the traffic starts.
    Before,
    Open,
    Within,
    Close,
}

/// The time between a host's two edges, by its own clock.
pub(super) fn length([open, close]: [&CounterSnapshot; 2]) -> Option<Seconds> {
    close.sockets_at.since(open.sockets_at)
}

/// The use of `cpus`, or of every CPU, between a host's two edges.
pub(super) fn cpu_use([open, close]: [&CounterSnapshot; 2], cpus: Option<&[u32]>) -> Option<CpuUse> {
    close.cpu.since(&open.cpu, close.cpu_at.since(open.cpu_at)?, cpus)
}

/// The share of one CPU's time between a host's two edges that went to interrupts and softirqs.
pub(super) fn interrupt_pct([open, close]: [&CounterSnapshot; 2], cpu: u32) -> Option<f64> {
    close.cpu.interrupt_pct(&open.cpu, close.cpu_at.since(open.cpu_at)?, cpu)
}

/// `None` if the counts are missing, or were reset.
pub(super) fn nic_counts([open, close]: [&CounterSnapshot; 2]) -> Option<NicCounts> {
    close.nic?.since(open.nic?)
}

pub(super) async fn read_edge(
    session: &mut HostSession<'_>,
    moment: Moment,
    traffic: &Traffic,
    patience: Duration,
) -> Result<String> {
    let (role, host) = (session.role(), &mut session.host);
    let names = |factor| traffic.load.point.contains_key(&role.key(factor));
    let command = Command::new("read the counters", include_str!("edge.sh"))
        .limit(Duration::from_secs(60) + patience * 3);
    host.run(
        command
            .args([&host.jobs_dir(), &host.machine.nic, &role.to_string(), &traffic.filter, traffic.family()])
            .arg(patience.as_millis() / POLL_MS)
            .arg(if moment == Moment::Within { "brief" } else { "full" })
            .arg(names(column::INDUCED_DROP_PCT))
            .arg(if role == Role::Dut && names(CORE_GHZ) {
                format!("{}/devices/system/cpu", host.config.sysfs_root)
            } else {
                String::new()
            })
            .arg(SOCKET_WORDS),
    )
    .await
}

impl CounterSnapshot {
    pub(super) fn of(session: &HostSession<'_>, output: &str) -> Result<Self> {
        let (role, sections) = (session.role(), Sections::of(output));
        if let Some((job, status)) =
            sections.words("ended").tuples().find(|(job, _)| job.starts_with("traffic"))
        {
            bail!("{job} on the {role} ended {} before the window closed", ending(status));
        }
        Self::parse(&sections, &session.host.machine.nic)
            .with_context(|| format!("cannot read the {role}'s clock"))
    }

    pub fn parse(sections: &Sections<'_>, nic: &str) -> Option<Self> {
        let stamp = |section| {
            let mut clocks = sections.words(section).map(|word| word.parse::<f64>().ok());
            let mut next = || clocks.next()?.filter(|seconds| seconds.is_finite());
            Some(Stamp { wall_s: next()?, uptime_s: next()? })
        };
        let (before, after) = (stamp("before")?, stamp("after")?);
        let port_total = sections.words("port_total").filter_map(|count| count.parse().ok()).collect_tuple();
        let frequency = |line: &str| {
            let (cpu, khz) = line.strip_prefix("cpu")?.split_once("/cpufreq/scaling_cur_freq:")?;
            Some((cpu.parse().ok()?, khz.parse().ok()?))
        };
        let all = sections.raw("counts");
        let induced = sections.words("drops").tuple_windows().filter(|(word, _)| *word == "packets");
        Some(Self {
            sockets_at: Stamp {
                wall_s: before.wall_s.midpoint(after.wall_s),
                uptime_s: before.uptime_s.midpoint(after.uptime_s),
            },
            cpu_at: after,
            sockets: Sockets::parse(sections.raw("sockets")),
            port_total: port_total.map(|(acked, received)| Payload { received, acked }),
            has_lost_closed_sockets: sections.words("ended").contains(&CLOSED_SOCKETS),
            datagrams: DatagramCounts::parse(
                all,
                sections.raw("interfaces"),
                sections.raw("udp_sockets"),
                nic,
            ),
            carrier_changes: sections.get("carrier_changes").parse().ok(),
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
