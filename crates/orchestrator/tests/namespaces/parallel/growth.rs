//! `--extend`, `--wait` and `--json` on hosts.

use serde_json::Value;

use crate::common::{Ran, expect};
use crate::lab::{Lab, wait_until};

fn last_event(ran: &Ran) -> Value {
    serde_json::from_str(ran.stdout.lines().last().unwrap()).unwrap()
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_extension_measures_a_baseline_again_beside_its_new_point() {
    let lab = Lab::new();
    lab.run(0, "--set mtu=1500,3000 --set baseline=mtu=1500");
    let larger = "--set mtu=1500,3000,9000 --set baseline=mtu=1500 --extend";
    lab.run(0, larger).says("1 of the new ones measure a kept point again");
    assert_eq!(lab.cells("mtu"), ["1500", "1500", "3000", "9000"]);
    assert_eq!(lab.cells("batch_number"), ["1", "2", "1", "2"]);
    lab.run(0, larger).says("is finished");

    let manifest = lab.read("out/run.json");
    lab.sh("dut", "ip link set data mtu 2000");
    lab.run(2, &format!("{larger} --set runs=2")).says("nic_settings was");
    assert_eq!(lab.read("out/run.json"), manifest);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_run_waits_for_busy_hosts_and_leaves_their_holder_alone() {
    let lab = Lab::new();
    let before = lab.state();
    let mut holder = lab.spawn("--set duration=6 --set mtu=9000");
    wait_until(|| lab.path("out/run.json").exists());
    let second = |status, options: &str| {
        expect(status, &mut lab.command(&format!("run test.toml --out second --json {options}")))
    };
    assert_eq!(last_event(&second(1, ""))["kind"], "busy");
    assert_eq!(last_event(&second(1, "--wait 0.5s"))["kind"], "busy");
    assert_eq!(last_event(second(0, "--wait 2m").says("\"event\":\"waiting\""))["folder"], "second");
    assert!(holder.wait().unwrap().success());
    // The hosts' facts are those of after the other run, and not of its trial.
    assert!(lab.read("second/run.json").contains("mtu=1500"));
    assert_eq!(lab.state(), before);

    lab.wrap("iperf", "case $* in *-c*) exit 1 ;; esac; exec /usr/bin/iperf \"$@\"");
    assert_eq!(last_event(&second(1, "--fresh"))["restored"], true);
}
