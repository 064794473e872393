//! The collectors' whole path. No test machine has IOMMU counters, so stand-ins replay synthetic output.

use std::fs;

use itertools::Itertools;

use crate::common::{Row, assert_near, in_repository, number, rows};
use crate::lab::Lab;

/// A hundredth of the synthetic captures' traffic.
const OPTIONS: &str = "--set rate_gbps=0.32768 --set duration=2s";

fn synthetic(name: &str) -> String {
    fs::read_to_string(in_repository("crates/counters/tests/synthetic").join(name)).unwrap()
}

/// A lab whose pcm-iio repeats one sample: 40,000,000 bytes, 19,000 misses and 28,000 reads a second.
fn lab_with_pcm_iio(table: &str) -> Lab {
    let lab = Lab::new();
    lab.testbed(&format!("{}pcm_iio = {:?}", lab.pci_sysfs(), lab.stand_in("pcm-iio")));
    let scaled = |line: &str| {
        line.split(',')
            .map(|cell| cell.parse::<u64>().map_or(cell.into(), |count| (count / 100).to_string()))
            .join(",")
            + "\n"
    };
    lab.write(
        "sample.csv",
        &synthetic("pcm-sapphire-date-time.csv").lines().take(17).map(scaled).collect::<String>(),
    );
    lab.write("table.txt", table);
    lab
}

fn assert_ratios(row: &Row, misses_per_s: f64, reads_per_s: f64) {
    let bytes_per_s = number(row, "throughput_gbps") * 1e9 / 8.0;
    assert_near(number(row, "iotlb_misses_per_mib"), misses_per_s * 1_048_576.0 / bytes_per_s, 1e-4);
    assert_near(number(row, "mem_reads_per_page"), reads_per_s * 4096.0 / bytes_per_s, 1e-4);
    assert_eq!([&row["iommu"], &row["source"], &row["m_source"]], ["strict", "emulated", "hardware_reads"]);
}

/// A step can hold no sample's beginning, since the two clocks tick together.
fn assert_series(lab: &Lab, misses_per_s: f64) {
    let series = rows(lab.raw("series.csv"));
    let counted = series.iter().filter(|step| !step["iotlb_misses_per_s"].is_empty()).collect_vec();
    assert!(counted.len() >= 4, "{series:?}");
    counted.iter().for_each(|step| assert_near(number(step, "iotlb_misses_per_s"), misses_per_s, 1e-3));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn pcm_iio_is_read_from_the_stack_above_the_nic() {
    let lab = lab_with_pcm_iio(&synthetic("pcm-sapphire-table.txt"));
    lab.run(0, &format!("{OPTIONS} --set duration=7s"));
    assert_series(&lab, 19_000.0);
    let row = &lab.trials()[0];
    assert_ratios(row, 19_000.0, 28_000.0);
    // The hosts are this machine, whose other work is no fault of the collector's.
    assert!(
        row["counters"] == "pcm-iio" && (row["warnings"].is_empty() || row["foreign_load"] == "true"),
        "{row:?}"
    );
    lab.sh("controller", "grep -q 'IOTLB Miss' out/trials/*/dut.collector.csv");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_stack_that_did_not_carry_the_traffic_gives_no_misses_and_the_likely_one_is_named() {
    let lab = lab_with_pcm_iio(
        &synthetic("pcm-sapphire-table.txt").replace("0000:98:", "0000:99:").replace("0000:17:", "0000:98:"),
    );
    lab.run(0, OPTIONS)
        .says("suspect: Socket0/IIO Stack 2 - PCIe0")
        .says("seems to be on Socket1/IIO Stack 7 - PCIe3");
    assert_eq!(["status", "iotlb_misses_per_mib"].map(|column| lab.trials()[0][column].clone()), ["ok", ""]);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn perf_takes_over_where_pcm_iio_fails_and_a_silent_pmu_is_not_zero_misses() {
    let lab = Lab::new();
    lab.testbed(&format!("{}pcm_iio = 'false'\nperf = {:?}", lab.pci_sysfs(), lab.stand_in("perf")));
    lab.write("rates", "iotlb_lookup 320000\niotlb_hit 300000\niommu_mrds 30000\n");
    lab.run(0, &format!("{OPTIONS} --set duration=7s"));
    assert_ratios(&lab.trials()[0], 20_000.0, 30_000.0);
    assert_series(&lab, 20_000.0);
    lab.sh("controller", "grep -q 'filter_requester_id=0x9800' out/trials/*/dut.collector.csv");

    lab.write("rates", "iotlb_lookup 0\niotlb_hit 0\niommu_mrds 0\n");
    lab.run(0, &format!("{OPTIONS} --fresh")).says("counted nothing although the IOMMU is strict");
    assert_eq!(lab.trials()[0]["iotlb_misses_per_mib"], "");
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
