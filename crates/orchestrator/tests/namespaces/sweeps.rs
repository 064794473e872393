//! Factors and workloads.

use std::process::Stdio;

use itertools::Itertools;

use crate::common::{assert_near, expect, number, rows};
use crate::lab::{Lab, TCP_TUNING, end, wait_until};

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_sweep_of_mtu_and_tso_is_measured_recorded_and_undone() {
    let lab = Lab::new();
    let before = lab.state();
    let options =
        "--set mtu=1500,9000 --set tso=off,on --set runs=2 --set flows=2 --set pause=false --set lro=false";
    lab.run(0, options).says("[8/8]").says("left)");
    assert_eq!(lab.state(), before);

    let trials = lab.trials();
    let labels = trials
        .iter()
        .map(|row| format!("{} {} {} {}", row["mtu"], row["tso"], row["source"], row["status"]))
        .dedup_with_count();
    let expected = ["1500 false", "1500 true", "9000 false", "9000 true"]
        .map(|point| (2, format!("{point} emulated ok")));
    assert_eq!(labels.collect_vec(), expected);
    for row in &trials {
        assert!(
            number(row, "throughput_gbps") > 0.1 && (1.0..=100.0).contains(&number(row, "cpu_pct")),
            "{row:?}"
        );
        assert_eq!(
            [&row["gro"], &row["reset"], &row["workload"], &row["drop_pct"]],
            ["false", "none", "iperf2", "0"]
        );
    }
    let summary = rows(lab.path("out/summary.csv"));
    let runs = [0, 1].map(|run| number(&trials[run], "throughput_gbps"));
    assert_near(number(&summary[0], "throughput_gbps"), (runs[0] + runs[1]) / 2.0, 1e-9);
    assert_eq!(number(&summary[0], "throughput_gbps_min"), runs[0].min(runs[1]));

    // The kernel's own segment size shows that each trial's MTU was in force on its connections.
    for folder in lab.path("out/trials").read_dir().unwrap().map(|trial| trial.unwrap().path()) {
        let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
        let record: serde_json::Value = serde_json::from_str(&read("trial.json")).unwrap();
        assert!(
            read("dut.window-close.txt")
                .contains(&format!("advmss:{}", record["requested"]["mtu"].as_u64().unwrap() - 52))
        );
    }

    expect(1, &mut lab.command("fit-model out")).says("emulated");
    expect(0, &mut lab.command("report out"));
    assert!(lab.read("out/report.html").contains("Emulated."));
    lab.write("known_hosts", "");
    lab.run(0, options).says("is finished");
    lab.run(2, "--set mtu=1500").says("mtu was 1500,9000, is 1500").says("--fresh");
    assert_eq!(lab.trials(), trials);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_rate_is_the_total_over_all_flows_in_every_direction_with_both_tools() {
    let lab = Lab::new();
    lab.run(0, "--set workload=iperf2,iperf3 --set direction=rx,tx,both --set flows=3 --set rate_gbps=0.3 --set duration=2s");
    assert_eq!(lab.trials().len(), 6);
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), 0.3, 0.05);
        if row["direction"] == "both" {
            assert_near(number(&row, "tx_gbps"), 0.15, 0.05);
        }
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn more_flows_than_one_iperf3_takes_run_on_the_cores_given() {
    let lab = Lab::new();
    lab.run(0, "--set workload=iperf2,iperf3 --set flows=384 --set cores=1 --set queues=2 --set rate_gbps=0.5 --set warmup=1s --set duration=2s");
    for row in lab.trials() {
        assert_near(number(&row, "throughput_gbps"), 0.5, 0.1);
        assert_eq!((&row["cpu_pct"], row["queues"].as_str()), (&row["cpu_max_core_pct"], "2"));
    }
    let servers = lab.sh(
        "controller",
        "cat out/trials/*/commands.txt | grep -c '^dut.traffic-server.*: taskset -c [0-9]* iperf'",
    );
    assert_eq!(servers.trim(), "4");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_search_finds_the_rate_of_a_shaped_link() {
    let lab = Lab::switched(1500);
    // 470 Mbit/s of frames carry 450 of payload, which is between two of the rates.
    lab.sh("controller", "tc qdisc add dev port-dut root tbf rate 470mbit burst 256kb limit 512kb");
    let search = "[search]\nrate_gbps = { from = 0.1, to = 1.5, step = 0.1 }\ndelivered = '95%'";
    lab.write("test.toml", &format!("name = 'test'\nruns = 1\nwarmup = '500ms'\nduration = '1s'\n{search}"));
    let before = lab.state();
    lab.run(0, "").says("wall_gbps");
    assert_eq!(lab.state(), before);
    let summary = rows(lab.path("out/summary.csv"));
    assert_eq!([&summary[0]["wall_gbps"], &summary[0]["wall_upper_gbps"]], ["0.4", "0.5"]);
    assert!(summary.len() <= 7 && summary.iter().all(|row| row["source"] == "emulated"));
    lab.run(0, "").says("is finished");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_later_trial_avoids_a_port_that_was_taken_meanwhile_and_each_client_reports() {
    let lab = Lab::new();
    let mut run = lab.spawn("--set runs=3 --set rate_gbps=0.1");
    wait_until(|| lab.path("out/run.json").exists() && !lab.processes("dut", "iperf").is_empty());
    let other = lab.within("dut", "iperf3").args(["-s", "-p", "5202"]).stdout(Stdio::null()).spawn().unwrap();
    assert!(run.wait().unwrap().success());
    end(other);
    assert_eq!(lab.cells("status"), ["ok"; 3]);
    for folder in lab.path("out/trials").read_dir().unwrap().map(|trial| trial.unwrap().path()) {
        let read = |name: &str| std::fs::read_to_string(folder.join(name)).unwrap();
        let commands = read("commands.txt");
        let port = &commands.split_once(" -p ").unwrap().1[..4];
        assert_ne!(port, "5202");
        assert!(read(&format!("generator.traffic-client-{port}.out")).contains(port));
        assert!(!read("trial.json").contains("attempts"));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_banner_and_a_german_locale_change_no_figure() {
    let mut lab = Lab::new();
    lab.write("banner", "Zutritt nur für Befugte\n@@ kernel\n");
    lab.write(".bashrc", "locale decimal_point >~/seen\n");
    lab.sh("controller", "localedef -i de_DE -f UTF-8 ./de_DE.UTF-8");
    let variables = format!("LOCPATH={} LC_ALL=de_DE.UTF-8 LANGUAGE=de", lab.path("").display());
    lab.serve(&format!("Banner {}", lab.path("banner").display()), &variables, "");
    lab.wrap("iperf", "locale decimal_point >~/used; exec /usr/bin/iperf \"$@\"");
    lab.run(0, "--set rate_gbps=0.25 --set duration=2s");
    assert_eq!([lab.read("seen"), lab.read("used")], [",\n", ".\n"]);
    assert_near(number(&lab.trials()[0], "throughput_gbps"), 0.25, 0.05);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn tcp_settings_and_drops_are_in_force_during_their_trial_and_gone_after_it() {
    let lab = Lab::new();
    lab.sh("dut", "ethtool -K data gro off");
    let network = || lab.sh("dut", TCP_TUNING) + &lab.sh("generator", TCP_TUNING);
    let before = network();
    lab.experiment("[set]\nsysctl.net.ipv4.tcp_rmem = '4096   65536 3000000'\ngenerator.tso = false\ngenerator.feature.gso = false");
    lab.run(0, "--set congestion=reno --set ecn=on --set induced_drop_pct=0,2 --set rate_gbps=0.2 --set flows=8 --set block_bytes=4096 --set duration=2s");
    assert_eq!(network(), before);

    let [clean, lossy] = &lab.trials()[..] else { panic!() };
    assert_near(number(lossy, "induced_loss_pct"), 2.0, 0.3);
    assert!(
        number(lossy, "retransmits_per_s") > 10.0 + 5.0 * number(clean, "retransmits_per_s"),
        "{clean:?}\n{lossy:?}"
    );
    assert_eq!([&clean["congestion"], &clean["sysctl.net.ipv4.tcp_rmem"]], ["reno", "4096 65536 3000000"]);
    let read = |name| std::fs::read_to_string(lab.raw(name)).unwrap();
    assert!(read("dut.window-close.txt").contains(" reno ") && read("commands.txt").contains("-l 4096"));
    assert!(read("generator.tuning.txt").contains("tcp_ecn: 1"));
}
