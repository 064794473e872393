//! Real tool output against its `expected.json`. The captures are not the project's to ship.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

use std::path::PathBuf;

use iommu_lab_counters::capture::{StackChoice, summarise};
use iommu_lab_counters::perf::{Count, each_reading};
use iommu_lab_counters::{ethtool, iperf};
use itertools::Itertools;
use serde_json::{Value, json};

#[test]
#[ignore = "needs the folder of real captures, named by IOMMU_LAB_CAPTURES"]
fn every_capture_gives_its_answer_or_its_refusal() {
    let folder =
        PathBuf::from(std::env::var_os("IOMMU_LAB_CAPTURES").expect("IOMMU_LAB_CAPTURES is not set"));
    let answers: Value =
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
    let files = answers.as_object().unwrap().iter().filter(|(name, _)| *name != "_about").collect_vec();
    assert!(!files.is_empty());
    for (name, expected) in files {
        println!("{name}");
        let text = std::fs::read_to_string(folder.join(name)).unwrap();
        match (expected["kind"].as_str().unwrap(), expected["result"] == "ok") {
            (kind, false) => check_refusal(kind, &text, expected["cause"].as_str().unwrap()),
            ("pcm-iio", _) => check_pcm(&text, expected),
            ("perf-stat", _) => check_perf(&text, expected),
            ("iperf2" | "iperf3", _) => check_iperf(&text, expected),
            (kind, _) => check_ethtool(kind, &text, expected),
        }
    }
}

fn assert_close(found: f64, expected: &Value) {
    let expected = expected.as_f64().unwrap();
    assert!((found - expected).abs() <= 1e-6 + expected * 1e-12, "{found} is not {expected}");
}

fn check_refusal(kind: &str, text: &str, cause: &str) {
    let error = match kind {
        "iperf2" | "iperf3" => iperf::report(text).unwrap_err(),
        _ => summarise(text.as_bytes(), &StackChoice::Busiest, None).unwrap_err(),
    };
    let ours = [
        ("banner only", "no complete sample"),
        ("processor not supported", "processor is not supported"),
        ("option unknown", "one of the options"),
        ("decimal commas", "LC_ALL=C"),
        ("PMU does not exist", "does not exist"),
        ("no privilege", "privilege"),
        ("connection refused", "Connection refused"),
    ];
    let (_, words) = ours.iter().find(|(theirs, _)| cause.contains(theirs)).unwrap();
    assert!(error.to_string().contains(words), "{error}");
}

fn check_pcm(text: &str, expected: &Value) {
    let stack = ["socket", "stack"].map(|key| expected["select"][key].as_str().unwrap()).join("/");
    let summary = summarise(text.as_bytes(), &StackChoice::Named(stack.clone()), None).unwrap();
    assert_eq!(summary.samples, expected["samples"]);
    assert_eq!(json!(summary.events_per_s), expected["mean_per_s"]);
    if expected["misses_per_mib_ib_write"].is_null() {
        assert_close(summary.metrics.iotlb_misses_per_mib.unwrap(), &expected["misses_per_mib_ib_read"]);
        assert_eq!(json!(summary.bytes_basis), "ib_read");
        assert!(summary.warnings.concat().contains("idle"));
        return;
    }
    assert_close(summary.metrics.iotlb_misses_per_mib.unwrap(), &expected["misses_per_mib_ib_write"]);
    assert_close(summary.metrics.mem_reads_per_page.unwrap(), &expected["m_by_mem_reads"]);
    let without_reads =
        summarise(text.replace("VT-d Mem Read", "Other").as_bytes(), &StackChoice::Busiest, None).unwrap();
    assert_close(without_reads.metrics.mem_reads_per_page.unwrap(), &expected["m_by_miss_sum"]);
    assert_eq!(without_reads.stack, Some(stack));
}

fn check_perf(text: &str, expected: &Value) {
    let mut readings = Vec::new();
    each_reading(text.as_bytes(), |reading| {
        readings.push(reading);
        Ok(())
    })
    .unwrap();
    let summary = summarise(text.as_bytes(), &StackChoice::Busiest, None).unwrap();
    assert_eq!(summary.metrics.iotlb_misses_per_s, None);
    let run = expected["runs"].get(0).unwrap_or(expected);
    for (event, counts) in run["counts"].as_object().unwrap() {
        let counts = counts.as_array().cloned().unwrap_or_else(|| vec![counts.clone()]);
        let found = readings.iter().filter(|reading| reading.event == *event);
        for (reading, count) in found.zip_eq(&counts) {
            match reading.count {
                Count::Value(value) => assert_close(value, count),
                Count::NotSupported => assert_eq!(count, "<not supported>"),
                Count::NotCounted => assert_eq!(count, "<not counted>"),
            }
        }
    }
    if let Some(ends) = expected["interval_end_s"].as_array() {
        assert_eq!(
            json!(readings.iter().map(|reading| reading.interval_end).dedup().collect_vec()),
            json!(ends)
        );
        assert_eq!(summary.samples, ends.len() - usize::from(expected["last_interval_is_short"] == true));
    } else {
        let elapsed =
            run["counts"]["page-faults"].as_f64().unwrap() / summary.events_per_s["page-faults"].unwrap();
        assert_close(elapsed, &run["elapsed_s"]);
        assert_eq!(summary.warnings.concat().contains("shared a counter"), run["multiplexed"]);
    }
}

fn check_iperf(text: &str, expected: &Value) {
    let report = iperf::report(text).unwrap();
    let found = json!({
        "streams": report.streams, "seconds": report.seconds, "bytes": report.bytes, "bits_per_s": report.bits_per_s,
        "retransmits": report.retransmits, "omitted_intervals": report.omitted_intervals,
    });
    for (key, value) in expected.as_object().unwrap().iter().filter(|(_, value)| value.is_number()) {
        assert_close(found[key].as_f64().unwrap(), value);
    }
}

fn check_ethtool(kind: &str, text: &str, expected: &Value) {
    let some_values = expected["some_values"].as_object().into_iter().flatten();
    match kind {
        "ethtool-S" => {
            let statistics = ethtool::statistics(text);
            assert_eq!(statistics.len(), expected["distinct_names"]);
            some_values.for_each(|(name, value)| assert_eq!(statistics[name], *value));
        }
        "ethtool-k" => {
            let features = ethtool::features(text);
            assert_eq!(features.len(), expected["features"]);
            some_values.for_each(|(name, value)| {
                assert_eq!(json!({"on": features[name].on, "fixed": features[name].fixed}), *value)
            });
        }
        "ethtool-g" => {
            let rings = ethtool::sizes(text);
            assert_eq!((&json!(rings.max), &json!(rings.current)), (&expected["max"], &expected["current"]));
        }
        _ => panic!("no parser for {kind}"),
    }
}
