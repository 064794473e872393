//! The table of factors. Its order is that of the columns, and the order in which a host is given them.

use strum::VariantNames;

use super::Kind::{Any, BootParameters, Name, Number, NumberOr, OneOf, Switch, Word};
use super::Scope::{BothHosts, Host, Simulator, Trial};
use super::{CellKind, Factor, FactorGroup, Family, Kind, Literal, Unit};
use crate::{Direction, DpdkDriver, IommuMode, IrqAffinity, NumaNode, Pacing, Protocol, Reset, WorkloadName};

const fn whole(min: u32, max: u32) -> Kind {
    Kind::Whole { min, max }
}

const FREQUENCY: Kind = NumberOr { min: 0.1, max: 10.0, word: "max" };

table! {
    FACTORS: Factor;

    FactorGroup::Core => {
        IOMMU = "iommu":
            Factor::new(Host, OneOf(IommuMode::VARIANTS), "How the IOMMU treats the device's DMA; takes a reboot, unless switch is live")
                .cell(CellKind::OneOf(IommuMode::VARIANTS))
                .simulated_default(Literal::Name("lazy"));
        KERNEL = "kernel":
            Factor::new(Host, Name, "A name from the testbed's [kernels] or `kernel list`, a release, or a mechanism of the simulator; takes a reboot")
                .simulated_default(Literal::Name("stock"));
        CMDLINE = "cmdline":
            Factor::new(Host, BootParameters, "Further boot parameters; takes a reboot");
        MTU = "mtu":
            Factor::new(BothHosts, whole(68, 65_535), "MTU in bytes, on both ends")
                .unit(Unit::Bytes)
                .label("MTU (bytes)")
                // Loopback has the largest MTU.
                .cell(CellKind::Whole { min: 68, max: 65_536 })
                .simulated_default(Literal::Whole(1500));
        LRO = "lro":
            Factor::new(Host, Switch, "Large receive offload").simulated_default(Literal::Switch(false));
        GRO = "gro":
            Factor::new(Host, Switch, "Generic receive offload").simulated_default(Literal::Switch(true));
        TSO = "tso":
            Factor::new(Host, Switch, "TCP segmentation offload").simulated_default(Literal::Switch(true));
        FEATURE = "feature.NAME":
            Factor::new(Host, Switch, "Any feature of `ethtool -k`, by its long or short name: feature.sg, feature.rx-checksumming")
                .family(Family::LowerCaseWord);
        PAUSE = "pause":
            Factor::new(BothHosts, Switch, "Ethernet pause frames, on both ends")
                .simulated_default(Literal::Switch(false));
        RX_RING = "rx_ring":
            Factor::new(Host, whole(1, 1 << 20), "Descriptors in each receive ring")
                .unit(Unit::Count("descriptors"))
                .label("Receive ring (descriptors)")
                .simulated_default(Literal::Whole(1024));
        TX_RING = "tx_ring":
            Factor::new(Host, whole(1, 1 << 20), "Descriptors in each transmit ring")
                .unit(Unit::Count("descriptors"))
                .label("Transmit ring (descriptors)")
                .simulated_default(Literal::Whole(1024));
        QUEUES = "queues":
            Factor::new(Host, whole(1, 4096), "Pairs of receive and transmit queues")
                .unit(Unit::Count("pairs"))
                .label("Queues (pairs)");
        CORES = "cores":
            Factor::new(Host, whole(1, 4096), "Confines the workload and the NIC's interrupts to this many CPUs of the NIC's node")
                .unit(Unit::Count("CPUs"))
                .label("Cores (CPUs)");
        WORKLOAD = "workload":
            Factor::new(Trial, OneOf(WorkloadName::VARIANTS), "What makes the traffic; default iperf2")
                .default(Literal::Name("iperf2"))
                .load();
        DIRECTION = "direction":
            Factor::new(Trial, OneOf(Direction::VARIANTS), "Which way data goes, as the DUT sees it; default rx, or the workload's own")
                .cell(CellKind::OneOf(Direction::VARIANTS))
                .default(Literal::Name("rx"))
                .load();
        FLOWS = "flows":
            Factor::new(Trial, whole(1, 8192), "Connections in each direction, or with disk fio's jobs; default 1, and 32 for memcached, redis and nginx")
                .unit(Unit::Count("connections"))
                .label("Flows (connections)")
                .default(Literal::Whole(1))
                .load();
        RATE_GBPS = "rate_gbps":
            Factor::new(Trial, Number { min: 0.001, max: 10_000.0 }, "Offered goodput, the total over all flows; default unlimited")
                .unit(Unit::Gbps)
                .label("Offered rate (Gbps)")
                .load();
        RESET = "reset":
            Factor::new(Trial, OneOf(Reset::VARIANTS), "Renews the DUT's buffer pools before each trial; default queues, where the driver allows");
        PROTOCOL = "protocol":
            Factor::new(Trial, OneOf(Protocol::VARIANTS), "Default tcp; each UDP datagram fills the MTU")
                .default(Literal::Name("tcp"))
                .load();
    }

    FactorGroup::Tuning => {
        DDIO = "ddio":
            Factor::new(Host, Switch, "Whether the NIC's writes go to the last-level cache; Skylake-family Xeons only");
        CORE_GHZ = "core_ghz":
            Factor::new(Host, FREQUENCY, "Holds every core at this frequency").unit(Unit::Ghz);
        UNCORE_GHZ = "uncore_ghz":
            Factor::new(Host, FREQUENCY, "Holds every uncore at this frequency; Intel only").unit(Unit::Ghz);
        SMT = "smt":
            Factor::new(Host, Switch, "Simultaneous multithreading");
        NUMA = "numa":
            Factor::new(Host, OneOf(NumaNode::VARIANTS), "Confines the workload to the NIC's node, or to another");
        IRQ_AFFINITY = "irq_affinity":
            Factor::new(Host, OneOf(IrqAffinity::VARIANTS), "Puts the NIC's interrupts on the workload's CPUs, the rest of the NIC's node, all of it, or another node");
        ARFS = "arfs":
            Factor::new(Host, Switch, "Accelerated receive flow steering");
        MODERATION = "moderation":
            Factor::new(Host, NumberOr { min: 0.0, max: 100_000.0, word: "adaptive" }, "Microseconds that a receive interrupt may be delayed")
                .unit(Unit::Microseconds)
                .label("Interrupt moderation (µs)");
        SPEED_GBPS = "speed_gbps":
            Factor::new(BothHosts, Number { min: 0.01, max: 10_000.0 }, "The link's speed, on both ends")
                .unit(Unit::Gbps);
        CONGESTION = "congestion":
            Factor::new(BothHosts, Name, "TCP's congestion control, such as cubic or dctcp, on both ends")
                .cell(CellKind::LowerCase);
        ECN = "ecn":
            Factor::new(BothHosts, Switch, "Whether TCP asks for explicit congestion notification, on both ends");
        INDUCED_DROP_PCT = "induced_drop_pct":
            Factor::new(Host, Number { min: 0.0, max: 100.0 }, "Received TCP and UDP packets that the kernel discards on purpose")
                .unit(Unit::Percent)
                .label("Induced packet loss (%)")
                .load();
        HUGEPAGES = "hugepages":
            Factor::new(Host, whole(0, 1 << 22), "Pages of 2 MiB that are reserved on the NIC's node")
                .unit(Unit::Count("pages"));
        SYSCTL = "sysctl.NAME":
            Factor::new(Host, Any, "Any sysctl: sysctl.net.core.rmem_max").family(Family::Path);
        PRIVATE_FLAG = "private_flag.NAME":
            Factor::new(Host, Switch, "Any flag of `ethtool --show-priv-flags`: private_flag.rx_striding_rq")
                .family(Family::Word);
        MODULE = "module.MODULE.NAME":
            Factor::new(Host, Word, "Any module parameter that sysfs shows: module.e1000e.copybreak; takes a reboot")
                .family(Family::TwoWords);
    }

    FactorGroup::Traffic => {
        BLOCK_BYTES = "block_bytes":
            Factor::new(Trial, whole(128, 1 << 24), "With iperf over TCP, fio or disk, the size of a write or read; default 131072")
                .unit(Unit::Bytes)
                .label("Block size (bytes)")
                .default(Literal::Whole(131_072))
                .load();
        PACING = "pacing":
            Factor::new(Trial, OneOf(Pacing::VARIANTS), "With iperf and rate_gbps, what holds the rate: --fq-rate or -b; default kernel where it can");
        VALUE_BYTES = "value_bytes":
            Factor::new(Trial, whole(1, 1 << 20), "With memcached or redis, the size of a value; default 1024")
                .unit(Unit::Bytes)
                .label("Value size (bytes)")
                .default(Literal::Whole(1024))
                .load();
        SET_PCT = "set_pct":
            Factor::new(Trial, whole(0, 100), "The share of requests that are SETs; default 10 for memcached. redis takes 0, or by default 100")
                .unit(Unit::Percent)
                .cell(CellKind::Number)
                .load();
        PIPELINE = "pipeline":
            Factor::new(Trial, whole(1, 4096), "With redis, the requests in flight on each connection; default 1")
                .unit(Unit::Count("requests"))
                .label("Pipeline (requests)")
                .default(Literal::Whole(1))
                .load();
        FILE_BYTES = "file_bytes":
            Factor::new(Trial, whole(1, 1 << 30), "With nginx, the size of the page; default 1048576")
                .unit(Unit::Bytes)
                .label("Web page size (bytes)")
                .default(Literal::Whole(1 << 20))
                .load();
        MESSAGE_BYTES = "message_bytes":
            Factor::new(Trial, whole(1, 65_000), "With sockperf or netperf, the size of a request and of its response; default 128")
                .unit(Unit::Bytes)
                .label("Message size (bytes)")
                .default(Literal::Whole(128))
                .load();
        BULK_FLOWS = "bulk_flows":
            Factor::new(Trial, whole(0, 8192), "With sockperf or netperf, the iperf2 flows beside it; default 0")
                .unit(Unit::Count("connections"))
                .label("Bulk flows (connections)")
                .default(Literal::Whole(0))
                .load();
        QUEUE_DEPTH = "queue_depth":
            Factor::new(Trial, whole(1, 127), "With fio or disk, the requests in flight on each flow; default 8")
                .unit(Unit::Count("requests"))
                .label("Queue depth (requests)")
                .default(Literal::Whole(8))
                .load();
        PACKET_BYTES = "packet_bytes":
            Factor::new(Trial, whole(64, 65_535), "With testpmd, the size of a frame with its checksum; default 1500")
                .unit(Unit::Bytes)
                .label("Packet size (bytes)")
                // Other tools count from the IP header, and an empty UDP datagram has 28 bytes.
                .cell(CellKind::Whole { min: 28, max: u32::MAX })
                .default(Literal::Whole(1500))
                .load();
        MAPPING_KIB = "mapping_kib":
            Factor::new(Trial, whole(4, 1 << 20), "With testpmd, the page size of its pool: 4, 1048576, or by default 2048")
                .unit(Unit::Kib)
                .label("Mapping size (KiB)")
                .default(Literal::Whole(2048));
        DPDK_DRIVER = "dpdk_driver":
            Factor::new(Host, OneOf(DpdkDriver::VARIANTS), "With testpmd or command, the driver that holds the NIC; kernel leaves it, as mlx5 needs");
        PARAM = "param.NAME":
            Factor::new(Trial, Any, "With command, a factor of your own, which it gets as $param_NAME")
                .family(Family::Word)
                .load();
        POOL_HUGEPAGES = "pool_hugepages":
            Factor::new(Simulator, whole(0, 1 << 20), "With kernel = hpa, the 2 MiB pages that each queue recycles; default 0, fresh ones; simulated only")
                .unit(Unit::Count("hugepages per queue"))
                .label("Pool (hugepages per queue)")
                .default(Literal::Whole(0));
        MACHINE = "machine.SECTION.KEY":
            Factor::new(Simulator, Word, "Any value of the machine's file: machine.iommu.iotlb_entries; simulated only")
                .family(Family::TwoWords);
    }
}
