//! dpdk-testpmd on the DUT sends back what the generator's kernel sends it with pktgen.

use std::time::Duration;

use iommu_lab_counters::apps::latency;
use iommu_lab_types::column::{self, MAPPING_KIB, PACKET_BYTES};
use iommu_lab_types::{ByteRate, Direction, IommuMode, Metrics, Role, Value};
use itertools::Itertools;

use super::{End, Goodput, Load, Program, Ready, Side, Workload, WorkloadContext, WorkloadPlan, stdout};
use crate::factor::traffic::DPDK_DRIVER;
use crate::factor::tuning::HUGEPAGES;
use crate::factor::{self, RESET, kernel};
use crate::host::{JobOutput, Knob};

/// Their DPDK drivers work through the kernel's.
const BIFURCATED: [&str; 2] = ["mlx5_core", "mlx4_en"];
const VFIO: &str = "vfio-pci";
const KERNEL: &str = "kernel";
/// Those of the NIC's and the network's factors that still hold once DPDK has the NIC.
const CARRIED_OVER: [&str; 8] = [
    column::MTU,
    column::RX_RING,
    column::TX_RING,
    column::QUEUES,
    column::CORES,
    "numa",
    DPDK_DRIVER,
    RESET,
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
    fn defaults(&self) -> &'static [(&'static str, u32)] {
        &[(PACKET_BYTES, 1500), (MAPPING_KIB, 2048)]
    }

    fn takes(&self, _: &Load, factor: &str) -> bool {
        [column::RATE_GBPS, DPDK_DRIVER].contains(&factor)
    }

    fn direction(&self, _: &Load) -> Direction {
        Direction::Both
    }

    fn tools(&self, _: &Load, role: Role) -> Vec<&'static str> {
        if role == Role::Dut { vec!["dpdk-testpmd"] } else { Vec::new() }
    }

    fn arrange(&self, context: &WorkloadContext<'_>) -> Result<WorkloadPlan, String> {
        let WorkloadContext { load, dut, generator, port, .. } = context;
        let (bytes, page_kib) = (load.whole(PACKET_BYTES), load.whole(MAPPING_KIB));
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
        let mut arrangement =
            WorkloadPlan { ports: 1, goodput: Goodput::Frames(bytes), ..WorkloadPlan::default() };
        let driver = bind(context, Role::Dut, &mut arrangement)?;
        let server = forwarder(context, &driver, &mut arrangement)?;

        let (queues, cpus) = (
            generator.nic.receive_queues(),
            generator.confined_to.as_ref().unwrap_or(&generator.host.machine.nic_cpus),
        );
        let cpus = cpus.iter().take(queues as usize).collect_vec();
        let each_per_s = load
            .rate
            .map_or(0.0, |rate| (ByteRate::from(rate).0 / f64::from(bytes) / cpus.len() as f64).ceil());
        let nic = &generator.host.machine.nic;
        let source = format!(
            "{nic} {} {} {} {} {each_per_s} {}",
            dut.nic.mac,
            dut.address,
            generator.address,
            bytes - CHECKSUM_BYTES,
            cpus.iter().join(" ")
        );
        let source = context.program(Role::Generator, Side::Client, *port, &source).behind([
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
        arrangement.programs = vec![
            server,
            Program { ready: Ready::Says("sending".into()), ..source },
            ping.saying("PING").interrupted(),
        ];
        arrangement.modules.push((Role::Generator, "pktgen"));
        // Nobody is left on the DUT to answer for its address.
        arrangement
            .fixtures
            .push((Role::Generator, Knob::Neighbour(nic.clone(), dut.address).at(&dut.nic.mac)));
        Ok(arrangement)
    }

    /// An overloaded forwarder can lose every ping, which leaves the latency empty.
    fn figures(&self, _: &Load, meters: &[JobOutput]) -> Result<Metrics, String> {
        Ok(latency::reflected_ping(stdout(meters)).unwrap_or_default())
    }
}

fn mode(load: &Load, end: &End<'_>) -> Option<IommuMode> {
    load.point.get(&end.host.role().key(column::IOMMU)).and_then(Value::as_name).or(end.nic.iommu)
}

/// Hands a host's NIC to the point's `dpdk_driver`, or to the one that suits, and returns its name.
pub(super) fn bind(
    context: &WorkloadContext<'_>,
    role: Role,
    arrangement: &mut WorkloadPlan,
) -> Result<String, String> {
    let (end, key, share) =
        (context.end(role), role.key(DPDK_DRIVER), factor::settings_of(role, &context.load.point));
    let machine = &end.host.machine;
    let device = machine.pci().ok_or(format!("DPDK needs a PCI device, which the {role}'s NIC is not"))?;
    let is_for_the_kernel = |name: &&String| {
        (factor::changes_nic(name) || factor::reach(name) == Some(factor::Reach::Network))
            && !CARRIED_OVER.contains(&name.as_str())
    };
    if let Some(name) = share.keys().find(is_for_the_kernel) {
        let key = role.key_in(&context.load.point, name);
        return Err(format!(
            "{key}: it is a setting of the {role}'s kernel, which DPDK passes by; add --unset {key}"
        ));
    }
    let (mode, is_bifurcated) = (mode(context.load, end), BIFURCATED.contains(&machine.driver.as_str()));
    let suited = match mode {
        _ if is_bifurcated => KERNEL,
        Some(IommuMode::Off) => "uio_pci_generic",
        _ => VFIO,
    };
    let driver = share.get(DPDK_DRIVER).and_then(Value::as_str).unwrap_or(suited);
    let refuse = |why: &str| Err(format!("{key}={driver}: {why}"));
    match (driver, mode) {
        (KERNEL, _) if is_bifurcated => {}
        _ if is_bifurcated || driver == KERNEL => {
            return refuse(&format!("the {role}'s {} goes with {suited}", machine.driver));
        }
        (VFIO, Some(IommuMode::Off)) => return refuse("it needs the IOMMU, which is off"),
        (VFIO, mode) => {
            arrangement.warnings.extend((mode == Some(IommuMode::Passthrough)).then(|| {
                "vfio-pci translates the NIC's DMA also under iommu=passthrough, so such a point is no baseline".into()
            }));
            arrangement.modules.extend([(role, "vfio_iommu_type1"), (role, "vfio_pci")]);
        }
        (_, Some(mode)) if mode.translates() => {
            return refuse("a UIO driver maps nothing, so it needs iommu off or passthrough");
        }
        _ => {
            arrangement.modules.push((role, if driver == "igb_uio" { "igb_uio" } else { "uio_pci_generic" }))
        }
    }
    let folder = format!("{}/bus/pci/devices/{device}", end.host.config.sysfs_root);
    arrangement.fixtures.extend((driver != KERNEL).then(|| (role, Knob::Driver(folder).at(driver))));
    arrangement.bypassed.push(role);
    arrangement.chosen.insert(key, Value::text(driver));
    Ok(driver.into())
}

/// It takes the rings and queues that the kernel's driver was given, which makes their labels true.
fn forwarder(
    context: &WorkloadContext<'_>,
    driver: &str,
    arrangement: &mut WorkloadPlan,
) -> Result<Program, String> {
    let WorkloadContext { load, dut, .. } = context;
    let (machine, page_kib, queues) = (&dut.host.machine, load.whole(MAPPING_KIB), dut.nic.receive_queues());
    let is_physical = driver.contains("uio");
    let [rx_ring, tx_ring] = ["rx", "tx"].map(|way| dut.nic.settings.rings.get(way).copied().unwrap_or(256));
    let cpus = dut.confined_to.as_ref().unwrap_or(&machine.nic_cpus);
    let named_queues = load.point.get(column::QUEUES).and_then(Value::as_u32).unwrap_or(queues);
    if load.whole(column::CORES) > named_queues {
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
    let buffer_bytes = (load.whole(PACKET_BYTES) + 128).next_multiple_of(1024).max(2048) + 128;
    let mib = u64::from(buffers) * u64::from(buffer_bytes + 2048) / (1 << 20) + 96;
    let memory = if page_kib == 4 {
        if is_physical {
            return Err(format!("{MAPPING_KIB}=4: a UIO driver needs hugepages"));
        }
        // Small pages that happen to lie side by side would be mapped as one large; and each takes an entry.
        for (name, value) in
            [("disable_hugepages", "Y".into()), ("dma_entry_limit", (mib * 256 + 65_535).to_string())]
        {
            let parameter = Knob::File(format!(
                "{}/module/vfio_iommu_type1/parameters/{name}",
                dut.host.config.sysfs_root
            ));
            arrangement
                .fixtures
                .extend((driver == VFIO).then(|| (Role::Dut, parameter.for_one_trial().at(value))));
        }
        format!("--no-huge -m {mib}")
    } else {
        if page_kib != 2048 || !load.point.contains_key(HUGEPAGES) {
            let pages = (mib * 1024).div_ceil(page_kib.into());
            arrangement.fixtures.insert(0, (Role::Dut, kernel::free_hugepages(dut.host, page_kib, pages)));
        }
        String::new()
    };
    let line = format!(
        "dpdk-testpmd --lcores {lcores} -a {} --iova-mode {} {memory} --no-shconf --no-telemetry --file-prefix iommu-lab -- \
         --forward-mode 5tswap --port-topology loop --nb-cores {} --rxq {queues} --txq {queues} --rxd {rx_ring} --txd {tx_ring} \
         --total-num-mbufs {buffers} --mbuf-size {buffer_bytes} --max-pkt-len {} --rss-udp --no-numa --socket-num {} --stats-period 1",
        machine.pci().map(|device| device.to_string()).unwrap_or_default(),
        if is_physical { "pa" } else { "va" },
        cpus.len(),
        load.whole(PACKET_BYTES).max(1518),
        machine.tunables.nic_node.unwrap_or(0),
    );
    let server = context.program(Role::Dut, Side::Server, context.port, &line);
    let server = if page_kib == 4 {
        server
    } else {
        server.behind(["unshare", "-m", "sh", "-c", ON_HUGEPAGES, &page_kib.to_string()])
    };
    Ok(server.saying("Tx-pps").behind(["sh", "-c", r#"RUNTIME_DIRECTORY=$PWD exec "$@""#, "testpmd"]))
}
