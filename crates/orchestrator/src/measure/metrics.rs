//! The metrics that follow from two snapshots, for the whole window or for one step of its series.

use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::{IommuMetrics, ethtool};
use iommu_lab_types::{ByteRate, EventRate, Gbps, Metrics, PAGE_BYTES, column};
use itertools::Itertools;

use super::ParsedTrial;
use super::goodput::{Delivery, forwarded, total_received, total_sent};
use super::snapshot::Interval;
use super::window::Span;

/// The share by which a core may miss its frequency. The frequency is sampled, and it wavers.
pub(super) const FREQUENCY_TOLERANCE: f64 = 0.05;

/// `deliveries` is empty if the goodput of this span is not known.
pub(super) fn of_span(
    trial: &ParsedTrial<'_>,
    span: Span<'_>,
    deliveries: &[Delivery],
    iommu: &IommuMetrics,
) -> Metrics {
    let (received, sent) = match deliveries {
        [] => (None, None),
        _ => (Some(total_received(deliveries)), total_sent(deliveries)),
    };
    let (rx, tx) = match deliveries {
        [rx, tx] => (Some(rx.received), Some(tx.received)),
        _ => (None, None),
    };
    let gbps = |rate: Option<ByteRate>| rate.map(|rate| Gbps::from(rate).0);
    let dut = &trial.setup.dut;
    // A sender that spins fills its CPUs at any rate, so their use would say nothing.
    let cpu = if dut.sender_spins { None } else { span.dut.cpu_use(dut.cpus_in_use.as_deref()) };
    let generator_cpu = span
        .generator
        .zip(trial.setup.generator.as_ref())
        .and_then(|(interval, host)| interval.cpu_use(host.cpus_in_use.as_deref()));
    let forwarded = forwarded(trial, span);
    let drop_pct = match forwarded {
        Some(forwarded) => forwarded.drop_pct,
        None => nic_drop_pct(trial, span),
    };
    let induced_drops = span.dut.induced_drops();

    let figures = [
        (column::THROUGHPUT_GBPS, gbps(received)),
        (column::RX_GBPS, gbps(rx)),
        (column::TX_GBPS, gbps(tx)),
        (column::OFFERED_GBPS, gbps(sent)),
        (column::LOSS_PCT, sent.zip(received).and_then(|(sent, received)| loss_pct(sent, received))),
        (column::PACKETS_PER_S, forwarded.map(|forwarded| forwarded.packets.0)),
        (column::MISSES_PER_MIB, iommu.iotlb_misses_per_mib),
        (column::MEM_READS_PER_PAGE, iommu.mem_reads_per_page),
        (column::MISSES_PER_S, iommu.iotlb_misses_per_s),
        (column::CPU_PCT, cpu.map(|cpu| cpu.mean_pct)),
        (column::CPU_MAX_CORE_PCT, cpu.map(|cpu| cpu.max_core_pct)),
        (column::CPU_BUSY_CORES, if dut.sender_spins { None } else { span.dut.busy_cores() }),
        (column::DROP_PCT, drop_pct),
        (column::CPU_FULL_CORES, cpu.map(|cpu| cpu.full_cores as f64)),
        (column::GENERATOR_CPU_PCT, generator_cpu.map(|cpu| cpu.mean_pct)),
        (column::GENERATOR_CPU_MAX_CORE_PCT, generator_cpu.map(|cpu| cpu.max_core_pct)),
        (column::GENERATOR_CPU_FULL_CORES, generator_cpu.map(|cpu| cpu.full_cores as f64)),
        (column::TX_PACKETS_PER_PAGE, received.and_then(|goodput| tx_packets_per_page(trial, span, goodput))),
        (column::RETRANSMITS_PER_S, retransmits_per_s(trial, span)),
        (
            column::INDUCED_LOSS_PCT,
            induced_drops.map(|drops| 100.0 * drops.dropped as f64 / drops.seen as f64),
        ),
        (column::SLOWEST_CORE_GHZ, core_ghz(trial, span).first().copied()),
    ];
    let level_misses = column::LEVEL_MISSES_PER_PAGE.into_iter().zip(iommu.level_misses_per_page);
    figures
        .into_iter()
        .chain(level_misses)
        .filter_map(|(name, figure)| Some((name.to_owned(), figure.filter(|figure| figure.is_finite())?)))
        .collect()
}

/// Returns the counts of the DUT's NIC, unless DPDK had it, in which case the kernel counted nothing.
pub(super) fn kernel_nic_counts(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<NicCounts> {
    if trial.setup.dut.is_bypassed { None } else { span.dut.nic_counts() }
}

/// Returns the frequencies of the DUT's CPUs in use at the end of the span, the slowest first.
pub(super) fn core_ghz(trial: &ParsedTrial<'_>, span: Span<'_>) -> Vec<f64> {
    let is_in_use = |cpu: &u32| trial.setup.dut.cpus_in_use.as_ref().is_none_or(|cpus| cpus.contains(cpu));
    let frequencies = span.dut.end.core_khz.iter().filter(|(cpu, _)| is_in_use(cpu)).map(|(_, khz)| *khz);
    frequencies.sorted().map(|khz| f64::from(khz) / 1e6).collect()
}

fn loss_pct(sent: ByteRate, received: ByteRate) -> Option<f64> {
    // The two hosts' windows differ by a few datagrams, which can make the loss look negative.
    (sent.0 > 0.0).then(|| (100.0 * (1.0 - received.0 / sent.0)).max(0.0))
}

/// Returns the share of the arriving packets that the DUT's NIC dropped, by its driver's own counters.
fn nic_drop_pct(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<f64> {
    let driver = &trial.setup.dut.driver;
    let at_start = ethtool::dropped_packets(driver, &span.dut.start.nic_statistics)?;
    let at_end = ethtool::dropped_packets(driver, &span.dut.end.nic_statistics)?;
    let dropped = at_end.checked_sub(at_start)? as f64;
    Some(100.0 * dropped / (dropped + kernel_nic_counts(trial, span)?.rx_packets as f64))
}

fn tx_packets_per_page(trial: &ParsedTrial<'_>, span: Span<'_>, goodput: ByteRate) -> Option<f64> {
    if trial.setup.traffic.goodput.is_disk() {
        return None;
    }
    let packets = kernel_nic_counts(trial, span)?.tx_packets as f64;
    EventRate(packets / span.dut.length()?.0).per_bytes(PAGE_BYTES, goodput)
}

fn retransmits_per_s(trial: &ParsedTrial<'_>, span: Span<'_>) -> Option<f64> {
    if !trial.setup.traffic.goodput.is_tcp() {
        return None;
    }
    let rate = |host: Interval<'_>| Some(host.retransmitted_segments()? as f64 / host.length()?.0);
    Some(rate(span.dut)? + rate(span.generator?)?)
}
