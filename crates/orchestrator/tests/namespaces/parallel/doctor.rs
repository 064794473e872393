//! What `doctor` foresees of a run, and the tools and drivers that get in a run's way.

use itertools::Itertools;

use crate::common::expect;
use crate::lab::Lab;

#[test]
#[ignore = "needs root, for network namespaces"]
fn doctor_lists_the_points_that_a_run_finds_unsupported_and_what_it_could_not_judge() {
    let lab = Lab::new();
    let before = lab.state();
    let options = "--set lro=false,true --set flows=2,1100 --set protocol=udp --set rate_gbps=0.1";
    let report = expect(0, &mut lab.command(&format!("doctor test.toml {options} --json"))).json();
    assert_eq!(lab.state(), before);
    let foreseen = report["unsupported"].as_array().unwrap().iter().flat_map(|group| {
        std::iter::repeat_n(
            group["reason"].as_str().unwrap().to_owned(),
            group["points"].as_array().unwrap().len(),
        )
    });
    let untested = report["untested"].to_string();
    assert!(
        untested.contains("lro reads back") && untested.contains("gives the NICs their link"),
        "{untested}"
    );

    lab.run(0, options).says("iperf2 aborts with more than 1000 UDP flows");
    let found = lab.cells("reason").into_iter().filter(|reason| !reason.is_empty()).sorted().collect_vec();
    assert_eq!((foreseen.sorted().collect_vec(), found.len()), (found, 3));
    expect(1, &mut lab.command("doctor test.toml --set rx_ring=256"))
        .says("every point would be unsupported")
        .says("--unset rx_ring");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_that_cannot_start_or_is_another_is_named_before_any_trial() {
    for (tool, script, words) in [
        (
            "iperf",
            "echo 'iperf: error while loading shared libraries: libstdc++.so.6' >&2; exit 127",
            "iperf cannot start",
        ),
        ("iperf", r#"exec iperf3 "$@""#, "iperf is another program"),
        ("ping", "echo 'BusyBox v1.35.0 multi-call binary.' >&2; exit 1", "ping is another program"),
    ] {
        let lab = Lab::new();
        lab.wrap(tool, script);
        for command in ["doctor", "doctor test.toml", "run test.toml", "provision"] {
            expect(1, &mut lab.command(command)).says(words).says("reinstall the package");
        }
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_is_found_in_usr_local_bin_and_by_its_name_on_rhel() {
    let mut lab = Lab::new();
    // The logins' PATH lacks /usr/local/bin, as that of RHEL's sudo does.
    lab.sh("controller", "mkdir local; cp /usr/bin/memcaslap local/memaslap; touch nothing");
    lab.serve("", "", "mount --bind local /usr/local/bin; mount --bind nothing /usr/bin/memcaslap");
    lab.run(0, "--set workload=memcached --set flows=2");
    assert!(std::fs::read_to_string(lab.raw("commands.txt")).unwrap().contains(" memaslap -s "));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_drivers_own_reason_for_a_refusal_is_quoted_with_its_cure() {
    let lab = Lab::new();
    // ice logs this line and returns only EBUSY. A virtual function shows its port's pause frames, and cannot set them.
    lab.write("log", "[    1.000000] ice 0000:98:00.0 data: an earlier line\n");
    lab.wrap("dmesg", "cat ~/log");
    lab.wrap(
        "ethtool",
        r#"case $1 in
        -L) echo "[$(date +%s.%N)] ice 0000:98:00.0 $2: Cannot change channels when RDMA is active" >>~/log
            echo "[$(date +%s.%N)] usb 1-1: another device's line" >>~/log
            echo 'netlink error: Device or resource busy' >&2; exit 1 ;;
        -a) printf 'Autonegotiate: off\nRX: on\nTX: on\n' ;;
        -A) echo 'netlink error: Operation not supported' >&2; exit 1 ;;
        *) exec /usr/sbin/ethtool "$@" ;;
        esac"#,
    );
    lab.run(1, "--set queues=2 --set generator.queues=1");
    let reason = &lab.cells("reason")[0];
    assert!(
        reason.contains("data: Cannot change channels when RDMA is active")
            && reason.contains("modprobe -r irdma"),
        "{reason}"
    );
    assert!(!reason.contains("earlier line") && !reason.contains("usb"), "{reason}");
    lab.run(1, "--fresh --set pause=false").says("Operation not supported").says("on the physical function");
}
