//! dpdk-testpmd on the DUT sends back what the generator's kernel sends it with pktgen.

use std::time::Duration;

use iommu_lab_counters::apps::latency;
use iommu_lab_types::column::{self, DPDK_DRIVER, HUGEPAGES, MAPPING_KIB, PACKET_BYTES};
use iommu_lab_types::{ByteRate, Direction, DpdkDriver, IommuMode, Metrics, Role, Value};
use itertools::Itertools;

use super::{
    End, Goodput, HostWideChanges, Load, Program, Ready, Side, Tool, Workload, WorkloadContext, WorkloadPlan,
    stdout,
};
use crate::factor;
use crate::host::{JobOutput, Knob};

const TESTPMD: Tool = Tool { program: "dpdk-testpmd", apt: "dpdk-dev", dnf: "dpdk" };
/// The kernel drivers that keep their NIC, because its DPDK driver works through them.
const BIFURCATED: [&str; 2] = ["mlx5_core", "mlx4_en"];
/// Those of the NIC's and the network's factors that still hold once DPDK has the NIC.
const CARRIED_OVER: [&str; 8] = [
    column::MTU,
    column::RX_RING,
    column::TX_RING,
    column::QUEUES,
    column::CORES,
    column::NUMA,
    DPDK_DRIVER,
    column::RESET,
];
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
        } else if ![4, 2048, 1 << 20].contains(&page_kib) {
            return Err(format!("{MAPPING_KIB}={page_kib}: pages have 4, 2048 or 1048576 KiB"));
        }
        let mut plan = WorkloadPlan { ports: 1, goodput: Goodput::Frames(bytes), ..WorkloadPlan::default() };
        let driver = bind(context, Role::Dut, &mut plan)?;
        let server = forwarder(context, driver, &mut plan)?;

        // pktgen sends from one CPU for each queue.
        let cpus = generator.confined_to.as_ref().unwrap_or(&generator.host.machine.nic_cpus);
        let cpus = cpus.iter().take(generator.nic.receive_queues() as usize).collect_vec();
        let packets_per_s_per_cpu = load
            .rate
            .map_or(0.0, |rate| (ByteRate::from(rate).0 / f64::from(bytes) / cpus.len() as f64).ceil());
        let nic = &generator.host.machine.nic;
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
        let ping = context.program(
            Role::Generator,
            Side::Meter,
            *port,
            &format!("ping -n -i 0.005 -I {nic} {}", dut.address),
        );
        plan.programs = vec![
            server,
            Program { ready: Ready::Says("sending".into()), ..pktgen },
            ping.ready_when_it_prints("PING").stopped_by_sigint(),
        ];
        plan.modules.push((Role::Generator, "pktgen"));
        // The DUT's kernel no longer has the NIC, so nothing answers ARP for its address.
        plan.fixtures.push((Role::Generator, Knob::Neighbour(nic.clone(), dut.address).at(&dut.nic.mac)));
        Ok(plan)
    }

    /// An overloaded forwarder can lose every ping, which leaves the latency empty.
    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        Ok(latency::reflected_ping(stdout(meters)).unwrap_or_default())
    }
}

/// Returns the mode that a host's IOMMU will have in the trial.
fn iommu_mode(load: &Load, end: &End<'_>) -> Option<IommuMode> {
    load.point.get(&end.host.role().key(column::IOMMU)).and_then(Value::as_name).or(end.nic.iommu)
}

/// Adds the steps that bind a host's NIC to the point's `dpdk_driver`, or else to the one that suits.
/// Returns that driver.
pub(super) fn bind(
    context: &WorkloadContext<'_>,
    role: Role,
    plan: &mut WorkloadPlan,
) -> Result<DpdkDriver, String> {
    let end = context.end(role);
    let key = role.key(DPDK_DRIVER);
    let settings = factor::settings_of(role, &context.load.point);
    let machine = &end.host.machine;
    let device = machine.pci().ok_or(format!("DPDK needs a PCI device, which the {role}'s NIC is not"))?;
    let is_for_the_kernel = |name: &&String| {
        (factor::changes_nic(name) || factor::reach(name) == Some(factor::Reach::Network))
            && !CARRIED_OVER.contains(&name.as_str())
    };
    if let Some(name) = settings.keys().find(is_for_the_kernel) {
        let key = role.key_in(&context.load.point, name);
        return Err(format!(
            "{key}: it is a setting of the {role}'s kernel, which DPDK passes by; add --unset {key}"
        ));
    }
    let mode = iommu_mode(context.load, end);
    let is_bifurcated = BIFURCATED.contains(&machine.driver.as_str());
    let suited = match mode {
        _ if is_bifurcated => DpdkDriver::Kernel,
        Some(IommuMode::Off) => DpdkDriver::UioPciGeneric,
        _ => DpdkDriver::VfioPci,
    };
    let driver = settings.get(DPDK_DRIVER).and_then(Value::as_name).unwrap_or(suited);
    let refuse = |why: &str| Err(format!("{key}={driver}: {why}"));
    if is_bifurcated != (driver == DpdkDriver::Kernel) {
        return refuse(&format!("the {role}'s {} goes with {suited}", machine.driver));
    }
    match driver {
        DpdkDriver::Kernel => {}
        DpdkDriver::VfioPci if mode == Some(IommuMode::Off) => {
            return refuse("it needs the IOMMU, which is off");
        }
        DpdkDriver::VfioPci => {
            if mode == Some(IommuMode::Passthrough) {
                plan.warnings.push(
                    "vfio-pci translates the NIC's DMA also under iommu=passthrough, so such a point is no baseline".into(),
                );
            }
            plan.modules.extend([(role, "vfio_iommu_type1"), (role, "vfio_pci")]);
        }
        DpdkDriver::IgbUio | DpdkDriver::UioPciGeneric if mode.is_some_and(IommuMode::translates) => {
            return refuse("a UIO driver maps nothing, so it needs iommu off or passthrough");
        }
        DpdkDriver::IgbUio => plan.modules.push((role, "igb_uio")),
        DpdkDriver::UioPciGeneric => plan.modules.push((role, "uio_pci_generic")),
    }
    if driver != DpdkDriver::Kernel {
        let folder = format!("{}/bus/pci/devices/{device}", end.host.config.sysfs_root);
        plan.fixtures.push((role, Knob::Driver(folder).at(driver)));
    }
    plan.bypassed.push(role);
    plan.chosen.insert(key, Value::text(driver));
    Ok(driver)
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
        ["rx", "tx"].map(|direction| dut.nic.settings.rings.get(direction).copied().unwrap_or(256));
    let cpus = dut.confined_to.as_ref().unwrap_or(&machine.nic_cpus);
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
    let buffers = queues * (rx_ring + tx_ring + 1024);
    let buffer_bytes = (load.number(PACKET_BYTES) + 128).next_multiple_of(1024).max(2048) + 128;
    let mib = u64::from(buffers) * u64::from(buffer_bytes + 2048) / (1 << 20) + 96;
    let memory_options = if page_kib == 4 {
        if uses_physical_addresses {
            return Err(format!("{MAPPING_KIB}=4: a UIO driver needs hugepages"));
        }
        if driver == DpdkDriver::VfioPci {
            // VFIO would map small pages that happen to be adjacent as one large page. Each also takes one of
            // its entries, of which it allows only 65,535 by default.
            let entry_limit = (mib * 256 + 65_535).to_string();
            for (name, value) in [("disable_hugepages", "Y"), ("dma_entry_limit", &entry_limit)] {
                let path =
                    format!("{}/module/vfio_iommu_type1/parameters/{name}", dut.host.config.sysfs_root);
                plan.fixtures.push((Role::Dut, Knob::File(path).for_one_trial().at(value)));
            }
        }
        format!("--no-huge -m {mib}")
    } else {
        if page_kib != 2048 || !load.point.contains_key(HUGEPAGES) {
            let pages = (mib * 1024).div_ceil(page_kib.into());
            plan.fixtures.insert(0, (Role::Dut, factor::free_hugepages(dut.host, page_kib, pages)));
        }
        String::new()
    };
    let line = format!(
        "dpdk-testpmd --lcores {lcores} -a {} --iova-mode {} {memory_options} --no-shconf --no-telemetry --file-prefix iommu-lab -- \
         --forward-mode 5tswap --port-topology loop --nb-cores {} --rxq {queues} --txq {queues} --rxd {rx_ring} --txd {tx_ring} \
         --total-num-mbufs {buffers} --mbuf-size {buffer_bytes} --max-pkt-len {} --rss-udp --no-numa --socket-num {} --stats-period 1",
        machine.pci().map(|device| device.to_string()).unwrap_or_default(),
        if uses_physical_addresses { "pa" } else { "va" },
        cpus.len(),
        load.number(PACKET_BYTES).max(1518),
        machine.tunables.nic_node.unwrap_or(0),
    );
    let server = context.program(Role::Dut, Side::Server, context.port, &line);
    let server = if page_kib == 4 {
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
