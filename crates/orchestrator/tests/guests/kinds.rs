//! Other IOMMUs than plain VT-d, and a recent kernel.

use itertools::Itertools;

use crate::common::{Row, number};
use crate::pair::{Guests, cells};

/// Runs each mode, checks that `refused` cost no reboot, and returns the reason for it.
fn sweep_modes(guests: &Guests, refused: &str) -> String {
    let experiment = "brief.toml --set iommu=off,passthrough,lazy,strict --set flows=2";
    let foreseen = guests.expect(0, &format!("doctor {experiment} --json")).json();
    let before = guests.state();
    let trials = guests.trials(0, experiment);
    assert_eq!(guests.state(), before);

    let (ran, others): (Vec<Row>, Vec<Row>) = trials.into_iter().partition(|row| row["status"] == "ok");
    assert_eq!(cells(&others, &["iommu", "status", "boot_id"]), [format!("{refused} unsupported ")]);
    assert_eq!(foreseen["unsupported"][0]["reason"], others[0]["reason"]);
    assert_eq!(ran.iter().map(|row| &row["boot_id"]).unique().count(), 3);
    for row in &ran {
        let misses = number(row, "iotlb_misses_per_mib");
        let translates = ["lazy", "strict"].contains(&row["iommu"].as_str());
        assert!(if translates { misses > 256.0 } else { misses == 0.0 }, "{row:?}");
    }
    others[0]["reason"].clone()
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_amds_iommu_gives_each_mode_but_lazy() {
    let reason = sweep_modes(&Guests::of_kind("vm:amd"), "lazy");
    assert!(reason.contains("strict mode due to virtualization") && reason.contains("QEMU"), "{reason}");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_vt_d_in_caching_mode_gives_each_mode_but_lazy() {
    let reason = sweep_modes(&Guests::of_kind("vm:nested"), "lazy");
    assert!(reason.contains("forces strict mode") && reason.contains("from 10.0 on"), "{reason}");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_arms_smmu_gives_each_mode_but_off() {
    let guests = Guests::of_kind("vm:arm");
    guests.expect(0, "doctor mtu_sweep.toml").says("--set iommu=passthrough,lazy,strict");
    let reason = sweep_modes(&guests, "off");
    assert!(reason.contains("passthrough"), "{reason}");
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_on_arm_a_run_loads_the_driver_of_the_smmus_counters() {
    let guests = Guests::of_kind("vm:arm");
    // As a file, the testbed has no trace, so a run looks for the SMMU's own counters. QEMU has none.
    let has_loaded_it = "[ -d /sys/module/arm_smmuv3_pmu ]";
    let line = "run brief.toml --set duration=20s --testbed guests/testbed.toml --out counted";
    let mut run = guests.command(line).spawn().unwrap();
    guests.sh("dut", &format!("timeout 120 sh -c 'until {has_loaded_it}; do sleep 1; done'"));
    assert!(run.wait().unwrap().success());
    guests.sh("dut", &format!("! {has_loaded_it}"));
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_only_the_recent_kernels_invalidations_carry_the_hint() {
    let guests = Guests::up();
    let trials =
        guests.trials(0, "brief.toml --set kernel=stock,recent --set iommu=strict --set mtu=1500,4000");
    let found = cells(&trials, &["kernel", "status", "rx_mapping", "invalidation_hint", "page_table_stage"]);
    assert_eq!(
        found.iter().dedup().collect_vec(),
        ["stock ok once false second", "recent ok once true second"]
    );
}
