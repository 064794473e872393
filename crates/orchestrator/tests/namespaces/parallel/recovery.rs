//! Runs that are interrupted, killed or cut off.

use std::process::Stdio;
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::common::{BINARY, expect};
use crate::lab::{Lab, end, signal, wait_until, wait_up_to};

const SWEEP: &str = "--set mtu=2000,3000,4000 --set gro=on --set rate_gbps=0.1 --set duration=2s";

fn await_traffic_after(lab: &Lab, finished: usize) {
    // At the sweep's rate, the window is open while the flow goes from 5 to 20 MB.
    let is_measuring = |bytes| (5_000_000..20_000_000).contains(&bytes);
    wait_until(|| {
        lab.path("out/run.json").exists()
            && lab.finished_trials() >= finished
            && lab.received().is_some_and(is_measuring)
    });
}

fn assert_each_trial_once(lab: &Lab) {
    assert_eq!(
        lab.trials().iter().map(|row| format!("{} {}", row["mtu"], row["status"])).collect_vec(),
        ["2000 ok", "3000 ok", "4000 ok"]
    );
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_interrupt_restores_the_hosts_and_the_same_command_resumes() {
    let lab = Lab::new();
    let before = lab.state();
    let mut run = lab.spawn(SWEEP);
    await_traffic_after(&lab, 1);
    signal(run.id(), Signal::SIGINT);
    assert_eq!(run.wait().unwrap().code(), Some(130));
    assert_eq!(lab.state(), before);
    let [first] = &lab.trials()[..] else { panic!("{:?}", lab.trials()) };

    expect(0, &mut lab.command("report out")).says("out is unfinished");
    assert!(lab.read("out/report.html").contains("it has 1 of 3 trials"));
    expect(1, &mut lab.command("fit-model out")).says("emulated");

    lab.sh("dut", "ethtool -K data tso off");
    lab.run(2, SWEEP).says("the testbed has changed").says("tso=false");
    lab.sh("dut", "ethtool -K data tso on");
    lab.run(0, SWEEP).says("resuming");
    assert_each_trial_once(&lab);
    // The `run.*` columns describe the whole run, which has finished meanwhile.
    let own_cells = first.iter().filter(|(column, _)| !column.starts_with("run.")).collect_vec();
    assert!(lab.trials().iter().any(|row| own_cells.iter().all(|(column, cell)| row[*column] == **cell)));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_run_holds_its_hosts_and_after_a_kill_they_are_restored_from_the_journal() {
    let lab = Lab::new();
    let before = lab.state();
    for (finished, next) in [(0, "restore".to_owned()), (1, format!("run test.toml --out out {SWEEP}"))] {
        let mut run = lab.spawn(SWEEP);
        await_traffic_after(&lab, finished);
        signal(run.id(), Signal::SIGSTOP);
        expect(1, &mut lab.command("restore")).says(&format!("(process {})", run.id()));
        run.kill().and_then(|()| run.wait()).unwrap();
        assert_ne!(lab.state(), before);
        expect(0, &mut lab.command(&next)).says("an earlier run left the dut changed");
        assert_eq!(lab.state(), before);
    }
    assert_each_trial_once(&lab);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_trial_whose_connection_is_cut_is_run_again() {
    let lab = Lab::new();
    let before = lab.state();
    let mut run = lab.spawn(SWEEP);
    await_traffic_after(&lab, 1);
    assert!(lab.cut("dut"));
    assert!(run.wait().unwrap().success());
    assert_each_trial_once(&lab);
    assert_eq!(lab.trials().iter().filter(|row| row["attempts"] == "2").count(), 1);
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_that_dies_fails_its_trial_and_a_setting_that_moves_has_it_repeated() {
    let lab = Lab::new();
    let mut run = lab.spawn(SWEEP);
    await_traffic_after(&lab, 0);
    lab.processes("dut", "iperf").into_iter().for_each(|pid| signal(pid, Signal::SIGKILL));
    await_traffic_after(&lab, 1);
    lab.sh("dut", "ethtool -K data gro off");
    assert_eq!(run.wait().unwrap().code(), Some(1));

    let trials = lab.trials().into_iter().sorted_by_key(|row| row["started_at"].clone()).collect_vec();
    assert_eq!(
        trials.iter().map(|row| (row["status"].as_str(), row["throughput_gbps"].is_empty())).collect_vec(),
        [("failed", true), ("ok", false), ("ok", false)]
    );
    assert!(
        trials[0]["reason"].contains("SIGKILL")
            && trials[1]["retried_after"].contains("changed during the trial"),
        "{trials:?}"
    );

    lab.run(1, SWEEP).says("is finished");
    lab.run(0, &format!("{SWEEP} --retry-failed"));
    assert_each_trial_once(&lab);
    assert_eq!(lab.path("out/trials").read_dir().unwrap().count(), 4);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_tools_end_by_themselves_when_the_controller_is_killed() {
    let lab = Lab::new();
    let run = lab.spawn("--set rate_gbps=0.1 --set duration=10m");
    await_traffic_after(&lab, 0);
    expect(1, &mut lab.command("doctor")).says("in use by").says(&format!("(process {})", run.id()));
    end(run);
    wait_until(|| lab.is_idle());
    expect(0, &mut lab.command("doctor")).says("may have left the host changed");
    expect(0, &mut lab.command("restore")).says("stale lock").says("the hosts are restored");
    expect(0, &mut lab.command("restore")).says("nothing to restore");
}

#[test]
#[ignore = "needs root, for network namespaces, and takes long"]
fn slow_the_tools_end_when_another_machine_falls_silent_and_its_lock_is_then_stale() {
    let lab = Lab::new();
    let before = lab.state();
    // Of a process in another PID namespace we know as little as of one on another machine.
    let mut elsewhere = lab.within("controller", "unshare");
    elsewhere.args(["--pid", "--kill-child", "--mount-proc", BINARY]);
    elsewhere
        .args("run test.toml --out out --set mtu=2000 --set rate_gbps=0.1 --set duration=10m".split(' '));
    let run = elsewhere.stdin(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    await_traffic_after(&lab, 0);
    lab.processes("controller", "iommu-lab").into_iter().for_each(|pid| signal(pid, Signal::SIGSTOP));
    expect(1, &mut lab.command("restore")).says("is in use by");
    wait_up_to(Duration::from_secs(180), || {
        ["dut", "generator"].iter().all(|host| lab.processes(host, "iperf").is_empty())
    });
    expect(0, &mut lab.command("restore")).says("who is not connected").says("stale lock");
    assert_eq!(lab.state(), before);
    end(run);
}

#[test]
#[ignore = "needs root, for network namespaces, and takes long"]
fn slow_a_connection_that_falls_silent_without_a_reset_is_given_up_and_made_anew() {
    let lab = Lab::new();
    let before = lab.state();
    let mut run = lab.spawn(SWEEP);
    await_traffic_after(&lab, 1);
    lab.sessions("dut").into_iter().for_each(|pid| signal(pid, Signal::SIGSTOP));
    assert!(run.wait().unwrap().success());
    assert_each_trial_once(&lab);
    assert!(lab.cells("retried_after").concat().contains("no answer in"));
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_full_disk_ends_the_run_with_the_hosts_restored_and_no_trial_lost() {
    let lab = Lab::new();
    let before = lab.state();
    // The mount lasts as long as this script.
    let run = format!("'{BINARY}' run test.toml --out disk/out {SWEEP}");
    let ran = expect(
        0,
        lab.within("controller", "sh").args([
            "-ec",
            &format!(
                "
        mkdir disk; mount -t tmpfs -o size=8m tmpfs disk
        {run} & while kill -0 $! && ! ls disk/out/trials 2>/dev/null | grep -qv part; do sleep 0.05; done
        cat /dev/zero >disk/filler 2>/dev/null || true
        wait $! || echo status $?
        cp -r disk/out/trials first; test ! -e dut-state; rm disk/filler
        {run}
        mv disk/out out; diff -r first/* out/trials/$(ls first)"
            ),
        ]),
    );
    ran.says("status 1").says("No space left on device").says("the same command resumes").says("resuming");
    assert_each_trial_once(&lab);
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_host_that_cannot_write_its_journal_is_not_changed() {
    let mut lab = Lab::new();
    lab.write("disk/mount-point", "");
    lab.serve("", "", "mount -t tmpfs -o size=4k tmpfs disk");
    lab.write("testbed.toml", &lab.read("testbed.toml").replace("dut-state", "disk/state"));
    let before = lab.state();
    lab.run(1, SWEEP).says("cannot write the journal on the dut");
    assert_eq!(lab.state(), before);
    expect(1, &mut lab.command("doctor")).says("is full");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_hosts_are_restored_before_the_time_that_until_names_and_the_run_resumes_later() {
    let lab = Lab::new();
    let before = lab.state();
    let sweep = "--set mtu=2000 --set rate_gbps=0.1 --set runs=12";
    lab.run(2, &format!("{sweep} --until 5s")).says("too soon");
    let began = Instant::now();
    lab.run(0, &format!("{sweep} --until 23s")).says("stopped unfinished");
    assert!(began.elapsed() < Duration::from_secs(23) && (1..12).contains(&lab.finished_trials()));
    assert_eq!(lab.state(), before);
    lab.run(0, &format!("{sweep} --until 1h")).says("resuming");
    assert_eq!(lab.cells("status"), ["ok"; 12]);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_unsupported_point_joins_its_run_once_the_cause_is_mended() {
    let lab = Lab::switched(4000);
    let sweep = "--set mtu=3000,9000 --set rate_gbps=0.1";
    lab.run(0, sweep);
    assert_eq!(lab.cells("status"), ["ok", "unsupported"]);
    let first = lab.trials().remove(0);
    lab.sh("controller", "for port in port-dut port-generator; do ip link set $port mtu 9000; done");
    lab.run(0, &format!("{sweep} --retry-failed"));
    assert_eq!(lab.cells("status"), ["ok", "ok"]);
    assert_eq!(lab.trials()[0]["started_at"], first["started_at"]);
}
