//! What keeps a trial from counting, and whether it is then tried again.

use super::*;

#[track_caller]
fn assert_fails(trial: &Trial, words: &str) {
    let rejection = trial.rejection();
    assert!(matches!(&rejection, Rejection::Failed(reason) if reason.contains(words)), "{rejection:?}");
}

#[track_caller]
pub(super) fn assert_is_tried_again(trial: &Trial, words: &str) {
    let rejection = trial.rejection();
    assert!(matches!(&rejection, Rejection::Disturbed(reason) if reason.contains(words)), "{rejection:?}");
}

#[test]
fn a_lost_connection_fails_with_the_tools_own_message() {
    let mut trial = Trial::tcp().with_file("generator.client.err", "write failed: Broken pipe\n");
    trial.setup.traffic.connections = Some(Connections { count: 3, counted_on: Role::Dut });
    trial.setup.programs.clients = vec![trial.program(Role::Generator, "client", "")];
    assert_fails(&trial, "2 of 3 connections lasted through the window: write failed: Broken pipe");
}

#[test]
fn no_data_fails_and_one_idle_flow_is_a_warning() {
    assert_fails(&Trial::tcp().on_dut(|counts| counts.sockets = vec![(0, 0); 2]), "no data moved");
    let one_idle = Trial::tcp().on_dut(|counts| counts.sockets = vec![(2 * GIGABIT, 0), (0, 0)]);
    assert_eq!(
        one_idle.accepted().warnings,
        ["some flows were connected but moved no data during the window"]
    );
}

#[test]
fn a_stall_of_two_seconds_fails_unless_the_client_is_the_users_own() {
    let stalled = |mut trial: Trial| {
        trial.dut.steps[1..3].fill(Counts { sockets: vec![(0, 0); 2], ..Counts::default() });
        trial
    };
    assert_fails(&stalled(Trial::tcp()), "no flow moved for 2 s");
    stalled(Trial::own_client("{}")).accepted().assert_has(&[("throughput_gbps", 1.0)]);
}

#[test]
fn a_changed_firewall_fails_a_trial_only_if_the_rate_dipped() {
    let mut trial = Trial::tcp().with_file("generator.changes.txt", "# new generation 7 by process 1\n");
    trial.accepted();
    // The mean is then 3.1% below the other steps.
    trial.dut.steps[1].sockets[0].0 = GIGABIT * 3 / 4;
    assert_fails(&trial, "the generator's firewall was changed");
}

#[test]
fn the_nic_must_have_counted_the_payload_and_little_else() {
    let with_nic_bytes = |bytes| Trial::tcp().on_dut(|counts| counts.nic_rx = (bytes, 0));
    // In a window of 4 s, counts that lag by a second allow for a quarter less or more.
    assert_fails(&with_nic_bytes(145_000_000), "took another path");
    assert!(with_nic_bytes(155_000_000).accepted().warnings.concat().contains("its counts may lag"));
    assert_eq!(with_nic_bytes(320_000_000).accepted().warnings, [""; 0]);
    assert_is_tried_again(
        &with_nic_bytes(500_000_000),
        "50% of the bytes on the DUT's NIC (rx) were not ours",
    );

    let mut beside_requests = with_nic_bytes(500_000_000);
    beside_requests.setup.traffic.has_side_traffic = true;
    beside_requests.accepted();
}

#[test]
fn a_claim_must_be_possible_and_must_not_take_one_of_our_columns() {
    assert_fails(&Trial::own_client(r#"{"throughput_gbps": 10}"#), "took another path");
    assert_fails(&Trial::own_client(r#"{"throughput_gbps": 0}"#), "no data moved");
    assert_fails(&Trial::own_client(r#"{"window_s": 1}"#), "`window_s` has the name of one of");
    let beside_its_collector = Trial::own_client(r#"{"maps_per_s": 1}"#).with_collector("tracepoints");
    assert_fails(&beside_its_collector, "`maps_per_s` has the name of one of");
}

#[test]
fn more_datagrams_than_iperf_counted_are_someone_elses() {
    let with_iperf_total = |bytes: u64| {
        let mut trial = Trial::udp();
        trial.files.insert("dut.window-before.txt".into(), trial.dut.snapshot(0));
        let report = format!("0,10.0.0.1,5201,10.0.0.2,40001,1,0.0-4.0,{bytes},1\n");
        trial.setup.programs.servers = vec![trial.program(Role::Dut, "server", &report)];
        trial
    };
    // The host read 400,000,000 bytes.
    with_iperf_total(395_000_000).accepted();
    assert_is_tried_again(&with_iperf_total(390_000_000), "UDP that is not ours");
}

#[test]
fn a_change_of_either_nic_has_the_trial_tried_again() {
    let announced = Trial::tcp().with_file("generator.changes.txt", "2: eth0: <UP,LOWER_UP> mtu 1400\n");
    assert_is_tried_again(&announced, "set the generator's MTU to 1400");
    let mut flapped = Trial::tcp();
    flapped.dut.extra = |index| Sections::write("carrier_changes", if index < 2 { "4" } else { "6" });
    assert_is_tried_again(&flapped, "the dut's link went down");
}

#[test]
fn a_label_that_the_window_contradicts_does_not_stand() {
    assert_fails(&Trial::tcp().with("congestion", Value::text("dctcp")), "connections used cubic");

    let at_ghz = |ghz: f64| {
        let mut trial = Trial::tcp().with("core_ghz", Value::Float(ghz));
        trial.dut.extra = |_| Sections::write("frequencies", "cpu0/cpufreq/scaling_cur_freq:2000000");
        trial
    };
    at_ghz(2.05).accepted().assert_has(&[("slowest_core_ghz", 2.0)]);
    assert!(matches!(at_ghz(2.4).rejection(), Rejection::Unsupported(reason) if reason.contains("2.0 GHz")));
}
