//! What follows from the model itself.

use iommu_lab_sim::{Schedule, simulate};
use iommu_lab_types::{Bottleneck, Value, catalogue};

use super::*;

#[test]
fn a_seed_repeats_exactly_and_another_differs() {
    let scenario = scenario(ICELAKE, "iommu=strict").unwrap();
    let [first, again, other] =
        [1, 1, 2].map(|seed| simulate(&scenario, Schedule { seed, ..MINUTE }).unwrap());
    assert_eq!(first, again);
    assert_ne!(first.metrics, other.metrics);
}

#[test]
fn each_limit_is_named_and_gives_its_own_rate() {
    let limited = |machine, factors, bottleneck| {
        let outcome = run(machine, factors);
        assert_eq!(outcome.bottleneck, bottleneck, "{factors}");
        outcome.metrics
    };
    let near =
        |found: f64, expected: f64| assert!((found / expected - 1.0).abs() < 1e-6, "{found} {expected}");
    near(limited(ICELAKE, "rate_gbps=12.5", Bottleneck::Offered)["throughput_gbps"], 12.5);
    near(limited(ICELAKE, "iommu=off", Bottleneck::Link)["throughput_gbps"], 200.0 * 1448.0 / 1538.0);
    near(limited(SANDYBRIDGE, "iommu=off", Bottleneck::Cpu)["throughput_gbps"], 8.0 * 1448.0 * 3.1 / 1816.0);
    let slow =
        "base = 'icelake-200g'\n[latency]\nrx_l0_ns = 512\nrx_lm_ns = 100\ntx_l0_ns = 256\ntx_lm_ns = 10";
    let narrow = "iommu=off lro=true machine.pcie.generation=3 machine.pcie.lanes=8";
    near(limited(ICELAKE, narrow, Bottleneck::Pcie)["throughput_gbps"], 8.0 * 7.877 * 256.0 / 280.0);
    for (factors, l0, lm) in [("direction=rx", 512.0, 100.0), ("direction=tx", 256.0, 10.0)] {
        let metrics = limited(slow, factors, Bottleneck::Translation);
        near(metrics["throughput_gbps"], 8.0 * 4096.0 / (l0 + metrics["mem_reads_per_page"] * lm));
    }
    near(
        limited(ICELAKE, "workload=testpmd packet_bytes=64", Bottleneck::Pcie)["throughput_gbps"],
        36.0 * 0.512,
    );
    let lossy = limited(ICELAKE, "flows=1 induced_drop_pct=3", Bottleneck::Loss);
    near(lossy["throughput_gbps"], 5.0 * 8.0 * 1448.0 / 31_000.0);
}

#[test]
fn misses_follow_the_caches_of_the_machine() {
    let with = |line: &str, factors| run(&format!("{ICELAKE}\n[iommu]\n{line}"), factors).metrics;
    let below_the_wall = "rate_gbps=50 rx_ring=64 tx_ring=64 queues=4";
    let [small, large] =
        ["iotlb_entries = 64", "iotlb_entries = 16384"].map(|line| with(line, below_the_wall));
    assert!(large["iotlb_misses_per_mib"] < 0.1 * small["iotlb_misses_per_mib"]);
    let [small, large] = ["l3_entries = 8", "l3_entries = 512"].map(|line| with(line, ""));
    assert!(small["l3_misses_per_page"] > 0.5 && large["l3_misses_per_page"] < 0.05);
}

#[test]
fn a_longer_trial_finds_the_addresses_more_shuffled() {
    let scenario = scenario(CASCADELAKE, "rx_ring=2048").unwrap();
    let brief = Schedule { warmup: Duration::ZERO, duration: Duration::from_millis(100), ..MINUTE };
    let [young, old] = [brief, MINUTE].map(|schedule| simulate(&scenario, schedule).unwrap().metrics);
    assert!(old["l3_misses_per_page"] > 1.2 * young["l3_misses_per_page"]);
}

#[test]
fn both_directions_share_the_offered_rate_and_add_up_their_misses() {
    let both = run(ICELAKE, "direction=both rate_gbps=50").metrics;
    assert_eq!([both["throughput_gbps"], both["rx_gbps"], both["tx_gbps"]], [50.0, 25.0, 25.0]);
    let alone = ["rx", "tx"].map(|direction| misses(ICELAKE, &format!("direction={direction} rate_gbps=25")));
    assert!((both["iotlb_misses_per_mib"] / alone[0].midpoint(alone[1]) - 1.0).abs() < 0.05);
}

#[test]
fn a_sending_flow_on_another_core_does_not_change_a_receiving_one() {
    let [rx, tx, both] = ["rx", "tx", "both"]
        .map(|direction| run(ICELAKE, &format!("iommu=off flows=1 direction={direction}")).metrics);
    assert_eq!([both["rx_gbps"], both["tx_gbps"]], [rx["throughput_gbps"], tx["throughput_gbps"]]);
    assert_eq!(rx["drop_pct"], 0.0);
}

#[test]
fn an_exposure_that_outlasts_the_trial_or_the_window_is_left_empty() {
    let rarely_flushing = format!("{ICELAKE}\n[kernel]\nflush_entries = 65536\nflush_timeout_ms = 10000");
    for outcome in [run(ICELAKE, "kernel=hpa rate_gbps=0.001"), run(&rarely_flushing, "")] {
        assert!(
            !outcome.metrics.contains_key("exposure_us") && !outcome.metrics.contains_key("exposure_kib")
        );
        assert!(outcome.warnings[0].starts_with("exposure is left empty"));
    }
}

#[test]
fn a_trial_warns_where_the_simulator_is_known_to_be_off() {
    for (factors, words) in
        [("workload=testpmd mapping_kib=4 packet_bytes=128", "small frames"), ("rx_ring=64", "run dry")]
    {
        assert!(run(ICELAKE, factors).warnings.concat().contains(words), "{factors}");
    }
    for (machine, factors) in
        [(ICELAKE, "iommu=strict"), (ICELAKE, "kernel=hpa"), (CASCADELAKE, ""), (SANDYBRIDGE, "")]
    {
        assert_eq!(run(machine, factors).warnings, [""; 0]);
    }
}

#[test]
fn exposure_is_absent_without_translation_and_present_with_hugepages_even_in_strict_mode() {
    let exposure = |factors| run(CASCADELAKE, factors).metrics.get("exposure_kib").copied();
    assert_eq!(["iommu=off", "iommu=passthrough", "iommu=strict"].map(exposure), [None, None, Some(0.0)]);
    assert!(exposure("iommu=lazy") > Some(0.0) && exposure("iommu=strict kernel=hpa") > Some(0.0));
}

#[test]
fn every_figure_and_every_setting_is_a_column_of_the_catalogue() {
    for factors in [
        "direction=both generator.queues=4",
        "kernel=hpa",
        "workload=testpmd",
        "workload=redis",
        "workload=disk",
    ] {
        let scenario = scenario(ICELAKE, factors).unwrap();
        for (key, value) in scenario.settings() {
            assert!(catalogue::factor(key).is_some(), "{key}={value}");
        }
        for name in simulate(&scenario, MINUTE).unwrap().metrics.keys() {
            assert!(catalogue::metric(name).is_some(), "{name}");
        }
    }
}

#[test]
fn a_kernel_that_is_always_strict_is_labelled_so() {
    assert_eq!(scenario(ICELAKE, "kernel=fands").unwrap().settings()["iommu"], Value::text("strict"));
}

#[test]
fn what_is_not_modelled_is_refused_by_name() {
    for (machine, factors, reason) in [
        (ICELAKE, "kernel=6.1.0", "kernel=6.1.0: the simulator has stock, control, recent, hpa"),
        (ICELAKE, "kernel=riommu iommu=lazy", "iommu=lazy: kernel=riommu translates only as strict"),
        (ICELAKE, "cmdline=nosmt", "cmdline=nosmt"),
        (ICELAKE, "feature.sg=false", "feature.sg=false: the simulator does not model it"),
        (ICELAKE, "generator.cores=2", "generator.cores=2"),
        (ICELAKE, "generator.iommu=strict", "generator.iommu=strict"),
        (ICELAKE, "generator.mtu=9000", "generator.mtu=9000"),
        (ICELAKE, "protocol=udp", "protocol=udp"),
        (ICELAKE, "reset=none", "reset=none"),
        (ICELAKE, "mtu=20000", "mtu=20000: the simulated machine takes 68 to"),
        (ICELAKE, "cores=33", "takes 1 to 32"),
        (ICELAKE, "packet_bytes=64", "packet_bytes=64: the simulator does not model it for iperf2"),
        (ICELAKE, "workload=testpmd flows=4", "flows=4"),
        (ICELAKE, "workload=testpmd mapping_kib=1048576", "4 and 2048"),
        (ICELAKE, "pool_hugepages=8", "only kernel=hpa"),
        (ICELAKE, "kernel=hpa pool_hugepages=1", "a ring alone takes 512 pages"),
        (ICELAKE, "queues=256 rx_ring=8192 mtu=9000", "the simulator's limit"),
        (ICELAKE, "direction=tx induced_drop_pct=1", "received data only"),
        ("base = 'icelake-100g-ice'", "lro=true", "ice has no LRO"),
        (SANDYBRIDGE, "workload=testpmd", "no `forward_mpps`"),
        (ICELAKE, "workload=testpmd iommu=passthrough", "VFIO translates"),
    ] {
        let found = scenario(machine, factors).unwrap_err();
        assert!(found.contains(reason), "{found}");
    }
}
