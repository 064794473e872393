//! The workloads other than iperf, each with its real programs.

use std::fs;

use crate::common::{Row, assert_near, number, rows};
use crate::lab::{Lab, wait_until};

/// The program's own count of requests must explain the bytes that the kernel counted.
#[track_caller]
fn assert_requests_explain(row: &Row, column: &str, bytes_each: f64) {
    assert_near(number(row, "requests_per_s") * bytes_each * 8e-9, number(row, column), 0.3);
}

#[track_caller]
fn assert_rising(row: &Row, columns: &[&str]) {
    let figures: Vec<f64> = columns.iter().map(|column| number(row, column)).collect();
    assert!(figures[0] > 0.0 && figures.is_sorted(), "{row:?}");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn memcached_moves_its_values_the_way_that_the_mix_says() {
    let lab = Lab::new();
    let options = "--set workload=memcached --set flows=4 --set value_bytes=8192 --set duration=3s";
    lab.run(0, &format!("{options} --set set_pct=0,25,100"));
    let trials = lab.trials();
    assert_eq!(lab.cells("direction"), ["tx", "both", "rx"]);
    trials.iter().for_each(|row| assert_requests_explain(row, "throughput_gbps", 8192.0));
    assert_near(number(&trials[1], "tx_gbps") / number(&trials[1], "rx_gbps"), 3.0, 0.15);
    assert!(number(&trials[0], "get_miss_pct") < 1.0 && number(&trials[0], "latency_mean_us") > 0.0);
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn redis_has_a_server_on_each_core_and_a_pipeline_raises_its_rate() {
    let lab = Lab::new();
    lab.run(0, "--set workload=redis --set flows=2 --set value_bytes=2048 --set set_pct=0,50,100 --set pipeline=1,32 --set duration=2s");
    let trials = lab.trials();
    assert_eq!(lab.cells("status"), ["ok", "ok", "unsupported", "unsupported", "ok", "ok"]);
    for pair in [&trials[..2], &trials[4..]] {
        pair.iter().for_each(|row| assert_requests_explain(row, "throughput_gbps", 2048.0));
        assert!(number(&pair[1], "requests_per_s") > 1.5 * number(&pair[0], "requests_per_s"), "{pair:?}");
    }
    let cpus = lab.sh(
        "controller",
        "cat out/trials/*/commands.txt | grep redis-server | cut -d' ' -f4 | sort -u | wc -l",
    );
    assert_eq!(cpus.trim(), "2");
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn nginx_serves_its_page_from_either_host_and_error_pages_are_no_result() {
    let lab = Lab::new();
    let options = "--fresh --set workload=nginx --set flows=3 --set file_bytes=65536 --set duration=2s";
    lab.run(0, &format!("{options} --set direction=rx,tx"));
    for row in lab.trials() {
        assert_requests_explain(&row, "throughput_gbps", 65_536.0);
        assert_rising(&row, &["latency_p50_us", "latency_p90_us", "latency_p99_us"]);
    }
    lab.wrap("wrk", "exec /usr/bin/wrk $(echo \"$@\" | sed s/page$/absent/)");
    lab.run(1, options).says("got an error page");
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn round_trips_are_timed_alone_and_beside_bulk_flows() {
    let lab = Lab::new();
    let options = "--fresh --set workload=sockperf --set message_bytes=1024 --set warmup=0 --set duration=2s";
    lab.run(0, &format!("{options} --set protocol=tcp,udp"));
    for row in lab.trials() {
        assert_requests_explain(&row, "rx_gbps", 1024.0);
        assert_rising(&row, &["latency_p50_us", "latency_p90_us", "latency_p99_us", "latency_p999_us"]);
        // One request at a time, so a figure that is half a round trip would show here.
        assert_near(number(&row, "latency_mean_us") * number(&row, "requests_per_s"), 1e6, 0.25);
    }
    lab.run(0, &format!("{options} --set bulk_flows=2 --set rate_gbps=0.2 --set cores=1"));
    let row = &lab.trials()[0];
    assert_near(number(row, "throughput_gbps"), 0.2, 0.1);
    assert_rising(row, &["latency_p50_us", "latency_p99_us"]);
    let commands = fs::read_to_string(lab.raw("commands.txt")).unwrap();
    assert!(
        commands.contains("taskset -c 0 iperf -s") && !commands.contains("taskset -c 0 sockperf"),
        "{commands}"
    );
}

#[test]
#[ignore = "needs root, for network namespaces, and netperf, which Debian 12 lacks"]
fn optional_netperf_times_round_trips_too() {
    let lab = Lab::new();
    lab.run(0, "--set workload=netperf --set message_bytes=1 --set protocol=tcp,udp --set duration=2s");
    for row in lab.trials() {
        assert_requests_explain(&row, "rx_gbps", 1.0);
        assert_rising(&row, &["latency_p50_us", "latency_p90_us", "latency_p99_us"]);
    }
}

const OWN_SERVER: &str = r#"[command]
server = 'exec iperf -s -B "$server_address" -p "$port"'
"#;

#[test]
#[ignore = "needs root, for network namespaces"]
fn own_commands_get_factors_as_text_and_their_json_becomes_columns() {
    let lab = Lab::new();
    let client = r#"client = '''
iperf -c "$server_address" -p "$port" -t "$seconds" -b "${param_mbps}m" >/dev/null
printf '%s' "$param_note" >"$HOME/note"
echo 'a log line'; echo "{\"own_per_s\": $param_mbps, \"absent\": null}"
'''"#;
    let note = r#"a'b"; touch $HOME/ran `touch ~/ran` $(touch ~/ran)"#;
    lab.experiment(&format!("[set]\nparam.mbps = 200\nparam.note = '''{note}'''\n{OWN_SERVER}{client}"));
    lab.run(0, "");
    let row = &lab.trials()[0];
    assert_near(number(row, "throughput_gbps"), 0.2, 0.1);
    assert_eq!([&row["own_per_s"], &row["workload"], &row["param.mbps"]], ["200", "command", "200"]);
    assert!(lab.read("note") == note && !lab.path("ran").exists() && !row.contains_key("absent"));
    lab.run(1, "--fresh --set value_bytes=1").says("neither command uses $value_bytes");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_workload_that_dies_stalls_or_moves_nothing_fails_in_its_own_words_and_the_run_goes_on() {
    let lab = Lab::new();
    lab.experiment(
        r#"start_timeout = 2
[sweep]
param.fault = ["server-dies", "never-ready", "client-dies", "no-data", "false-claim", "none"]
[command]
server = """
case $param_fault in
server-dies) echo 'cannot open the licence' >&2; exit 3 ;;
never-ready) echo 'still loading the index'; exec sleep 100 ;;
esac
exec iperf -s -B $server_address -p $port"""
client_says = "going"
client = """
echo going
case $param_fault in
client-dies) sleep 0.5; echo 'out of memory' >&2; exit 4 ;;
no-data) sleep 2; echo 'no reply from the server' >&2; echo '{"throughput_gbps": 0}' ;;
false-claim) sleep 2; echo '{"throughput_gbps": 9}' ;;
*) iperf -c $server_address -p $port -t 2 -b 100m >/dev/null; echo '{"throughput_gbps": 0.1}' ;;
esac"""
"#,
    );
    lab.run(1, "").says("5 of 6 trials failed");
    let expected = [
        ["ended with status 3", "cannot open the licence"],
        ["not ready after 2 s", "still loading the index"],
        ["ended with status 4", "out of memory"],
        ["no data moved", "no reply from the server"],
        ["the NIC counted", "another path"],
    ];
    for (row, words) in lab.trials().iter().zip(expected) {
        assert!(
            words.iter().all(|words| row["reason"].contains(words)) && row["throughput_gbps"].is_empty(),
            "{row:?}"
        );
    }
    assert_eq!(lab.cells("throughput_gbps")[5], "0.1");

    lab.experiment("");
    lab.wrap("redis-server", "exec /usr/bin/redis-server \"$@\" --no-such-option 1");
    lab.run(1, "--fresh --set workload=redis,iperf2 --set flows=1").says("Bad directive");
    assert_eq!(lab.cells("status"), ["failed", "ok"]);
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_series_shows_a_change_within_the_trial_at_its_second() {
    let lab = Lab::switched(1500);
    let mut run = lab.spawn("--set rate_gbps=0.2 --set duration=6s --set warmup=0");
    wait_until(|| lab.path("out/run.json").exists() && lab.received() >= Some(60_000_000));
    lab.sh("controller", "tc qdisc add dev port-dut root tbf rate 52mbit burst 256kb limit 512kb");
    assert!(run.wait().unwrap().success());
    let series = rows(lab.raw("series.csv"));
    assert_eq!(series.len(), 6);
    assert_near(number(&series[0], "throughput_gbps"), 0.2, 0.1);
    assert_near(number(&series[5], "throughput_gbps"), 0.05, 0.2);
    assert_near(number(&series[5], "time_s"), 5.5, 0.05);
    let mean = series.iter().map(|step| number(step, "throughput_gbps")).sum::<f64>() / 6.0;
    assert_near(mean, number(&lab.trials()[0], "throughput_gbps"), 0.05);
    assert!(
        series.iter().all(|step| step["source"] == "emulated" && number(step, "tx_packets_per_page") > 0.0)
    );
}
