//! The collectors' whole path, with the real pcm-iio and perf on the rig's simulated hardware.

use std::fs;
use std::io::{self, Write};
use std::iter::successors;

use itertools::Itertools;

use crate::common::{Row, assert_near, expect, in_repository, number, rows};
use crate::lab::{Lab, wait_until};
use crate::rig::{M, MISSES_PER_MIB, Rig, errors_pct};

/// A shorter window has samples of under a second, in which a virtual machine's wake-ups can make pcm-iio late.
const PACED: &str = "--set rate_gbps=0.5 --set warmup=500ms --set duration=3s";
/// The bundled experiment's 384 flows take seconds to start and to stop, so CI's version has fewer. It is
/// also paced: the rig's pcm-iio lags the traffic by a second, and over three an unpaced rate can change by a tenth.
const SHORT: Length = Length {
    options: "--set warmup=1500ms --set duration=3s --set flows=8 --set rate_gbps=1",
    tolerance_pct: 8.0,
};
const LONG: Length = Length { options: "--set warmup=2s --set duration=20s", tolerance_pct: 3.0 };
/// Unpaced traffic over veth fills every CPU, so a host is idle only with a rate.
const LONG_AND_PACED: Length =
    Length { options: "--set warmup=2s --set duration=20s --set rate_gbps=2", ..LONG };

struct Length {
    options: &'static str,
    tolerance_pct: f64,
}

#[track_caller]
fn assert_true_to_the_rig(row: &Row, tolerance_pct: f64) {
    let [misses, m] = errors_pct(row);
    println!(
        "{} at MTU {}, {:.1} Gbps, {:.0} s: misses {misses:+.2}%, M {m:+.2}%",
        row["counters"],
        row["mtu"],
        number(row, "throughput_gbps"),
        number(row, "window_s"),
    );
    assert!(misses.abs() <= tolerance_pct && m.abs() <= tolerance_pct, "{row:?}");
}

#[track_caller]
fn assert_no_misses(lab: &Lab) {
    let row = &lab.trials()[0];
    assert_eq!([&row["status"], &row["iotlb_misses_per_mib"], &row["mem_reads_per_page"]], ["ok", "", ""]);
}

/// A hypervisor may pause a machine whose CPUs are all busy. No priority helps then, and pcm-iio's samples must
/// be refused. Returns whether that happened, so that the trial has no figures to check.
#[track_caller]
#[expect(clippy::explicit_write, reason = "unlike `eprintln!`, this shows although the test passes")]
fn was_refused_for_a_pause(lab: &Lab, trial: &Row) -> bool {
    let Some(stolen) = lab.pauses.noticeable().filter(|_| trial["iotlb_misses_per_mib"].is_empty()) else {
        return false;
    };
    assert!(trial["warnings"].contains("pcm-iio waited for a CPU"), "{trial:?}");
    writeln!(io::stderr(), "NOT RUN: the check of the figures, since the hypervisor took {stolen:?}")
        .unwrap();
    true
}

/// Runs the bundled MTU sweep, less what veth cannot do, and returns its trials.
fn run_sweep(lab: &Lab, mtus: &str, length: &Length) -> Vec<Row> {
    let experiment = in_repository("experiments/mtu_sweep.toml");
    let shortened = format!("--set runs=1 --set mtu={mtus} {}", length.options);
    let for_veth = "--unset iommu --unset rx_ring --unset lro --unset pause";
    expect(0, &mut lab.command(&format!("run {experiment:?} --out out --fresh {shortened} {for_veth}")));
    let trials = lab.trials();
    assert_eq!(trials.len(), mtus.split(',').count());
    trials
}

/// Checks the sweep's figures, and then `fit-model` and `report` on it.
fn check_sweep(lab: &Lab, trials: &[Row], counters: &str, length: &Length) {
    for row in trials {
        assert_eq!([&row["counters"], &row["iommu"], &row["source"]], [counters, "strict", "emulated"]);
        assert_true_to_the_rig(row, length.tolerance_pct);
    }
    expect(1, &mut lab.command("fit-model out")).says("the data is emulated");
    expect(0, &mut lab.command("report out --out report.html"));
    assert!(lab.read("report.html").contains("per MiB"));
}

fn sweep(lab: &Lab, counters: &str, mtus: &str, length: &Length) {
    check_sweep(lab, &run_sweep(lab, mtus, length), counters, length);
}

fn long_windows(mut rig: Rig, counters: &str) {
    sweep(&rig.lab, counters, "9000", &LONG_AND_PACED);
    rig.keep_every_cpu_busy();
    let trials = run_sweep(&rig.lab, "1500", &LONG);
    if !was_refused_for_a_pause(&rig.lab, &trials[0]) {
        check_sweep(&rig.lab, &trials, counters, &LONG);
    }
}

/// For each tool and hardware, a short sweep for CI, and the long one on an idle and on a busy host.
macro_rules! sweeps {
    ($($name:ident: $counters:literal on $hardware:literal at $mtus:literal,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            #[ignore = "needs root, for network namespaces"]
            fn a_short_sweep_finds_the_rigs_truth() {
                sweep(&Rig::new($hardware, $counters).lab, $counters, $mtus, &SHORT);
            }

            #[test]
            #[ignore = "needs root, for network namespaces"]
            fn slow_a_long_window_is_within_3_pct_also_on_a_busy_host() {
                long_windows(Rig::new($hardware, $counters), $counters);
            }
        }
    )*};
}

sweeps! {
    pcm_iio_on_skylake: "pcm-iio" on "skylake" at "1500",
    pcm_iio_on_ice_lake: "pcm-iio" on "icelake" at "1500,9000",
    pcm_iio_on_sapphire_rapids: "pcm-iio" on "sapphire-rapids" at "9000",
    perf_on_dmar: "perf" on "emerald-rapids" at "1500",
    perf_on_skylakes_uncore: "perf" on "skylake" at "9000",
    perf_on_ice_lakes_uncore: "perf" on "icelake" at "1500",
    perf_on_sapphire_rapids_uncore: "perf" on "sapphire-rapids" at "1500",
    perf_on_amd: "perf" on "amd" at "1500",
    perf_on_amd_before_linux_5_13: "perf" on "amd-before-5.13" at "9000",
    perf_on_smmuv3: "perf" on "arm" at "1500",
}

/// A process's parent, and its real-time priority, which is 0 for an ordinary one.
fn parent_and_priority(pid: u32) -> Option<(u32, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // proc(5) counts from 1, and the name is the second field.
    let field = |number: usize| stat.rsplit_once(") ")?.1.split(' ').nth(number - 3)?.parse().ok();
    field(4).zip(field(40))
}

/// A step can hold no sample's beginning, since the two clocks tick together.
fn assert_series_is_true(lab: &Lab) {
    let series = rows(lab.raw("series.csv"));
    let counted = series.iter().filter(|step| !step["iotlb_misses_per_mib"].is_empty()).collect_vec();
    assert!(counted.len() >= 2, "{series:?}");
    for step in counted {
        assert_near(number(step, "iotlb_misses_per_mib"), MISSES_PER_MIB, 0.25);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn on_a_busy_host_pcm_iio_runs_at_real_time_priority_below_what_stops_it() {
    let mut rig = Rig::new("icelake", "auto");
    rig.keep_every_cpu_busy();
    let lab = &rig.lab;
    let mut run = lab.spawn(&format!("{PACED} --set duration=5s"));
    wait_until(|| {
        lab.processes("dut", "pcm-iio").into_iter().any(|tool| {
            let ancestry = successors(parent_and_priority(tool), |(parent, _)| parent_and_priority(*parent));
            ancestry.map(|(_, priority)| priority).dedup().take(2).eq([1, 2])
        })
    });
    assert!(run.wait().unwrap().success());
    let trial = &lab.trials()[0];
    if !was_refused_for_a_pause(lab, trial) {
        assert_true_to_the_rig(trial, 3.0);
        assert_series_is_true(lab);
    }
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn where_priority_is_refused_late_samples_give_no_misses() {
    let rig = Rig::new("icelake", "pcm-iio");
    for tool in ["chrt", "renice"] {
        rig.lab.wrap(tool, "echo 'Operation not permitted' >&2; exit 1");
    }
    rig.set("RIG_WAKEUP_DELAY_MS=5");
    rig.lab.run(0, PACED).says("pcm-iio waited for a CPU");
    assert_no_misses(&rig.lab);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn slow_pauses_that_stop_both_pcm_iio_and_the_traffic_give_no_misses() {
    let rig = Rig::new("icelake", "pcm-iio");
    let lab = &rig.lab;
    // A paced sender would make up for each pause.
    let mut run = lab.spawn("--set flows=1 --set warmup=1s --set duration=20s");
    wait_until(|| lab.received().is_some() && !lab.processes("dut", "pcm-iio").is_empty());
    let paused = ["pcm-iio", "iperf"].iter().flat_map(|name| lab.processes("dut", name)).join(" ");
    let pause = format!("sleep 3.5; kill -STOP {paused}; sleep 0.7; kill -CONT {paused}; ");
    lab.sh("controller", &pause.repeat(4));
    assert!(run.wait().unwrap().success());
    let trial = &lab.trials()[0];
    assert!(trial["warnings"].contains("pcm-iio waited for a CPU"), "{trial:?}");
    assert_no_misses(lab);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn another_busy_device_under_the_iommu_never_passes_for_the_nic() {
    for (hardware, counters, neighbour_pct, cause) in [
        ("icelake", "pcm-iio", 5, "another busy device shares it"),
        ("sapphire-rapids", "pcm-iio", 50, "no stack moved just what the device did"),
        ("skylake", "perf", 50, "another busy device shares it"),
        ("amd", "perf", 50, "other devices made 33% of the lookups"),
    ] {
        let rig = Rig::new(hardware, counters);
        rig.set(&format!("RIG_NEIGHBOUR_PCT={neighbour_pct}"));
        rig.lab.run(0, PACED).says(cause);
        assert_no_misses(&rig.lab);
    }

    // dmar counts the NIC's misses apart, but not its reads.
    let rig = Rig::new("emerald-rapids", "perf");
    rig.set("RIG_NEIGHBOUR_PCT=50");
    rig.lab.run(0, PACED).says("other devices made 33% of the lookups");
    let row = &rig.lab.trials()[0];
    assert_near(number(row, "iotlb_misses_per_mib"), MISSES_PER_MIB, 0.05);
    assert_eq!(row["mem_reads_per_page"], "");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_stack_that_did_not_carry_the_traffic_gives_no_misses_and_the_likely_one_is_named() {
    let rig = Rig::new("skylake", "pcm-iio");
    // PCM's map has put devices under the wrong stack on real hosts.
    rig.set("RIG_MISPLACED_STACK=1");
    rig.lab
        .run(0, PACED)
        .says("suspect: Socket1/IIO Stack 2 - PCIe1")
        .says("seems to be on Socket0/IIO Stack 2 - PCIe1");
    assert_no_misses(&rig.lab);

    let testbed = rig.lab.read("testbed.toml");
    let pin = |stack: &str| {
        rig.lab.write("testbed.toml", &testbed.replacen("nic =", &format!("stack = '{stack}'\nnic ="), 1))
    };
    pin("PCIe1");
    expect(0, &mut rig.lab.command("doctor")).says("fits one on each socket");
    pin("Socket0/PCIe1");
    rig.lab.run(0, &format!("{PACED} --fresh"));
    assert_true_to_the_rig(&rig.lab.trials()[0], SHORT.tolerance_pct);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn perf_takes_over_from_a_pcm_iio_that_prints_only_zeros() {
    let rig = Rig::new("icelake", "auto");
    rig.set("RIG_LOCKDOWN=1");
    rig.lab.run(0, PACED).says("pcm-iio counted nothing, so perf takes its place");
    let row = &rig.lab.trials()[0];
    assert_eq!(row["counters"], "perf");
    assert_true_to_the_rig(row, SHORT.tolerance_pct);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_pcm_that_does_not_know_the_cpu_is_told_which_release_does() {
    let rig = Rig::new("granite-rapids", "pcm-iio");
    let ran = expect(0, &mut rig.lab.command("doctor"));
    ran.says("this processor is not supported").says("Granite Rapids needs PCM 202409 or later");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn perf_takes_over_where_pcm_iio_fails_and_a_silent_pmu_is_not_zero_misses() {
    let rig = Rig::new("amd", "auto");
    rig.lab.run(0, &format!("{PACED} --set duration=4s"));
    assert_true_to_the_rig(&rig.lab.trials()[0], 3.0);
    assert_series_is_true(&rig.lab);
    let raw = fs::read_to_string(rig.lab.raw("dut.collector.csv")).unwrap();
    for event in ["mem_trans_total", "pte_hit", "pte_mis", "pde_hit", "pde_mis"] {
        assert!(raw.contains(event), "no {event} in {raw}");
    }

    rig.set("RIG_DEAD_COUNTERS=1");
    rig.lab.run(0, "--set rate_gbps=0.5 --fresh").says("counted nothing although the IOMMU is strict");
    assert_no_misses(&rig.lab);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn intervals_recorded_by_hand_on_amd_are_read_rightly_from_old_and_new_kernels() {
    let rig = Rig::new("amd", "none");
    let lab = &rig.lab;
    let mut run = lab.spawn("--set rate_gbps=0.5 --set duration=6s");
    wait_until(|| lab.received().is_some());
    let events = "amd_iommu_2/mem_iommu_tlb_pte_mis/,amd_iommu_2/mem_iommu_tlb_pde_mis/,amd_iommu_2/page_tbl_read_tot/";
    let record = format!("rig/perf stat -a -I 500 -x';' -e {events}");
    lab.sh(
        "dut",
        &format!("{record} -o new.csv sleep 4.1 & RIG_AMD_BEFORE_5_13=1 {record} -o old.csv sleep 4.1; wait"),
    );
    assert!(run.wait().unwrap().success());
    let [new, old] = ["new.csv", "old.csv"].map(|capture| {
        let ran = expect(0, &mut lab.command(&format!("counters {capture} --gbps 0.5 --json")));
        assert_eq!(ran.stderr.contains("running totals"), capture == "new.csv", "{}", ran.stderr);
        ["iotlb_misses_per_mib", "mem_reads_per_page"].map(|key| ran.json()[key].as_f64().unwrap())
    });
    for ((new, old), truth) in new.into_iter().zip(old).zip([MISSES_PER_MIB, M]) {
        assert_near(new, old, 0.05);
        // The goodput is only the rate that iperf was asked for.
        assert_near(old, truth, 0.2);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_real_tools_without_counters_give_throughput_and_one_warning() {
    let lab = Lab::new();
    // No machine has this PMU, so real perf fails on real hardware too.
    let sysfs = lab.pci_sysfs();
    lab.sh("controller", "cd sys; for d in class/iommu bus/event_source/devices; do mv $d/dmar3 $d/dmar999; done; ln -sfn $PWD/class/iommu/dmar999 class/net/data/device/iommu");
    // As nobody, pcm-iio cannot touch the counters of a machine that has them.
    lab.write(
        "pcm-iio",
        "#!/bin/sh\ncd / && exec setpriv --reuid 65534 --regid 65534 --clear-groups pcm-iio \"$@\"\n",
    );
    lab.sh("controller", "chmod +x pcm-iio; command -v pcm-iio perf");
    lab.testbed(&format!("{sysfs}pcm_iio = {:?}", lab.path("pcm-iio")));
    let ran = lab.run(0, "--set rate_gbps=0.1,0.2");
    ran.says("pcm-iio failed: ").says("perf failed: ");
    assert_eq!(ran.stderr.matches("warning: the DUT has no IOMMU counters").count(), 1, "{}", ran.stderr);
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), number(&row, "rate_gbps"), 0.1);
        assert_eq!([&row["iotlb_misses_per_mib"], &row["mem_reads_per_page"]], ["", ""]);
    }
}
