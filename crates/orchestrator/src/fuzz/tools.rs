//! The readers of what tools print during a trial.

use std::net::Ipv4Addr;

use iommu_lab_analysis::Traces;
use iommu_lab_counters::apps::forwarding::Periods;
use iommu_lab_counters::apps::{custom, latency, requests};
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::datagrams::DatagramCounts;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::processes::Tasks;
use iommu_lab_counters::profile::Profile;
use iommu_lab_counters::sockets::{Sockets, snmp_counters};
use iommu_lab_counters::{EVERY_LINE, apps, ethtool, iperf, monitor, tracepoints};
use iommu_lab_types::Seconds;

use crate::shell::Sections;
use crate::testbed::CounterSnapshot;

/// `@@` parts an earlier reading from a later one.
pub fn read(text: &str) -> Option<()> {
    let (earlier, later) = text.split_once("@@").unwrap_or((text, text));
    let sockets = [earlier, later].map(Sockets::parse);
    _ = (sockets[1].since(&sockets[0]), sockets[1].total_since(&sockets[0]), snmp_counters(text, "Tcp:"));
    _ = (CounterSnapshot::parse(&Sections::of(text), "ens1"), NicCounts::across(text, "ens1"));
    _ = CpuTimes::parse(later).since(&CpuTimes::parse(earlier), Seconds(1.0), None);
    _ = (monitor::nic_change(text, Ipv4Addr::LOCALHOST, 1500), monitor::has_firewall_changed(text));
    if let [Some(then), Some(now)] =
        [earlier, later].map(|part| DatagramCounts::parse(part, part, part, "ens1"))
    {
        _ = (now.read_since(&then, 1, 0), now.sent_since(&then, 1));
    }
    _ = Tasks::parse(later).since(&Tasks::parse(earlier), Seconds(1.0), |_| true);
    _ = (ethtool::dropped_packets("mlx5_core", &ethtool::statistics(text)), ethtool::top_megabits(text));
    _ = (Profile::of(text), Traces::read(earlier, later), Periods::parse(text).within(&EVERY_LINE, 1));
    _ = (tracepoints::events(text), tracepoints::Reuse::of(text, tracepoints::PAGE_SHIFT).percentile(99.0));
    _ = (latency::sockperf(text), latency::netperf(text), latency::reflected_ping(text));
    _ = (requests::memcaslap(text), requests::redis_benchmark([earlier, later], "SET"), requests::wrk(text));
    _ = (requests::fio(text, "read"), custom::metrics(text), apps::last_words(text), iperf::failure(text));
    iperf::report(earlier).ok().map(drop)
}
