//! dpdk-testpmd on the DUT sends back what the generator's kernel sends it with pktgen.

use std::time::Duration;

use iommu_lab_counters::apps::latency;
use iommu_lab_types::column::{self, DPDK_DRIVER, HUGEPAGES, MAPPING_KIB, PACKET_BYTES};
use iommu_lab_types::{ByteRate, Direction, DpdkDriver, Metrics, Role};
use itertools::Itertools;

use super::{
    Goodput, HostWideChanges, Load, Program, Ready, Side, Tool, Workload, WorkloadContext, WorkloadPlan,
    dpdk, stdout,
};
use crate::factor;
use crate::host::{JobOutput, Knob};

const TESTPMD: Tool = Tool::named("dpdk-testpmd").packaged_as("dpdk-dev", "dpdk").known_by("--help", "eal");
const SMALL_PAGE_KIB: u32 = 4;
const HUGE_PAGE_KIB: u32 = 2048;
const GIANT_PAGE_KIB: u32 = 1 << 20;
/// The size of a ring on a NIC that does not show one.
const DEFAULT_RING: u32 = 256;
/// The buffers that a queue has beyond those in its two rings.
const SPARE_BUFFERS: u64 = 1024;
/// DPDK keeps this much free before each packet.
const HEADROOM_BYTES: u32 = 128;
/// An allowance for each buffer's header and padding.
const BUFFER_OVERHEAD_BYTES: u32 = 2048;
/// An allowance for all that DPDK allocates besides the pool.
const BASE_MEMORY_MIB: u64 = 96;
/// The mappings that VFIO allows by default.
const VFIO_DEFAULT_ENTRIES: u64 = 65_535;
const STANDARD_FRAME_BYTES: u32 = 1518;
/// Ethernet's header and checksum.
const FRAMING_BYTES: u32 = 18;
const CHECKSUM_BYTES: u32 = 4;
/// testpmd prints once a second, and a window must hold a whole period.
const MIN_WINDOW: Duration = Duration::from_secs(3);
/// A mount that only testpmd sees keeps it to one size of page, and goes when it does.
/// DPDK finds it by its full path.
const ON_HUGEPAGES: &str = r#"mkdir pages && mount -t hugetlbfs -o "pagesize=$0K" none pages &&
    tool=$1 && shift && exec "$tool" --huge-dir "$PWD/pages" "$@""#;

pub struct Testpmd;

impl Workload for Testpmd {
    fn all_tools(&self) -> &'static [Tool] {
        &[TESTPMD]
    }

    fn uses_tool(&self, _: Tool, _: &Load, role: Role) -> bool {
        role == Role::Dut
    }

    fn numeric_factors(&self) -> &'static [&'static str] {
        &[PACKET_BYTES, MAPPING_KIB]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        [column::RATE_GBPS, DPDK_DRIVER].contains(&factor)
    }

    fn direction(&self, _: &Load) -> Direction {
        Direction::Both
    }

    fn has_known_protocol(&self) -> bool {
        false
    }

    fn bypasses_kernel(&self, role: Role) -> bool {
        role == Role::Dut
    }

    fn listener(&self) -> Option<Role> {
        None
    }

    fn pins_its_threads(&self) -> bool {
        true
    }

    fn host_wide_changes(&self) -> HostWideChanges {
        HostWideChanges::WithPciDevice
    }

    fn plan(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, generator, port, .. } = context;
        let bytes = load.number(PACKET_BYTES);
        let page_kib = load.number(MAPPING_KIB);
        if context.window < MIN_WINDOW {
            return Err("testpmd reports once a second, so `duration` must be 3 s or more".into());
        } else if bytes > context.mtu + FRAMING_BYTES {
            return Err(format!(
                "{PACKET_BYTES}={bytes}: such a frame needs an MTU of {}; set `mtu`",
                bytes - FRAMING_BYTES
            ));
        } else if ![SMALL_PAGE_KIB, HUGE_PAGE_KIB, GIANT_PAGE_KIB].contains(&page_kib) {
            return Err(format!("{MAPPING_KIB}={page_kib}: pages have 4, 2048 or 1048576 KiB"));
        }
        let mut plan = WorkloadPlan { ports: 1, goodput: Goodput::Frames(bytes), ..WorkloadPlan::default() };
        let driver = dpdk::bind(context, Role::Dut, &mut plan)?;
        let server = forwarder(context, driver, &mut plan)?;

        let ping = format!("ping -n -i 0.005 -I {} {}", generator.host.machine.interface.name, dut.address);
        let ping = context.program(Role::Generator, Side::Meter, *port, &ping);
        plan.programs = vec![server, pktgen(context), ping.ready_when_it_prints("PING").stopped_by_sigint()];
        plan.modules.push((Role::Generator, "pktgen"));
        // The DUT's kernel no longer has the NIC, so nothing answers ARP for its address.
        let neighbour = Knob::Neighbour(generator.host.machine.interface.name.clone(), dut.address);
        plan.fixtures.push((Role::Generator, neighbour.at(&dut.nic.mac)));
        Ok(plan)
    }

    /// An overloaded forwarder can lose every ping, which leaves the latency empty.
    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        Ok(latency::reflected_ping(stdout(meters)).unwrap_or_default())
    }
}

/// Returns the script that drives pktgen, which sends from one CPU for each of the generator's queues.
fn pktgen(context: &WorkloadContext<'_>) -> Program {
    let WorkloadContext { load, dut, generator, port, .. } = context;
    let bytes = load.number(PACKET_BYTES);
    let cpus = generator.confined_to.as_ref().unwrap_or(&generator.host.machine.device().pci().local_cpus);
    let cpus = cpus.iter().take(generator.nic.receive_queues() as usize).collect_vec();
    let packets_per_s_per_cpu =
        load.rate.map_or(0.0, |rate| (ByteRate::from(rate).0 / f64::from(bytes) / cpus.len() as f64).ceil());
    let nic = &generator.host.machine.interface.name;
    let arguments = format!(
        "{nic} {} {} {} {} {packets_per_s_per_cpu} {}",
        dut.nic.mac,
        dut.address,
        generator.address,
        bytes - CHECKSUM_BYTES,
        cpus.iter().join(" ")
    );
    let pktgen = context.program(Role::Generator, Side::Client, *port, &arguments).wrapped_in([
        "sh",
        "-c",
        include_str!("pktgen.sh"),
        "pktgen",
    ]);
    Program { ready: Ready::Says("sending".into()), ..pktgen }
}

/// Returns testpmd itself. It takes the rings and queues that the kernel's driver was given, which makes their
/// labels true.
fn forwarder(
    context: &WorkloadContext<'_>,
    driver: DpdkDriver,
    plan: &mut WorkloadPlan,
) -> Result<Program, String> {
    let WorkloadContext { load, dut, .. } = context;
    let machine = &dut.host.machine;
    let page_kib = load.number(MAPPING_KIB);
    let queues = dut.nic.receive_queues();
    let uses_physical_addresses = matches!(driver, DpdkDriver::IgbUio | DpdkDriver::UioPciGeneric);
    let [rx_ring, tx_ring] =
        ["rx", "tx"].map(|direction| dut.nic.settings.rings.get(direction).copied().unwrap_or(DEFAULT_RING));
    let cpus = dut.confined_to.as_ref().unwrap_or(&machine.device().pci().local_cpus);
    let named_queues = load.named_number(column::QUEUES).unwrap_or(queues);
    if load.named_number(column::CORES).is_some_and(|cores| cores > named_queues) {
        return Err(format!(
            "cores={}: testpmd takes one core for each queue, and the NIC has {named_queues}",
            cpus.len()
        ));
    }
    let cpus = cpus.iter().take(queues as usize).collect_vec();
    // The main core only prints, so it shares the first forwarder's.
    let lcores =
        cpus.iter().take(1).chain(&cpus).enumerate().map(|(lcore, cpu)| format!("{lcore}@{cpu}")).join(",");
    let buffers = u64::from(queues).saturating_mul(u64::from(rx_ring) + u64::from(tx_ring) + SPARE_BUFFERS);
    // Some NICs count a buffer in whole KiB, and DPDK's drivers expect at least 2 KiB.
    let buffer_bytes =
        (load.number(PACKET_BYTES) + HEADROOM_BYTES).next_multiple_of(1024).max(2048) + HEADROOM_BYTES;
    let mib =
        buffers.saturating_mul((buffer_bytes + BUFFER_OVERHEAD_BYTES).into()) / (1 << 20) + BASE_MEMORY_MIB;
    let memory_options = if page_kib == SMALL_PAGE_KIB {
        if uses_physical_addresses {
            return Err(format!("{MAPPING_KIB}=4: a UIO driver needs hugepages"));
        }
        if driver == DpdkDriver::VfioPci {
            // VFIO would map small pages that happen to be adjacent as one large page. Each also takes one of
            // its limited entries.
            let entry_limit = (mib * 1024 / u64::from(SMALL_PAGE_KIB) + VFIO_DEFAULT_ENTRIES).to_string();
            for (name, value) in [("disable_hugepages", "Y"), ("dma_entry_limit", &entry_limit)] {
                let path =
                    format!("{}/module/vfio_iommu_type1/parameters/{name}", dut.host.config.sysfs_root);
                plan.fixtures.push((Role::Dut, Knob::File(path).for_one_trial().at(value)));
            }
        }
        format!("--no-huge -m {mib}")
    } else {
        if page_kib != HUGE_PAGE_KIB || !load.point.contains_key(HUGEPAGES) {
            let pages = (mib * 1024).div_ceil(page_kib.into());
            plan.fixtures.insert(0, (Role::Dut, factor::free_hugepages(dut.host, page_kib, pages)));
        }
        String::new()
    };
    let line = format!(
        "dpdk-testpmd --lcores {lcores} -a {} --iova-mode {} {memory_options} --no-shconf --no-telemetry --file-prefix iommu-lab -- \
         --forward-mode 5tswap --port-topology loop --nb-cores {} --rxq {queues} --txq {queues} --rxd {rx_ring} --txd {tx_ring} \
         --total-num-mbufs {buffers} --mbuf-size {buffer_bytes} --max-pkt-len {} --rss-udp --no-numa --socket-num {} --stats-period 1",
        machine.device().pci().address().map(|device| device.to_string()).unwrap_or_default(),
        if uses_physical_addresses { "pa" } else { "va" },
        cpus.len(),
        load.number(PACKET_BYTES).max(STANDARD_FRAME_BYTES),
        machine.device().pci().numa_node.unwrap_or(0),
    );
    let server = context.program(Role::Dut, Side::Server, context.port, &line);
    let server = if page_kib == SMALL_PAGE_KIB {
        server
    } else {
        server.wrapped_in(["unshare", "-m", "sh", "-c", ON_HUGEPAGES, &page_kib.to_string()])
    };
    Ok(server.ready_when_it_prints("Tx-pps").wrapped_in([
        "sh",
        "-c",
        r#"RUNTIME_DIRECTORY=$PWD exec "$@""#,
        "testpmd",
    ]))
}
