//! A DUT that stalls while its counters are read, or that freezes whole.

use std::fs;

use itertools::Itertools;

use crate::common::{assert_near, number};
use crate::lab::{Lab, wait_until};
use crate::rig::{MISSES_PER_MIB, Rig};

const TRIAL: &str = "--fresh --set rate_gbps=0.5 --set warmup=500ms --set duration=3s";

/// Makes the DUT's `tool` stall when it reads an edge of the window and the shell's `condition` holds. The file `open`
/// exists once the window is. `ss` stalls before it reads the sockets, and `grep` after it has read the NIC's counts.
fn stall(lab: &Lab, tool: &str, condition: &str, seconds: f64) {
    let (only_counts, before, after) = match tool {
        "ss" => ("*established*", "stall", ":"),
        _ => ("*/proc/net/snmp*", ":", "stall"),
    };
    let script = format!(
        r#"cd {folder:?}
has_argument() {{ /usr/bin/grep -qzx "$1" /proc/$PPID/cmdline; }}
stall() {{
    has_argument dut || return 0
    if has_argument brief; then : >open; elif has_argument full && {condition}; then : >stalled; sleep {seconds}; fi
}}
case $* in {only_counts}) ;; *) cd "$OLDPWD"; exec /usr/bin/{tool} "$@" ;; esac
{before}; /usr/bin/{tool} "$@"; {after}"#,
        folder = lab.path("")
    );
    lab.wrap(tool, &script);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_edge_that_was_held_up_is_read_again() {
    for (tool, condition, edge) in [("grep", "[ -e open ]", "close"), ("ss", "[ ! -e open ]", "open")] {
        let rig = Rig::new("emerald-rapids", "perf");
        let lab = &rig.lab;
        stall(lab, tool, &format!("{condition} && [ ! -e stalled ]"), 1.5);
        lab.run(0, TRIAL);
        let readings = fs::read_to_string(lab.raw(&format!("dut.window-{edge}.txt"))).unwrap();
        assert!(lab.path("stalled").exists() && readings.matches("@@ counts").count() > 1, "{readings}");
        let row = &lab.trials()[0];
        assert!(row["status"] == "ok" && !row.contains_key("retried_after"), "{row:?}");
        // Dating the first reading at its middle would be a fifth off.
        assert_near(number(row, "throughput_gbps"), 0.5, 0.08);
        assert_near(number(row, "iotlb_misses_per_mib"), MISSES_PER_MIB, 0.08);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_edge_that_is_always_held_up_gives_no_figures() {
    let lab = Lab::new();
    stall(&lab, "grep", "[ -e open ]", 0.3);
    lab.run(1, TRIAL).says("the dut stalled while its counters were read");
    let row = &lab.trials()[0];
    assert_eq!([&row["status"], &row["attempts"]], ["failed", "3"]);
    assert_eq!(row.get("throughput_gbps").map_or("", String::as_str), "");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_host_that_freezes_within_the_window_has_the_trial_tried_again() {
    // After the first step the next reading is due in 1 s, and the close in 1.7 s. It is the receiver that
    // freezes, since a sender may catch up.
    let udp_sent_by_the_dut = "--set protocol=udp --set direction=tx";
    for (host, after_first_step, load) in [("generator", 0.4, udp_sent_by_the_dut), ("dut", 1.4, "")] {
        let lab = Lab::new();
        // This only tells when the window is open.
        stall(&lab, "grep", "false", 0.0);
        let mut run = lab.spawn(&format!("{TRIAL} --set duration=2700ms --set rate_gbps=0.1 {load}"));
        wait_until(|| lab.path("open").exists());
        let frozen = lab.processes(host, "iperf").into_iter().chain(lab.sessions(host)).join(" ");
        lab.sh(
            "controller",
            &format!("sleep {after_first_step}; kill -STOP {frozen}; sleep 2.5; kill -CONT {frozen}"),
        );
        assert!(run.wait().unwrap().success());
        let row = &lab.trials()[0];
        let cause = &row["retried_after"];
        assert!(
            cause.starts_with(&format!("the {host} ")) && cause.contains("seems to have frozen"),
            "{row:?}"
        );
        // The frozen attempt lacks more than half of its traffic, and any other only a few datagrams.
        assert_near(number(row, "throughput_gbps"), 0.1, 0.2);
    }
}
