//! The readers of what tools print during a trial.

use std::net::Ipv4Addr;

use iommu_lab_analysis::Traces;
use iommu_lab_counters::apps::forwarding::Periods;
use iommu_lab_counters::apps::{custom, latency, requests};
use iommu_lab_counters::cpu::CpuTimes;
use iommu_lab_counters::datagrams::DatagramCounts;
use iommu_lab_counters::lab_kernel::{LabCounters, LateWrite};
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::processes::Tasks;
use iommu_lab_counters::profile::Profile;
use iommu_lab_counters::sockets::{Sockets, snmp_counters};
use iommu_lab_counters::vtd_trace::VtdEvent;
use iommu_lab_counters::{EVERY_LINE, apps, ethtool, iperf, kernel_traits, monitor, tracepoints};
use iommu_lab_types::{Role, Seconds, Settings, Source, TrialRecord, column};

use crate::base::raw_files::RawFiles;
use crate::config::Experiment;
use crate::measure;
use crate::measure::file_names::{self, Moment};
use crate::measure::older_runs::OlderTrial;
use crate::measure::snapshot::CounterSnapshot;

/// The first `@@` in the text separates an earlier reading from a later one.
pub fn read(text: &str) -> Option<()> {
    let (earlier, later) = text.split_once("@@").unwrap_or((text, text));
    let sockets = [earlier, later].map(Sockets::parse);
    _ = (sockets[1].since(&sockets[0]), sockets[1].total_since(&sockets[0]), snmp_counters(text, "Tcp:"));
    _ = measure_trial(earlier, later);
    _ = (CounterSnapshot::parse(text, "ens1"), NicCounts::across(text, "ens1"));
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
    _ = NicCounts::across(text, "ens1").map(|nic| kernel_traits::rx_mapping(text.len() as u64, nic));
    _ = (kernel_traits::has_invalidation_hint(text), text.lines().filter_map(VtdEvent::parse).count());
    if let [Some(then), Some(now)] = [earlier, later].map(|part| LabCounters::parse(part, "3")) {
        _ = now.since(&then, "invalidations");
    }
    _ = text.lines().filter_map(LateWrite::parse).count();
    _ = (latency::sockperf(text), latency::netperf(text), latency::reflected_ping(text));
    _ = (requests::memcaslap(text), requests::redis_benchmark([earlier, later], "SET"), requests::wrk(text));
    _ = (requests::fio(text, "read"), custom::metrics(text), apps::last_lines(text), iperf::failure(text));
    iperf::report(earlier).ok().map(drop)
}

/// Derives the figures of a trial whose raw files all hold these two texts, both by its own
/// `setup.json` and as a trial of an older release.
fn measure_trial(earlier: &str, later: &str) -> Option<()> {
    let mut files = RawFiles::default();
    for role in Role::BOTH {
        files.insert(file_names::settings(role), format!("@@ link\n2: ens1: mtu 1500\n{earlier}"));
        for (moment, text) in [(Moment::Open, earlier), (Moment::Close, later)] {
            // Only the later text can have headings, so both snapshots get clocks of their own.
            let second = u8::from(moment == Moment::Close);
            let clocks = format!("\n@@ before\n{second} {second}\n@@ after\n{second} {second}");
            let snapshot = format!("\n@@ collector_lines{clocks}\n@@ counts\n{text}\n@@ ended");
            files.insert(file_names::snapshots(role, moment), snapshot);
            files.insert(file_names::tasks(role, moment), format!("\n@@ threads\n{text}"));
        }
    }
    files.insert(file_names::COMMANDS.into(), format!("generator.traffic-client-1: {earlier}"));
    files.insert(file_names::SETUP.into(), earlier.into());
    files.insert("qemu-trace.txt".into(), later.into());
    _ = measure::derive(&Settings::new(), &files);

    let mut record = TrialRecord::of(Settings::new(), Source::Measured);
    record.details.insert(column::COUNTERS.into(), "qemu-trace".into());
    let experiment = Experiment::default();
    let older =
        OlderTrial { record: &record, files: &files, experiment: &experiment, hosts: &Default::default() };
    older.derive().ok().map(drop)
}
