//! Settings beyond the papers' main sweeps, each of which turns on one mechanism.

use iommu_lab_types::Bottleneck;

use super::*;

#[test]
fn at_figure_12_each_half_of_fast_and_safe_helps_and_only_the_whole_comes_close_to_off() {
    let at = |arm: &str| {
        run(
            CASCADELAKE,
            &format!("workload=redis value_bytes=8192 pipeline=32 flows=8 mtu=9000 cores=8 {arm}"),
        )
        .metrics
    };
    let arms =
        ["kernel=stock", "kernel=fands-preserve", "kernel=fands-contiguous", "kernel=fands", "iommu=off"]
            .map(at);
    let [stock, preserve, contiguous, whole, off] = arms.each_ref().map(|metrics| metrics["throughput_gbps"]);
    for half in [preserve, contiguous] {
        assert!(half > 1.1 * stock && half < 0.9 * whole, "{stock} {half} {whole}");
    }
    assert!(whole > 0.88 * off, "{whole} {off}");
    // Keeping the caches leaves the allocator's poor locality, which contiguous IOVAs remove.
    assert!(arms[1]["l3_misses_per_page"] > 0.4 && arms[3]["l3_misses_per_page"] < 0.1);
    assert!(gbps(CASCADELAKE, "mtu=9000 cores=8 flows=8 kernel=fands-preserve") < 0.8 * off);
}

#[test]
fn a_400_gbps_link_is_filled_without_translation_unless_its_slot_is_too_slow() {
    let machine = "base = 'icelake-200g'\nnic.link_gbps = 400\ndefaults.mtu = 9000";
    let sending = run(machine, "iommu=off direction=tx");
    assert!(sending.bottleneck == Bottleneck::Link && sending.metrics["throughput_gbps"] > 390.0);
    let in_an_older_slot = run(machine, "iommu=off direction=tx machine.pcie.generation=4");
    assert!(
        in_an_older_slot.bottleneck == Bottleneck::Pcie
            && in_an_older_slot.metrics["throughput_gbps"] < 252.0
    );
    let standing = scenario(machine, "iommu=off direction=tx").unwrap().standing();
    assert!(standing.extrapolated.contains(&"machine.nic.link_gbps=400".into()), "{standing:?}");
}

#[test]
fn more_cores_do_not_help_once_they_wait_for_the_invalidation_queue() {
    let sending = |mode: &str, cores: u32| {
        run(ICELAKE, &format!("iommu={mode} direction=tx tso=false mtu=700 cores={cores}"))
    };
    let [one, two, many, most] = [1, 2, 16, 32].map(|cores| sending("strict", cores));
    let rate = |outcome: &Outcome| outcome.metrics["throughput_gbps"];
    assert!(rate(&two) > 1.5 * rate(&one) && rate(&most) < 1.1 * rate(&many));
    assert_eq!([one.bottleneck, most.bottleneck], [Bottleneck::Cpu, Bottleneck::Invalidation]);
    assert!(rate(&sending("lazy", 32)) > 2.0 * rate(&most));
}

#[test]
fn todays_kernel_invalidates_less_and_keeps_the_upper_levels_cached() {
    let [old, recent] =
        ["stock", "recent"].map(|kernel| run(CASCADELAKE, &format!("flows=20 kernel={kernel}")).metrics);
    assert!(recent["invalidations_per_mib"] < 0.5 * old["invalidations_per_mib"]);
    assert!(old["l1_misses_per_page"] > 0.05 && recent["l1_misses_per_page"] == 0.0);
    assert!(recent["throughput_gbps"] > old["throughput_gbps"]);
    assert_eq!(run(CASCADELAKE, "machine.kernel.invalidation_hint=true").metrics["l1_misses_per_page"], 0.0);
}

#[test]
fn a_pool_exposes_the_pages_that_the_kernel_reads_even_in_strict_mode() {
    let exposed = |machine, factors| run(machine, factors).metrics["exposure_kib"];
    assert!(exposed(ICELAKE, "iommu=strict") > 64.0 && exposed(CASCADELAKE, "kernel=recent") > 64.0);
    assert_eq!(exposed(ICELAKE, "iommu=strict machine.kernel.recycles_mappings=false"), 0.0);
}

#[test]
fn sending_takes_the_page_walker_from_receiving() {
    let both = run(CASCADELAKE, "direction=both cores=8 flows=4").metrics;
    assert!(both["rx_gbps"] < 0.7 * gbps(CASCADELAKE, "cores=8 flows=4"), "{both:?}");
}

#[test]
fn hugepages_for_more_than_the_receive_buffers_save_further_misses() {
    let of = |machine, factors: &str, kernel: &str| misses(machine, &format!("{factors} kernel={kernel}"));
    assert!(of(ICELAKE, "direction=tx", "hpa-all") < 0.2 * of(ICELAKE, "direction=tx", "hpa"));
    assert!(of(ICELAKE, "direction=rx", "hpa-all") < of(ICELAKE, "direction=rx", "hpa"));
    assert!(of(CASCADELAKE, "", "fands-hpa") < 0.3 * of(CASCADELAKE, "", "fands"));
}

#[test]
fn a_disks_small_blocks_collapse_under_strict_mode_and_large_ones_hardly_notice() {
    let kept = |bytes: u32| {
        let [off, strict] = ["off", "strict"].map(|mode| {
            gbps(
                CASCADELAKE,
                &format!("workload=disk flows=8 cores=8 queue_depth=32 block_bytes={bytes} iommu={mode}"),
            )
        });
        strict / off
    };
    assert!(
        (0.17..0.45).contains(&kept(4096)) && kept(65_536) > 0.95 && kept(1 << 20) > 0.95,
        "{:?}",
        [4096, 65_536].map(kept)
    );
}
