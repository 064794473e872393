//! A sheet as people keep it, with averages, merged cells, versions and units, is read rightly or refused.

use std::fs;
use std::os::unix::fs::symlink;

use itertools::Itertools;
use serde_json::json;

use crate::common::{expect, iommu_lab};
use crate::{Desk, repeated};

const HEADER: &str = "mtu,run,throughput_gbps\n";

/// Five numbered runs of a point, close to `gbps`.
fn runs(settings: &str, gbps: u32) -> String {
    (1..=5).map(|run| format!("{settings},{run},{gbps}.{run}\n")).join("")
}

fn clean() -> String {
    [HEADER, &runs("1500", 90), &runs("9000", 90)].concat()
}

#[test]
fn a_row_that_sums_up_others_is_left_out_and_named_wherever_it_stands() {
    let desk = Desk::with(&[("a.csv", &clean()), ("b.csv", &clean())]);
    let expected = desk.run(0, "compare a.csv b.csv --json").json()["differences"].take();
    for total in ["1500,Total,450", "1500,Std dev,0.2", "1500,Mittelwert,90", "1500 Average,,90", "Sum:,,450"]
    {
        desk.write("b.csv", &format!("{HEADER}{}{total}\n{}{total}", runs("1500", 90), runs("9000", 90)));
        let ran = desk.run(0, "compare a.csv b.csv --json");
        assert_eq!(ran.says("lines 7, 13: ").json()["differences"], expected, "{total}");
    }
    desk.write("b.csv", &format!("{HEADER}1500,1,90.3\n1500,Average,90.3\n9000,1,90.3\n9000,Average,90.3\n"));
    desk.run(2, "compare a.csv b.csv --fail-below 5%").says("one run cannot tell");

    // A setting can have such a word for its value.
    desk.write("b.csv", &["op,run,throughput_gbps\n", &runs("sum", 9), &runs("max", 8)].concat());
    desk.run(0, "compare b.csv b.csv").says("op=sum").says("op=max");
}

#[test]
fn an_empty_setting_that_may_be_a_merged_cell_is_refused_and_no_point_is_nameless() {
    let merged = clean().replace("1500,4", ",4").replace("1500,5", ",5");
    let desk = Desk::with(&[("a.csv", &clean()), ("b.csv", &merged)]);
    desk.run(2, "compare a.csv b.csv --fail-below 5%").says("lines 5, 6: `mtu` is empty").says("merged");

    // Runs that are numbered anew cannot belong to the point above, and a dash is no merged cell.
    for unset in [runs("", 50), "-,6,50\n".into()] {
        desk.write("b.csv", &(clean() + &unset));
        desk.run(0, "compare a.csv b.csv").says("only in B: the point without settings");
    }
    desk.write("b.csv", "run,throughput_gbps\n1,90\n2,91\n");
    desk.run(2, "compare a.csv b.csv").says("B has the point without settings");
}

#[test]
fn versions_and_commits_are_kept_as_written_and_apart() {
    let desk = Desk::with(&[]);
    let points = |name: &str, values: [&str; 2]| {
        let rows = [runs(values[0], 90), runs(values[1], 45)].concat();
        desk.write("d.csv", &format!("{name},run,throughput_gbps\n{rows}"));
        let answer = desk.run(0, "compare d.csv d.csv --json").json();
        answer["differences"].as_array().unwrap().iter().map(|it| it["point"].clone()).collect_vec()
    };
    for (name, values) in [
        ("driver", ["5.10", "5.15"]),
        ("ice", ["5.1", "5.10"]),
        ("kernel_release", ["6.1.0", "6.6.0"]),
        ("tree", ["0012345", "12345"]),
        ("tree", ["12345e6", "abcdef0"]),
    ] {
        assert_eq!(points(name, values), values.map(|value| json!(format!("{name}={value}"))));
    }
    assert_eq!(points("load", ["0.25", "0.50"]), [json!("load=0.25"), json!("load=0.5")]);
    assert_eq!(points("mtu", ["1500", "1500.0"]), [json!("the one point")]);
}

#[test]
fn another_unit_in_a_heading_or_a_cell_is_refused_as_such() {
    for (csv, options, cause) in [
        ("Throughput (GBps)\n11\n", "", "is in bytes"),
        ("Rate (GBps)\n11\n", "--column 'throughput_gbps=Rate (GBps)'", "is in bytes"),
        ("Rate (GB/s)\n11\n", "--column 'throughput_gbps=Rate (GB/s)'", "is in bytes"),
        ("throughput_gbps,RTT (ms)\n9,1\n", "--column 'latency_p50_us=RTT (ms)'", "is in ms"),
        ("throughput_gbps\n900 Mbps\n", "", "ends in `Mbps`, but the column is in Gbit/s"),
        ("throughput_gbps,latency_p50_us\n9,12 ms\n", "", "ends in `ms`, but the column is in µs"),
    ] {
        Desk::with(&[("d.csv", csv)]).run(2, &format!("report d.csv {options}")).says(cause);
    }
    let desk = Desk::with(&[("d.csv", "Throughput (Gbps),Latency p50 (µs)\n9,12\n")]);
    desk.run(0, "compare d.csv d.csv").says("Median latency (µs)");
    fs::write(desk.0.path().join("d.csv"), b"throughput_gbps,Latency (\xb5s)\n9,12\n").unwrap();
    desk.run(2, "report d.csv").says("save the file as UTF-8");
}

#[test]
fn the_gate_passes_over_no_point_in_silence_and_gives_the_true_cause() {
    let table = |status: &str, gbps| repeated("mtu,status", &[("1500,ok", 90.0), (status, gbps)]);
    let desk = Desk::with(&[
        ("a.csv", &table("9000,ok", 90.0)),
        ("zero.csv", &table("9000,ok", 0.0)),
        ("unsupported.csv", &table("9000,unsupported", 90.0)),
        ("two.csv", &repeated("mtu,flows", &[("1500,1", 90.0), ("9000,2", 90.0)])),
    ]);
    desk.run(2, "compare zero.csv a.csv --fail-below 5%").says("mtu=9000: A has 0 Gbps");
    for command in ["compare a.csv a.csv", "fit-model a.csv"] {
        desk.run(2, &format!("{command} --where mtu=1500,4000")).says("no point has the value 4000");
    }
    desk.run(2, "compare two.csv two.csv --where mtu=1500,9000 --where flows=1").says("the value 9000");
    let ran = desk.run(1, "compare a.csv unsupported.csv --fail-below 5%");
    assert!(!ran.says("mtu=9000: no result (unsupported in B)").stderr.contains("fell"));
}

#[test]
fn a_report_is_not_written_to_a_link_to_standard_output() {
    let desk = Desk::with(&[("a.csv", &clean())]);
    let link = desk.0.path().join("stdout");
    symlink("/proc/self/fd/1", &link).unwrap();
    desk.run(2, "report a.csv --out stdout").says("no ordinary file");
    let file = fs::File::create(desk.0.path().join("redirected")).unwrap();
    expect(2, iommu_lab(&desk.0, "report a.csv --out stdout").stdout(file)).says("no ordinary file");
    assert!(link.is_symlink());
}
