//! The goodput of each kind of traffic, and the figures beside it.

use super::*;

#[test]
fn tcp_goodput_is_what_the_duts_sockets_received() {
    let mut trial = Trial::tcp().on_dut(|counts| {
        counts.nic_drops = 1000;
        counts.retransmits = 2;
    });
    trial.generator.steps[1].retransmits = 12;
    let figures = trial.accepted();
    figures.assert_has(&[
        ("throughput_gbps", 2.0),
        ("window_s", 4.0),
        ("cpu_pct", 50.0),
        ("cpu_max_core_pct", 75.0),
        ("generator_cpu_pct", 10.0),
        // 1,000 of 200,000.
        ("drop_pct", 0.5),
        // 15,625 packets for 250,000,000 / 4,096 pages.
        ("tx_packets_per_page", 0.256),
        ("retransmits_per_s", 2.0 + 12.0 / 4.0),
    ]);
    assert_eq!(figures.warnings, [""; 0]);
    assert!(!figures.metrics.contains_key("offered_gbps") && !figures.metrics.contains_key("rx_gbps"));
}

#[test]
fn both_directions_add_up_and_only_the_cpus_in_use_count() {
    let mut trial = Trial::tcp().with("direction", Value::text("both")).on_dut(|counts| {
        counts.sockets = vec![(2 * GIGABIT, 0), (0, GIGABIT / 2)];
        counts.nic_tx = (65_000_000, 50_000);
    });
    trial.setup.dut.cpus_in_use = Some(vec![0]);
    let expected = [("throughput_gbps", 2.5), ("rx_gbps", 2.0), ("tx_gbps", 0.5), ("cpu_max_core_pct", 25.0)];
    trial.accepted().assert_has(&expected);
}

#[test]
fn the_series_has_each_step_at_its_middle() {
    let mut trial = Trial::tcp();
    trial.dut.steps[2].sockets[0].0 = 0;
    let figures = trial.accepted();
    figures.assert_has(&[("throughput_gbps", 1.75)]);
    assert_eq!(figures.series("time_s"), [0.5, 1.5, 2.5, 3.5]);
    assert_eq!(figures.series("throughput_gbps"), [2.0, 2.0, 1.0, 2.0]);
}

#[test]
fn a_wall_clock_that_is_set_during_the_window_does_not_change_its_length() {
    let mut trial = Trial::tcp();
    trial.dut.extra = |index| match index {
        STEPS => ["before", "after"].map(|name| Sections::write(name, "1000034.0\n504.00 0")).concat(),
        _ => String::new(),
    };
    trial.accepted().assert_has(&[("window_s", 4.0), ("throughput_gbps", 2.0)]);
}

#[test]
fn udp_goodput_is_what_was_read_and_loss_is_against_what_was_sent() {
    let figures = Trial::udp().accepted();
    figures.assert_has(&[("throughput_gbps", 0.8), ("offered_gbps", 1.0), ("loss_pct", 20.0)]);
    assert!(!figures.metrics.contains_key("retransmits_per_s"));
}

#[test]
fn datagrams_on_loopback_are_left_out_by_the_nics_count_of_fragments() {
    // A datagram of 4,000 bytes takes three packets at an MTU of 1,500.
    let mut trial = Trial::udp().on_dut(|counts| {
        counts.datagrams_read = 25_000 + 7000;
        counts.loopback_packets = 7000;
        counts.nic_rx = (103_000_000, 75_000);
    });
    trial.setup.traffic.goodput = GoodputSource::Datagrams { bytes: 4000 };
    trial.accepted().assert_has(&[("throughput_gbps", 0.8)]);
}

#[test]
fn frames_are_counted_by_the_forwarder_without_the_period_that_began_before_the_window() {
    let dut = Counts { server_lines: 2, ..Counts::default() };
    let generator = Counts { nic_tx: (0, 250_000), ..Counts::default() };
    let mut trial = Trial::new(GoodputSource::Frames { bytes: 1000 }, dut, generator);
    trial.point.insert("workload".into(), Value::text("testpmd"));
    trial.setup.dut.is_bypassed = true;
    let period = |(second, sent): (u64, u64)| {
        format!("RX-packets: {} RX-missed: {}\nTx-pps: {sent}\n", second * 200_000, second * 50_000)
    };
    let output: String = (1..).zip([7, 100_000, 200_000, 300_000]).map(period).collect();
    trial.setup.programs.servers = vec![trial.program(Role::Dut, "server", &output)];
    trial.accepted().assert_has(&[
        ("packets_per_s", 200_000.0),
        ("throughput_gbps", 1.6),
        ("offered_gbps", 2.0),
        ("drop_pct", 20.0),
    ]);
}

#[test]
fn a_clients_own_throughput_stands_if_the_nic_carried_it() {
    let figures = Trial::own_client(r#"{"throughput_gbps": 1.9, "score": 7}"#).accepted();
    figures.assert_has(&[("throughput_gbps", 1.9), ("score", 7.0)]);
    assert_eq!(figures.warnings, ["throughput is the client's own figure, over its whole run"]);
    assert!(!figures.files.text(file_names::SERIES).contains("throughput_gbps"));
}

#[test]
fn without_such_a_claim_the_sockets_that_have_closed_count_too() {
    let mut trial = Trial::own_client("{}").on_dut(|counts| counts.sockets.clear());
    trial.setup.traffic.counts_closed_sockets = true;
    trial.dut.extra =
        |index| Sections::write("port_total", &format!("0 {}", 900 + index as u64 * 2 * GIGABIT));
    trial.accepted().assert_has(&[("throughput_gbps", 2.0)]);
}

#[test]
fn requests_that_do_not_explain_the_bytes_are_left_empty() {
    let with_rate = |per_s: u32| {
        let mut trial = Trial::tcp().with("workload", Value::text("redis")).with("value_bytes", 1000.into());
        let progress = format!("SET: rps=1.0 (overall: {per_s}.0) avg_msec=1.0 (overall: 0.125)\r");
        trial.setup.programs.meters = vec![trial.program(Role::Generator, "meter", &progress)];
        trial.accepted()
    };
    with_rate(250_000).assert_has(&[("requests_per_s", 250_000.0), ("latency_mean_us", 125.0)]);
    with_rate(100_000).assert_lacks("requests_per_s", "which come to 2500 for each");
}

#[test]
fn the_cpus_of_a_sender_that_spins_are_left_empty() {
    let mut trial = Trial::tcp();
    trial.setup.dut.sender_spins = true;
    trial.accepted().assert_lacks("cpu_pct", "spins to pace itself");
}

#[test]
fn the_tool_and_other_processes_are_flagged_by_their_cpu_time() {
    let tasks = |[processes_at, threads_at]: [u32; 2], tool_ticks: u32, backup_ticks: u32| {
        let task = |id, name, ticks| format!("{id} ({name}) S 1 1 {id} 0 -1 0 0 0 0 0 {ticks} 0 0 0\n");
        let tool = task(7, "iperf", tool_ticks);
        let processes = tool.clone() + &task(9, "backup", backup_ticks);
        format!(
            "\n@@ sessions\n7\n@@ processes\n{processes_at} 0\n{processes}\n@@ threads\n{threads_at} 0\n{tool}"
        )
    };
    let with_ticks = |tool, backup| {
        let trial = Trial::tcp().with_file("dut.tasks-open.txt", &tasks([500, 500], 0, 0));
        // The host stalled for a second between the two lists.
        trial.with_file("dut.tasks-close.txt", &tasks([504, 505], tool, backup)).accepted()
    };
    let busy = with_ticks(475, 120);
    busy.assert_has(&[("tool_thread_pct", 95.0), ("foreign_cpu_pct", 30.0)]);
    assert_eq!([&busy.details["tool_limited"], &busy.details["foreign_load"]], ["true", "true"]);
    assert!(busy.warnings.concat().contains("the dut also ran `backup`"));
    let calm = with_ticks(425, 80);
    assert_eq!([&calm.details["tool_limited"], &calm.details["foreign_load"]], ["false", "false"]);
}
