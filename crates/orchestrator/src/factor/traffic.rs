//! The factors that only some workloads take. Each workload says which.

use iommu_lab_types::column;
use strum::VariantNames;

use super::{Effect, Factor, Kind};
use crate::workload::Pacing;

pub const BLOCK_BYTES: &str = "block_bytes";
pub const PACING: &str = "pacing";
pub const VALUE_BYTES: &str = "value_bytes";
pub const SET_PCT: &str = "set_pct";
pub const PIPELINE: &str = "pipeline";
pub const FILE_BYTES: &str = "file_bytes";
pub const MESSAGE_BYTES: &str = "message_bytes";
pub const QUEUE_DEPTH: &str = "queue_depth";
pub const DPDK_DRIVER: &str = column::DPDK_DRIVER;
pub const PARAMETER: &str = "param.NAME";

const fn whole(name: &'static str, help: &'static str, min: u32, max: u32) -> Factor {
    Factor { name, help, kind: Kind::Whole { min, max }, effect: Effect::Trial }
}

pub static TRAFFIC: &[Factor] = &[
    whole(
        BLOCK_BYTES,
        "With iperf over TCP or fio, the size of a write or read; default 131072",
        128,
        1 << 24,
    ),
    Factor {
        name: PACING,
        help: "With iperf and rate_gbps, what holds the rate: --fq-rate or -b; default kernel where it can",
        kind: Kind::OneOf(Pacing::VARIANTS),
        effect: Effect::Trial,
    },
    whole(VALUE_BYTES, "With memcached or redis, the size of a value; default 1024", 1, 1 << 20),
    whole(
        SET_PCT,
        "The share of requests that are SETs; default 10 for memcached. redis takes 0, or by default 100",
        0,
        100,
    ),
    whole(PIPELINE, "With redis, the requests in flight on each connection; default 1", 1, 4096),
    whole(FILE_BYTES, "With nginx, the size of the page; default 1048576", 1, 1 << 30),
    whole(
        MESSAGE_BYTES,
        "With sockperf or netperf, the size of a request and of its response; default 128",
        1,
        65_000,
    ),
    whole(column::BULK_FLOWS, "With sockperf or netperf, the iperf2 flows beside it; default 0", 0, 8192),
    whole(QUEUE_DEPTH, "With fio, the requests in flight on each flow; default 8", 1, 127),
    whole(
        column::PACKET_BYTES,
        "With testpmd, the size of a frame with its checksum; default 1500",
        64,
        65_535,
    ),
    whole(
        column::MAPPING_KIB,
        "With testpmd, the page size of its pool: 4, 1048576, or by default 2048",
        4,
        1 << 20,
    ),
    Factor {
        name: DPDK_DRIVER,
        help: "With testpmd or command, the driver that holds the NIC; kernel leaves it, as mlx5 needs",
        kind: Kind::OneOf(&["vfio-pci", "uio_pci_generic", "igb_uio", "kernel"]),
        effect: Effect::Binding,
    },
    Factor {
        name: PARAMETER,
        help: "With command, a factor of your own, which it gets as $param_NAME",
        kind: Kind::Any,
        effect: Effect::Trial,
    },
    Factor {
        name: column::POOL_HUGEPAGES,
        help: "With kernel = hpa, the 2 MiB pages that each queue recycles; default 0, fresh ones; simulated only",
        kind: Kind::Whole { min: 0, max: 1 << 20 },
        effect: Effect::Simulated,
    },
];
