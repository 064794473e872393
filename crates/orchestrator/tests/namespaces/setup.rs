//! `init`, `doctor` and `provision`.

use itertools::Itertools;

use crate::common::expect;
use crate::lab::Lab;

/// The findings of one level, each as its host and check.
fn findings(lab: &Lab, status: i32, options: &str, level: &str) -> Vec<String> {
    let report = expect(status, &mut lab.command(&format!("doctor --json {options}"))).json();
    assert_eq!(report["ok"], status == 0);
    let findings = report["findings"].as_array().unwrap();
    assert!(
        findings.iter().all(|finding| finding["fix"].is_string() == (finding["level"] != "ok")),
        "{report}"
    );
    let name =
        |finding: &serde_json::Value| ["host", "check"].map(|key| finding[key].as_str().unwrap()).join(" ");
    findings.iter().filter(|finding| finding["level"] == level).map(name).collect()
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn two_bare_hosts_lead_through_init_provision_and_doctor_to_a_report() {
    let lab = Lab::new();
    lab.write(".ssh/config", "IdentityFile ~/key\nUserKnownHostsFile known_hosts\nPort 2222\n");
    let (before, init) = (lab.state(), "init --dut 10.201.1.2 --generator 10.201.2.2");
    expect(2, &mut lab.command(init)).says("never replaced");
    lab.sh("controller", "rm testbed.toml");
    expect(0, &mut lab.command(init)).says("proposed for the dut: data").says("experiments/mtu_sweep.toml");
    // These two hosts share their files.
    let mut testbed = lab.read("testbed.toml");
    for host in ["dut", "generator"] {
        let state = lab.path(&format!("{host}-state"));
        testbed = testbed.replace(
            &format!("\n[{host}]"),
            &format!("\n[{host}]\nstate_dir = {state:?}\ncounters = 'none'"),
        );
    }
    lab.write("testbed.toml", &testbed);

    assert!(findings(&lab, 0, "", "warning").contains(&"dut link".into()));
    let plan = expect(0, &mut lab.command("provision --dry-run"));
    assert_eq!(plan.says("ip address add 10.200.0.2/24 dev data").stdout.lines().count(), 5, "{plan:?}");
    assert_eq!(lab.state(), before);

    expect(0, &mut lab.command("provision"));
    let ready = lab.state();
    expect(0, &mut lab.command("provision")).says("nothing to do");
    let sound = findings(&lab, 0, "", "ok");
    assert!(
        ["dut reach", "generator reach", "dut link", "dut tools"]
            .iter()
            .all(|check| sound.iter().contains(&check.to_string())),
        "{sound:?}"
    );
    assert_eq!(findings(&lab, 1, "experiments/mtu_sweep.toml", "error"), ["dut iommu", "dut boot"]);
    let brief = "--unset iommu,rx_ring --set mtu=1500,9000 --set flows=2 --set runs=1 --set warmup=0.2s --set duration=1s";
    expect(0, &mut lab.command(&format!("run experiments/mtu_sweep.toml {brief}")));
    expect(0, &mut lab.command("report")).says("report.html");
    assert_eq!(lab.state(), ready);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn doctor_names_nics_that_do_not_reach_each_other_and_load_that_is_not_ours() {
    let lab = Lab::switched(1500);
    lab.connect_nics();
    lab.sh("controller", "ip link set port-dut nomaster");
    lab.sh("dut", "yes >/dev/null 2>&1 &");
    let before = lab.state();
    assert_eq!(findings(&lab, 1, "", "error"), ["dut reach", "generator reach"]);
    expect(1, &mut lab.command("doctor")).says("most of all `yes`").says("ethtool -p data");
    assert_eq!(lab.state(), before);
}
