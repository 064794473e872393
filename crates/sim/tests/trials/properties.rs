//! Random points on random machines.

use iommu_lab_sim::{PRESETS, Schedule, simulate};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use super::*;

const KERNELS: [&str; 11] = [
    "stock",
    "recent",
    "hpa-all",
    "fands-hpa",
    "hpa",
    "fands",
    "fands-preserve",
    "fands-contiguous",
    "fast-iova",
    "riommu",
    "riommu-noncoherent",
];

/// Picks at most one value from each list of options.
fn some_of(options: &'static [&'static [&'static str]]) -> impl Strategy<Value = Vec<&'static str>> {
    let each: Vec<_> = options.iter().map(|values| prop::option::weighted(0.4, select(*values))).collect();
    each.prop_map(|chosen| chosen.into_iter().flatten().collect())
}

fn machines() -> impl Strategy<Value = String> {
    let lines = some_of(&[
        &["iommu.iotlb_entries = 8", "iommu.iotlb_entries = 4096"],
        &["kernel.stuck_pct = 0", "kernel.stuck_pct = 50"],
        &["kernel.flush_entries = 1", "kernel.recycles_mappings = true", "kernel.iova_caches = false"],
        &["nic.link_gbps = 0.01", "nic.link_gbps = 10000", "nic.driver = 'mlx4'", "nic.driver = 'ice'"],
        &["network.in_flight_kib = 0.01", "latency.rx_lm_ns = 0", "cycles.packet = 0"],
    ]);
    (select(PRESETS), lines).prop_map(|((name, _), lines)| format!("base = '{name}'\n{}", lines.join("\n")))
}

fn points() -> impl Strategy<Value = String> {
    let stream = some_of(&[
        &["mtu=68", "mtu=700", "mtu=1700", "mtu=3691", "mtu=9000"],
        &["direction=rx", "direction=tx", "direction=both"],
        &["flows=1", "flows=7", "flows=8192"],
        &["lro=true", "gro=false", "tso=false", "tso=true", "induced_drop_pct=10", "pool_hugepages=20"],
    ]);
    let stream = (select(&KERNELS[..]), stream)
        .prop_map(|(kernel, rest)| format!("kernel={kernel} {}", rest.join(" ")));
    let forwarding = some_of(&[&["packet_bytes=64", "packet_bytes=2048"], &["mapping_kib=4"]])
        .prop_map(|rest| format!("workload=testpmd {}", rest.join(" ")));
    let application = some_of(&[&["flows=1", "flows=200"], &["kernel=recent", "kernel=fands"]]);
    let workloads = [
        "redis value_bytes=1",
        "redis value_bytes=1048576 pipeline=32",
        "redis set_pct=0",
        "nginx",
        "nginx direction=rx file_bytes=1",
        "memcached",
        "disk block_bytes=512",
        "disk block_bytes=16777216",
    ];
    let application = (select(workloads.to_vec()), application)
        .prop_map(|(workload, rest)| format!("workload={workload} {}", rest.join(" ")));
    let shared = some_of(&[
        &["iommu=off", "iommu=passthrough", "iommu=lazy", "iommu=strict"],
        &["rx_ring=64", "rx_ring=100", "rx_ring=2048"],
        &["tx_ring=64", "tx_ring=77"],
        &["cores=1", "cores=3", "queues=1", "queues=50"],
        &["rate_gbps=0.001", "rate_gbps=140", "rate_gbps=10000", "pause=true"],
    ]);
    (prop_oneof![7 => stream, 1 => forwarding, 3 => application], shared)
        .prop_map(|(own, shared)| format!("{own} {}", shared.join(" ")))
}

proptest! {
    // PROPTEST_CASES asks for more.
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

    /// `simulate` fails if any access of the NIC arrives anywhere but at its buffer.
    #[test]
    fn a_trial_translates_rightly_stays_within_its_limits_and_is_as_safe_as_its_mode(
        machine in machines(), factors in points(), seed: u64,
    ) {
        let Ok(scenario) = scenario(&machine, &factors) else { return Ok(()) };
        let metrics = simulate(&scenario, Schedule { seed, ..MINUTE }).unwrap().metrics;
        let setting = |key: &str| scenario.settings().get(key).map(ToString::to_string).unwrap_or_default();
        prop_assert!(metrics.values().all(|figure| figure.is_finite() && *figure >= 0.0), "{metrics:?}");
        let directions = if setting("direction") == "both" { 2.0 } else { 1.0 };
        let max_gbps = setting("rate_gbps").parse().unwrap_or(f64::MAX).min(directions * metrics.get("link_gbps").unwrap_or(&51.2));
        prop_assert!(metrics["throughput_gbps"] > 0.0 && metrics["throughput_gbps"] <= max_gbps);
        prop_assert!(metrics["cpu_pct"] <= metrics["cpu_max_core_pct"] && metrics["cpu_max_core_pct"] <= 100.0);

        let has_a_pool = Machine::parse(&machine).unwrap().facts()["kernel.recycles_mappings"] == "true" || setting("kernel") == "recent";
        let maps_in_order = ["fands", "fands-contiguous", "riommu", "riommu-noncoherent"].contains(&setting("kernel").as_str());
        let keeps_pages = setting("workload") == "testpmd" || (has_a_pool && !maps_in_order && setting("workload") != "disk");
        let exposure = || [metrics["exposure_us"], metrics["exposure_kib"]];
        match (setting("iommu").as_str(), setting("kernel").as_str()) {
            ("off", _) => prop_assert_eq!(metrics["mem_reads_per_page"], 0.0),
            ("passthrough", _) | (_, "hpa" | "hpa-all" | "fands-hpa") => {}
            // What stays mapped is exposed in any mode.
            _ if keeps_pages => {}
            ("lazy", _) if !metrics.contains_key("exposure_us") => prop_assert!(metrics.get("link_gbps").is_none_or(|gbps| *gbps > 200.0)),
            ("strict", _) => prop_assert_eq!(exposure(), [0.0; 2]),
            _ => {
                let cores: f64 = setting("cores").parse().unwrap();
                let largest_kib = if setting("workload") == "disk" { 128.0 } else { 32.0 };
                prop_assert!(exposure()[0] <= 10_000.001 && exposure()[1] <= cores * 256.0 * largest_kib);
            }
        }
    }
}
