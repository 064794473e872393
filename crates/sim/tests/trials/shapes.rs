//! The papers' findings, also at settings that they did not try.

use std::time::Duration;

use iommu_lab_sim::{Schedule, simulate};
use iommu_lab_types::Bottleneck;

use super::*;

/// Returns the lowest offered rate, in steps of 2 Gbps, at which the misses have stepped up by a tenth.
fn wall(mtu: u32) -> u32 {
    let at = |rate: u32| misses(ICELAKE, &format!("mtu={mtu} rate_gbps={rate}"));
    let below_the_wall = at(20);
    let rates: Vec<u32> = (100..200).step_by(2).collect();
    rates[rates.partition_point(|rate| at(*rate) < 1.1 * below_the_wall)]
}

#[test]
fn the_wall_stands_at_130_to_140_gbps_and_moves_past_150_with_whole_pages() {
    assert!((131..=140).contains(&wall(1500)), "{}", wall(1500));
    assert!(wall(3690) > 150);
    assert_eq!(gbps(ICELAKE, "rate_gbps=130"), 130.0);
    let beyond = run(ICELAKE, "rate_gbps=160");
    assert_eq!(beyond.bottleneck, Bottleneck::Translation);
    assert!(beyond.metrics["throughput_gbps"] < 150.0 && beyond.metrics["cpu_pct"] < 60.0);
}

#[test]
fn the_step_in_misses_comes_from_the_drops() {
    let below_the_wall = misses(ICELAKE, "rate_gbps=50");
    let paused = run(ICELAKE, "pause=true").metrics;
    assert!((paused["iotlb_misses_per_mib"] / below_the_wall - 1.0).abs() < 0.01);
    assert_eq!(paused["drop_pct"], 0.0);
    assert!(run(ICELAKE, "pause=false").metrics["acks_per_page"] > 1.5 * paused["acks_per_page"]);
}

#[test]
fn lro_helps_only_below_4_kib() {
    let saved = |mtu: u32| {
        let [off, on] =
            [false, true].map(|lro| misses(ICELAKE, &format!("mtu={mtu} lro={lro} rate_gbps=100")));
        1.0 - on / off
    };
    for mtu in [1000, 1500, 2200, 3072] {
        assert!(saved(mtu) > 0.15, "{mtu}");
    }
    // What is left is the rounding of each packet to 256 bytes.
    for mtu in [4200, 5000, 6144, 9000] {
        assert!(saved(mtu).abs() < 0.06, "{mtu}");
    }
}

#[test]
fn tso_brings_a_sender_to_about_300_misses_at_any_mtu() {
    for mtu in [576, 1500, 2500, 4321, 9000] {
        let [off, on] =
            [false, true].map(|tso| misses(ICELAKE, &format!("direction=tx mtu={mtu} tso={tso}")));
        assert!((280.0..330.0).contains(&on) && off > 1.4 * on, "{mtu}: {off} {on}");
    }
}

#[test]
fn induced_drops_raise_the_misses() {
    for mtu in [1500, 3000, 9000] {
        let rising = [0.0, 0.5, 2.0, 5.0]
            .map(|pct| misses(ICELAKE, &format!("mtu={mtu} rate_gbps=80 induced_drop_pct={pct}")));
        assert!(rising.is_sorted_by(|less, more| less < more), "{rising:?}");
    }
}

#[test]
fn hugepages_cut_the_misses_four_to_twelvefold_and_remove_the_wall() {
    for mtu in [1500, 2500, 3690, 6144, 9000] {
        let [stock, hpa] = ["stock", "hpa"].map(|kernel| run(ICELAKE, &format!("mtu={mtu} kernel={kernel}")));
        let cut = stock.metrics["iotlb_misses_per_mib"] / hpa.metrics["iotlb_misses_per_mib"];
        assert!((4.0..12.0).contains(&cut), "{mtu}: {cut}");
        assert_eq!(hpa.bottleneck, Bottleneck::Link);
    }
}

#[test]
fn a_recycled_pool_of_hugepages_shuffles_and_a_smaller_one_sooner() {
    let series = |pool: u32| {
        let schedule = Schedule { duration: Duration::from_secs(300), ..MINUTE };
        let outcome =
            simulate(&scenario(ICELAKE, &format!("kernel=hpa pool_hugepages={pool}")).unwrap(), schedule);
        outcome.unwrap().series.iter().map(|(_, metrics)| metrics["iotlb_misses_per_mib"]).collect::<Vec<_>>()
    };
    let [fresh, small, large] = [0, 256, 512].map(series);
    assert!(small[29] > 1.2 * large[29] && large[29] > 2.0 * large[0] && large[0] < 1.2 * fresh[0]);
}

#[test]
fn strict_mode_slows_down_as_flows_and_rings_grow() {
    let by_flows = [5, 7, 10, 20, 30, 40, 80].map(|flows| gbps(CASCADELAKE, &format!("flows={flows}")));
    let by_ring =
        [128, 256, 384, 512, 1024, 2048, 4096].map(|ring| gbps(CASCADELAKE, &format!("rx_ring={ring}")));
    for falling in [by_flows, by_ring] {
        assert!(falling.is_sorted_by(|more, less| more > less), "{falling:?}");
    }
}

#[test]
fn fast_and_safe_matches_the_iommu_being_off_and_with_many_flows_neither_half_does() {
    for flows in [1, 5, 10, 15, 20, 30, 40, 100] {
        let off = gbps(CASCADELAKE, &format!("flows={flows} iommu=off"));
        let is_near =
            |kernel: &str| gbps(CASCADELAKE, &format!("flows={flows} kernel={kernel}")) >= 0.97 * off;
        assert!(is_near("fands"), "{flows}");
        assert!(flows < 20 || !(is_near("fands-preserve") || is_near("fands-contiguous")), "{flows}");
    }
}

#[test]
fn the_seven_modes_of_the_riommu_paper_rank_as_there() {
    let modes = [
        "iommu=strict",
        "iommu=strict kernel=fast-iova",
        "iommu=lazy",
        "iommu=lazy kernel=fast-iova",
        "kernel=riommu-noncoherent",
        "kernel=riommu",
        "iommu=off",
    ];
    let outcomes = modes.map(|mode| run(SANDYBRIDGE, mode));
    assert!(outcomes.iter().all(|outcome| outcome.bottleneck == Bottleneck::Cpu));
    assert!(
        outcomes
            .map(|outcome| outcome.metrics["throughput_gbps"])
            .is_sorted_by(|less, more| 1.05 * less < *more)
    );
}

#[test]
fn ice_misses_more_than_mlx5_and_dpdk_more_on_small_pages() {
    assert!(misses("base = 'icelake-100g-ice'", "") > 1.4 * misses("base = 'icelake-100g'", ""));
    let [small, huge] =
        [4, 2048].map(|kib| gbps(ICELAKE, &format!("workload=testpmd cores=16 mapping_kib={kib}")));
    assert!(small < 0.9 * huge);
}
