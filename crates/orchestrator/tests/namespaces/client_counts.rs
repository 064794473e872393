//! Clients whose own way of working must not bend the figures: short connections, slow pages, pacing.

use crate::common::{assert_near, number};
use crate::lab::{Lab, wait_until};

#[test]
#[ignore = "needs root, for network namespaces"]
fn every_connection_of_a_users_client_counts_however_short() {
    let lab = Lab::switched(1500);
    lab.sh("controller", "tc qdisc add dev port-dut root tbf rate 100mbit burst 32kb limit 2mb");
    // Each connection carries one value. There are enough at once to keep the link full.
    lab.experiment(
        r#"[sweep]
value_bytes = [20000, 1000000]
[set]
congestion = "reno"
[command]
server = 'exec redis-server --bind "$server_address" --port "$port" --protected-mode no --save ""'
client = '''
timeout 3.5 redis-benchmark -h "$server_address" -p "$port" -t set -d "$value_bytes" -k 0 -c 8 -n 1000000 -q >/dev/null 2>&1 || true
echo '{}'
'''"#,
    );
    lab.run(0, "--set duration=2.5s --set warmup=0");
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), 0.095, 0.07);
    }
    wait_until(|| lab.is_idle());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn pages_that_take_as_long_as_the_window_give_throughput_and_no_requests() {
    let lab = Lab::switched(1500);
    lab.sh("controller", "tc qdisc add dev port-generator root tbf rate 100mbit burst 128kb limit 512kb");
    let options =
        "--set workload=nginx --set flows=4 --set duration=2s --set file_bytes=65536,4000000,100000000";
    lab.run(0, options).says("requests and latency are left empty");
    let trials = lab.trials();
    trials.iter().for_each(|row| assert_near(number(row, "throughput_gbps"), 0.095, 0.1));
    assert_near(number(&trials[0], "requests_per_s"), 0.095e9 / 8.0 / 65_536.0, 0.1);
    for row in &trials[1..] {
        assert_eq!([&row["requests_per_s"], &row["latency_mean_us"]], ["", ""]);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn connections_that_the_warm_up_leaves_on_a_full_link_do_not_count() {
    let lab = Lab::switched(1500);
    for port in ["port-dut", "port-generator"] {
        lab.sh(
            "controller",
            &format!("tc qdisc add dev {port} root tbf rate 200mbit burst 64kb limit 256kb"),
        );
    }
    let options = "--set workload=redis --set flows=384 --set value_bytes=32768 --set set_pct=0,100";
    lab.run(0, &format!("{options} --set congestion=reno --set warmup=1s --set duration=2s"));
    lab.trials().iter().for_each(|row| assert_near(number(row, "throughput_gbps"), 0.19, 0.15));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_kernel_paces_by_default_and_a_sender_that_spins_is_no_limit() {
    let lab = Lab::switched(1500);
    // A flow's first segments are not paced, and must leave before the window opens.
    let options =
        "--fresh --set direction=tx --set flows=128 --set rate_gbps=0.2 --set warmup=1s --set duration=2s";
    lab.run(0, options);
    let row = &lab.trials()[0];
    assert_near(number(row, "throughput_gbps"), 0.2, 0.05);
    assert!(row["pacing"] == "kernel" && number(row, "tool_thread_pct") < 10.0, "{row:?}");
    assert!(number(row, "cpu_pct") < 50.0 || row["foreign_load"] == "true", "{row:?}");

    lab.sh("controller", "tc qdisc add dev port-generator root tbf rate 190mbit burst 128kb limit 512kb");
    lab.run(0, &format!("{options} --set pacing=tool")).says("iperf2 spins to pace itself");
    let row = &lab.trials()[0];
    assert_eq!([&row["cpu_pct"], &row["cpu_max_core_pct"], &row["tool_limited"]], ["", "", "false"]);
    lab.run(1, "--fresh --set pacing=kernel --set protocol=udp --set rate_gbps=0.1").says("paces only TCP");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn flows_of_a_megabit_and_less_get_their_rate_whoever_paces_them() {
    let lab = Lab::new();
    lab.run(0, "--set flows=16 --set rate_gbps=0.001,0.016 --set warmup=500ms --set duration=3s");
    assert_eq!(lab.cells("pacing"), ["tool", "kernel"]);
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), number(&row, "rate_gbps"), 0.03);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn redis_asks_others_for_a_password_that_is_new_in_each_trial() {
    let lab = Lab::new();
    let mut run = lab.spawn("--set workload=redis --set flows=1 --set runs=2");
    let listening = || lab.sh("dut", "ss -Htln src 10.201.0.1 | grep -o '10.201.0.1:[0-9]*' || true");
    let mut answer = String::new();
    wait_until(|| {
        if let Some((_, port)) = listening().trim().split_once(':') {
            answer = lab
                .sh("generator", &format!("redis-cli -h 10.201.0.1 -p {port} set a b 2>/dev/null || true"));
        }
        !answer.is_empty()
    });
    assert!(answer.starts_with("NOAUTH"), "{answer}");
    assert!(run.wait().unwrap().success());
    let passwords = "cat out/trials/*/commands.txt | grep -oE 'requirepass [0-9a-f]{32}' | sort -u | wc -l";
    assert_eq!(lab.sh("controller", passwords).trim(), "2");
}
