//! Turns a point into the [`Candidate`] that the models take, and has them say what held it back.

use iommu_lab_model::{Candidate, CpuWork, Diagnosis, Estimate};
use iommu_lab_types::{Direction, Gbps, IommuMode, MIB, PAGE_BYTES, Protocol, Status, column};
use itertools::Itertools;
use rayon::prelude::*;

use super::{Limit, Point, Sweep, baseline, cpu_load};
use crate::{Result, RunContext};

/// IPv4, and TCP with timestamps.
const TCP_HEADER_BYTES: f64 = 52.0;
const UDP_HEADER_BYTES: f64 = 28.0;
/// What a point ran on, and how its M was counted.
const APPARATUS: [&str; 4] = [column::CPU, column::NIC, column::M_SOURCE, column::KERNEL];
/// Points that agree in these are taken to spend the same cycles on a packet.
const CPU_MODE: [&str; 4] = [column::IOMMU, column::KERNEL, column::DIRECTION, column::WORKLOAD];

/// What a point's twin without translation gives.
#[derive(Clone, Copy)]
pub(crate) struct Untranslated {
    gbps: Estimate,
    is_passthrough: bool,
}

/// Returns each point's throughput without translation, where a twin shows it.
pub(crate) fn untranslated_throughputs(sweep: &Sweep) -> Result<Vec<Option<Untranslated>>> {
    let twins = baseline::untranslated_twins_of_any_kernel(sweep)?;
    let of_twin = |point: &Point, twin: &Point| {
        let [_, twin] = point.beside(twin);
        let is_passthrough = twin.iommu() == Some(IommuMode::Passthrough);
        Some(Untranslated { gbps: twin.estimate(column::THROUGHPUT_GBPS)?, is_passthrough })
    };
    Ok(sweep.points.iter().zip(twins).map(|(point, twin)| of_twin(point, &sweep.points[twin?])).collect())
}

pub(super) fn diagnose(sweep: &mut Sweep, context: &RunContext) -> Result<()> {
    let untranslated = untranslated_throughputs(sweep)?;
    sweep.points.par_iter_mut().zip(untranslated).for_each(|(point, untranslated)| {
        if point.status != Status::Ok {
            return;
        }
        let found = candidate(point, untranslated, PAGE_BYTES, context).diagnose();
        point.diagnosis = if let Some(stated) = point.text(column::BOTTLENECK_EVIDENCE) {
            Diagnosis { evidence: stated.into(), ..found }
        } else if matches!(point.stated_limit, Limit::Several(_)) {
            Diagnosis { limit: None, evidence: "its runs met different limits".into() }
        } else {
            found
        };
    });
    Ok(())
}

/// Returns the point without a label. `page_bytes` are the bytes that M is to be counted per.
pub(crate) fn candidate(
    point: &Point,
    untranslated: Option<Untranslated>,
    page_bytes: f64,
    context: &RunContext,
) -> Candidate {
    let misses_from_mib = || Some(point.median(column::MISSES_PER_MIB)? * page_bytes / MIB);
    let runs = |metric| point.repeats(metric).cloned().unwrap_or_default();
    let change =
        untranslated.and_then(|twin| point.estimate(column::THROUGHPUT_GBPS)?.change_from(twin.gbps));
    let [dut, generator] = cpu_load::of_both_hosts(point);
    Candidate {
        label: String::new(),
        apparatus: APPARATUS
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), point.setting(name)?)))
            .collect(),
        source: point.source,
        unusable_reason: unusable_reason(point),
        iommu: point.iommu(),
        direction: point.named(column::DIRECTION),
        throughput: point.median(column::THROUGHPUT_GBPS).map(Gbps),
        throughput_runs: runs(column::THROUGHPUT_GBPS),
        m_runs: runs(column::MEM_READS_PER_PAGE),
        mem_reads_per_page: point.median(column::MEM_READS_PER_PAGE),
        iotlb_misses_per_page: point.median(column::MISSES_PER_PAGE).or_else(misses_from_mib),
        link_goodput: link_goodput(point),
        offered: rate(point, column::OFFERED_GBPS).or(rate(point, column::RATE_GBPS)),
        requested: point.requested_rate(),
        sent: rate(point, column::OFFERED_GBPS),
        untranslated: untranslated.map(|twin| Gbps(twin.gbps.value)),
        twin_is_passthrough: untranslated.is_some_and(|twin| twin.is_passthrough),
        change_from_twin: change,
        bottleneck: if let Limit::One(stated) = point.stated_limit { Some(stated) } else { None },
        has_foreign_load: point.is_flagged(column::FOREIGN_LOAD),
        is_guest: context.hypervisor.is_some(),
        is_polling: point.is_forwarding(),
        uses_vfio: point.uses_vfio(),
        dut,
        generator,
        work: CpuWork {
            mode: CPU_MODE.iter().filter_map(|name| point.setting(name)).join(" "),
            payload_bytes: payload_bytes(point),
            cycles_per_packet: point.median(column::CYCLES_PER_PACKET),
            cores: point.number(column::CORES),
            clock_ghz: point.number(column::SLOWEST_CORE_GHZ).or(point.number(column::CORE_GHZ)),
        },
    }
}

fn unusable_reason(point: &Point) -> Option<String> {
    if point.status != Status::Ok {
        Some(format!("{}: {}", point.status, point.reason.as_deref().unwrap_or_default()))
    } else if point.number(column::BULK_FLOWS) == Some(0.0) {
        Some("one request at a time, so the round trip sets the throughput".into())
    } else {
        None
    }
}

fn rate(point: &Point, name: &str) -> Option<Gbps> {
    point.number(name).filter(|gbps| *gbps > 0.0).map(Gbps)
}

/// Returns the smaller MTU of the two ends.
fn path_mtu(point: &Point) -> Option<f64> {
    [column::MTU, column::GENERATOR_MTU].into_iter().filter_map(|name| point.number(name)).reduce(f64::min)
}

fn frame_bytes(point: &Point) -> Option<f64> {
    if point.is_forwarding() { point.number(column::PACKET_BYTES) } else { None }
}

fn payload_bytes(point: &Point) -> Option<f64> {
    let is_udp = point.named(column::PROTOCOL) == Some(Protocol::Udp);
    let header_bytes = if is_udp { UDP_HEADER_BYTES } else { TCP_HEADER_BYTES };
    frame_bytes(point).or_else(|| Some(path_mtu(point)? - header_bytes))
}

/// Returns the most throughput that the link could carry with this point's packets.
fn link_goodput(point: &Point) -> Option<Gbps> {
    let link = rate(point, column::LINK_GBPS)?;
    if let Some(bytes) = frame_bytes(point) {
        return Some(link.frame_goodput(bytes));
    }
    let goes_both_ways = point.named(column::DIRECTION) == Some(Direction::Both) && !point.is_forwarding();
    let directions = if goes_both_ways { 2.0 } else { 1.0 };
    Some(Gbps(link.tcp_goodput(path_mtu(point)?).0 * directions))
}
