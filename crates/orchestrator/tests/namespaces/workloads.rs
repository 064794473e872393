//! UDP, and traffic tools that fail, stall or hold the throughput back.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::{assert_near, expect, number, rows};
use crate::lab::{Lab, signal, wait_until};

#[test]
#[ignore = "needs root, for network namespaces"]
fn udp_gives_what_was_received_with_the_offered_rate_and_the_loss_beside_it() {
    let lab = Lab::switched(9000);
    // This passes 6.5 Mbps of payload in frames of 1514 bytes, and drops the rest. After a pause of the
    // machine iperf catches up in one burst. The rate is so low that the bucket and the sockets hold 200 ms.
    lab.sh("controller", "tc qdisc add dev port-dut root tbf rate 6685kbit burst 192kb limit 64kb");
    lab.run(0, "--set protocol=udp --set workload=iperf2,iperf3 --set direction=rx,tx --set flows=2 --set rate_gbps=0.01 --set warmup=1s --set duration=3s");
    assert_eq!(lab.cells("protocol"), ["udp"; 4]);
    for row in lab.trials() {
        let loss_pct = if row["direction"] == "rx" { 35.0 } else { 0.0 };
        assert_near(number(&row, "offered_gbps"), 0.01, 0.05);
        assert_near(number(&row, "throughput_gbps"), 0.01 * (1.0 - loss_pct / 100.0), 0.07);
        assert!(
            (number(&row, "loss_pct") - loss_pct).abs() < 5.0 && row["tool_limited"] == "false",
            "{row:?}"
        );
    }
}

/// Runs `script` in place of a trial's iperf3 client, which unlike the one that tries a flow has a rate.
fn wrap_client(lab: &Lab, script: &str) {
    lab.wrap(
        "iperf3",
        &format!("case $* in -c*--fq-rate* | -c*' -b '*) {script} ;; esac\nexec /usr/bin/iperf3 \"$@\""),
    );
}

#[test]
#[ignore = "needs root, for network namespaces, and takes long"]
fn slow_an_iperf3_that_fails_with_status_0_is_retried_twice_and_then_fails_in_its_own_words() {
    let lab = Lab::new();
    let (options, no_server) =
        ("--fresh --set workload=iperf3 --set rate_gbps=0.1", "/usr/bin/iperf3 \"$@\" -p 9; exit 0");
    wrap_client(&lab, no_server);
    lab.run(1, options).says("ended with status 0").says("unable to connect to server");
    assert_eq!(
        ["status", "attempts", "throughput_gbps"].map(|column| lab.cells(column).concat()),
        ["failed", "3", ""]
    );

    wrap_client(&lab, &format!("if mkdir ~/once 2>/dev/null; then {no_server}; fi"));
    lab.run(0, options);
    assert_eq!(lab.cells("attempts"), ["2"]);
    assert!(lab.cells("retried_after")[0].contains("unable to connect"));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_trial_without_traffic_fails_and_is_listed_and_enters_no_median() {
    let lab = Lab::new();
    let mut run = lab.spawn("--set rate_gbps=0.1 --set warmup=2s --set runs=2");
    wait_until(|| lab.path("out/run.json").exists() && lab.received().is_some());
    lab.processes("generator", "iperf").into_iter().for_each(|pid| signal(pid, Signal::SIGSTOP));
    assert_eq!(run.wait().unwrap().code(), Some(1));

    assert_eq!(lab.cells("status"), ["failed", "ok"]);
    let point = &rows(lab.path("out/summary.csv"))[0];
    assert_eq!([&point["runs"], &point["throughput_gbps"]], ["1", &lab.cells("throughput_gbps")[1]]);
    expect(0, &mut lab.command("report out"));
    assert!(lab.read("out/report.html").contains("no data moved"));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_that_fills_a_cpu_is_flagged_and_streams_are_spread_over_processes() {
    let lab = Lab::new();
    // Writes this small keep the sender busy on any machine.
    wrap_client(&lab, "exec /usr/bin/iperf3 \"$@\" -l 128");
    let ran = lab.run(0, "--set workload=iperf3 --set rate_gbps=0.01,1000 --set duration=2s");
    assert_eq!(lab.cells("tool_limited"), ["false", "true"], "{:?}", lab.trials());
    ran.says("ok, tool-limited").says("do not show that the IOMMU is free");
    let manifest: serde_json::Value = serde_json::from_str(&lab.read("out/run.json")).unwrap();
    assert!(
        ["dut", "generator"]
            .iter()
            .all(|host| manifest["hosts"][host]["iperf3"].as_str().unwrap().starts_with("iperf 3."))
    );

    lab.run(0, "--fresh --set workload=iperf3 --set flows=8 --set rate_gbps=0.1");
    let cpus = fs::read_to_string("/proc/stat").unwrap().matches("\ncpu").count();
    let clients = lab.sh("controller", "cat out/trials/*/commands.txt | grep -c traffic-client");
    assert_eq!(clients.trim(), cpus.min(8).to_string());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn load_that_is_not_ours_is_flagged_on_the_trial_by_name() {
    let lab = Lab::new();
    lab.sh("dut", "yes >/dev/null 2>&1 &");
    lab.run(0, "--set rate_gbps=0.1").says("the dut also ran `yes`").says("ok, foreign-load");
    let row = &lab.trials()[0];
    assert!(row["foreign_load"] == "true" && number(row, "foreign_cpu_pct") > 50.0, "{row:?}");
}
