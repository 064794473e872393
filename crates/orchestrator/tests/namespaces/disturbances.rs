//! Trials that something else disturbs: the link, an address, the MTU, the firewall, other traffic.

use std::time::Duration;
use std::{env, thread};

use fastrand::Rng;

use crate::common::{Row, assert_near, number};
use crate::lab::{Lab, wait_until};

/// The payload in 100 Mbit/s of full frames.
const SHAPED_GBPS: f64 = 0.1 * 1448.0 / 1514.0;
/// Reno keeps the link's queue full, so that a busy test machine does not show in the rate.
const TRIAL: &str =
    "--fresh --set flows=4 --set congestion=reno --set warmup=700ms --set duration=3s --set start_timeout=5";
const TRIAL_LENGTH: Duration = Duration::from_millis(3700);

#[derive(Debug, Clone, Copy)]
enum Disturbance {
    Link,
    Address,
    Mtu,
    Firewall,
}

impl Disturbance {
    /// The commands that begin it and end it on a host.
    fn commands(self, host: &str) -> [String; 2] {
        let address = if host == "dut" { "10.201.0.1/24" } else { "10.201.0.2/24" };
        match self {
            Self::Link => ["down", "up"].map(|state| format!("ip link set data {state}")),
            Self::Address => ["del", "replace"].map(|verb| format!("ip address {verb} {address} dev data")),
            Self::Mtu => [600, 1500].map(|mtu| format!("ip link set data mtu {mtu}")),
            Self::Firewall => [
                "nft 'table inet other { chain input { type filter hook input priority 0; iifname data drop; }; }'",
                "nft delete table inet other",
            ]
            .map(String::from),
        }
    }

    fn apply(self, lab: &Lab, host: &str, length: Duration) {
        let [begin, end] = self.commands(host);
        lab.sh(host, &format!("{begin}; sleep {}; {end}", length.as_secs_f64()));
    }
}

/// The NICs are up and have their addresses, so that a disturbance cannot meet the run's own changes.
fn shaped_lab() -> Lab {
    let lab = Lab::switched(1500);
    lab.sh("controller", "tc qdisc add dev port-dut root tbf rate 100mbit burst 128kb limit 512kb");
    for (host, number) in [("dut", 1), ("generator", 2)] {
        lab.sh(host, &format!("ip address add 10.201.0.{number}/24 dev data; ip link set data up"));
    }
    lab
}

/// Runs one trial, and calls `disturb` once its flows run. Returns its row.
fn trial_with(lab: &Lab, options: &str, disturb: impl FnOnce()) -> Row {
    let mut run = lab.spawn(&format!("{TRIAL} {options}"));
    // Only the flow that a run tries beforehand comes alone.
    wait_until(|| lab.sh("dut", "ss -Htn state established src 10.201.0.1").lines().count() >= 4);
    disturb();
    run.wait().unwrap();
    lab.trials().remove(0)
}

fn cell<'a>(row: &'a Row, column: &str) -> &'a str {
    row.get(column).map_or("", String::as_str)
}

fn no_disturbance_gives_a_wrong_rate(rounds: usize) {
    let seed = env::var("IOMMU_LAB_FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (lab, mut random) = (shaped_lab(), Rng::with_seed(seed));
    let undisturbed = |_| {
        let row = trial_with(&lab, "", || ());
        assert_eq!([cell(&row, "status"), cell(&row, "attempts")], ["ok", ""], "{row:?}");
        assert_near(number(&row, "throughput_gbps"), SHAPED_GBPS, 0.03);
        number(&row, "throughput_gbps")
    };
    let rates: Vec<f64> = (0..rounds.div_ceil(3)).map(undisturbed).collect();
    let usual = rates.iter().sum::<f64>() / rates.len() as f64;
    println!("undisturbed: {rates:?}");

    let kinds = [Disturbance::Link, Disturbance::Address, Disturbance::Mtu, Disturbance::Firewall];
    for kind in kinds.into_iter().cycle().take(rounds) {
        let host = if random.bool() { "dut" } else { "generator" };
        let (moment, length) =
            (TRIAL_LENGTH.mul_f64(random.f64()), Duration::from_millis(random.u64(20..1500)));
        let row = trial_with(&lab, "", || {
            thread::sleep(moment);
            kind.apply(&lab, host, length);
        });
        let outcome = ["status", "throughput_gbps", "attempts", "reason"].map(|column| cell(&row, column));
        println!("seed {seed}: {kind:?} on the {host} at {moment:.2?} for {length:?}: {outcome:?}");
        match kind {
            Disturbance::Firewall if row["status"] == "failed" => assert_eq!(row["throughput_gbps"], ""),
            _ => assert_near(number(&row, "throughput_gbps"), usual, 0.03),
        }
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn five_random_disturbances_give_no_wrong_rate() {
    no_disturbance_gives_a_wrong_rate(5);
}

#[test]
#[ignore = "needs root, for network namespaces, and takes long"]
fn slow_thirty_random_disturbances_give_no_wrong_rate() {
    no_disturbance_gives_a_wrong_rate(30);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_address_that_is_taken_away_for_good_is_set_again_for_another_attempt() {
    let lab = shaped_lab();
    let row = trial_with(&lab, "", || {
        thread::sleep(Duration::from_secs(2));
        lab.sh("dut", "ip address flush dev data");
    });
    assert_eq!([cell(&row, "status"), cell(&row, "attempts")], ["ok", "2"], "{row:?}");
    assert!(row["retried_after"].contains("lost its address"), "{row:?}");
    assert_near(number(&row, "throughput_gbps"), SHAPED_GBPS, 0.03);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_stall_that_nothing_on_the_hosts_explains_fails_the_trial_without_another_attempt() {
    let lab = shaped_lab();
    let row = trial_with(&lab, "--set duration=6s --set collect=none", || {
        thread::sleep(Duration::from_millis(1500));
        // The switch stops forwarding, and both links stay up.
        lab.sh("controller", "ip link set port-dut nomaster; sleep 2.5; ip link set port-dut master switch");
    });
    assert_eq!(
        ["status", "attempts", "throughput_gbps"].map(|column| cell(&row, column)),
        ["failed", "", ""]
    );
    assert!(row["reason"].starts_with("no flow moved for"), "{row:?}");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn other_udp_on_a_host_is_no_goodput_and_other_traffic_on_the_nic_gives_no_result() {
    let lab = shaped_lab();
    let send = |host: &str, to: &str, options: &str| {
        lab.sh(host, &format!("iperf -c {to} -p 7000 {options} -t 100 >/dev/null 2>&1 &"));
    };
    lab.sh("dut", "iperf -s -u -p 7000 >/dev/null 2>&1 & iperf -s -p 7000 >/dev/null 2>&1 & sleep 0.2");
    send("dut", "127.0.0.1", "-u -b 20m");
    let udp = "--fresh --set protocol=udp --set rate_gbps=0.03";
    lab.run(0, &format!("{udp} --set direction=rx,tx --set duration=2s"));
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), 0.03, 0.03);
        assert_near(number(&row, "offered_gbps"), 0.03, 0.03);
    }

    send("generator", "10.201.0.1", "-u -b 20m");
    lab.run(1, udp).says("UDP that is not ours crossed the NIC");
    lab.run(1, "--fresh --set rate_gbps=0.005").says("of the bytes on the DUT's NIC (rx) were not ours");
}
