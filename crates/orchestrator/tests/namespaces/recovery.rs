//! Runs that are interrupted, killed or cut off.

use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::common::expect;
use crate::lab::{Lab, signal, wait_until};

const SWEEP: &str = "--set mtu=2000,3000,4000 --set gro=on --set rate_gbps=0.1 --set duration=2s";

fn await_traffic_after(lab: &Lab, finished: usize) {
    // At the sweep's rate, the window is open while the flow goes from 5 to 20 MB.
    let is_measuring = "ss -Htni state established 'sport = :5201' | grep -cE 'bytes_received:([5-9][0-9]{6}|1[0-9]{7})' || true";
    wait_until(|| {
        lab.path("out").exists()
            && lab.finished_trials() >= finished
            && lab.sh("dut", is_measuring).trim() == "1"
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

    lab.sh("dut", "ethtool -K data tso off");
    lab.run(2, SWEEP).says("the testbed has changed").says("tso=false");
    lab.sh("dut", "ethtool -K data tso on");
    lab.run(0, SWEEP).says("resuming");
    assert_each_trial_once(&lab);
    assert!(lab.trials().contains(first));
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
    let listener = lab.processes("dut", "sshd");
    let mut run = lab.spawn(SWEEP);
    await_traffic_after(&lab, 1);
    let sessions = [lab.processes("dut", "sshd"), lab.processes("dut", "sshd-session")].concat();
    sessions.into_iter().filter(|pid| !listener.contains(pid)).for_each(|pid| signal(pid, Signal::SIGKILL));
    assert!(run.wait().unwrap().success());
    assert_each_trial_once(&lab);
    assert_eq!(lab.trials().iter().filter(|row| row["attempts"] == "2").count(), 1);
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_that_dies_or_a_setting_that_moves_fails_its_trial_and_no_other() {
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
        [("failed", true), ("failed", true), ("ok", false)]
    );
    assert!(
        trials[0]["reason"].contains("SIGKILL") && trials[1]["reason"].contains("changed during the trial"),
        "{trials:?}"
    );

    lab.run(1, SWEEP).says("is finished");
    lab.run(0, &format!("{SWEEP} --retry-failed"));
    assert_each_trial_once(&lab);
    assert_eq!(lab.path("out/trials").read_dir().unwrap().count(), 5);
}
