//! What hosts cannot do or must not do, and what a run then says.

use itertools::Itertools;

use crate::lab::Lab;

#[test]
#[ignore = "needs root, for network namespaces"]
fn what_the_nic_or_the_path_cannot_do_is_unsupported_and_the_run_goes_on() {
    let lab = Lab::switched(4000);
    let before = lab.state();
    lab.run(0, "--set lro=false,true --set mtu=3000,9000 --set rate_gbps=0.1");
    let trials = lab.trials();
    assert_eq!(
        trials.iter().map(|row| &row["status"]).collect_vec(),
        ["ok", "unsupported", "unsupported", "unsupported"]
    );
    assert!(
        trials[1]["reason"].contains("drops packets of that size")
            && trials[2]["reason"].contains("fixed off"),
        "{trials:?}"
    );
    assert_eq!(trials[1]["throughput_gbps"], "");

    lab.run(1, "--fresh --set rx_ring=256").says("supports no point");
    lab.sh("controller", "test -f out.*/run.json");
    for (setting, reason) in [
        ("pool_hugepages=1", "only the simulator has it"),
        ("workload=testpmd --set duration=3s", "DPDK needs a PCI device"),
        ("value_bytes=64", "iperf2 does not take it; add --unset value_bytes"),
        ("workload=redis --set rate_gbps=1", "redis does not take it"),
        ("workload=redis --set direction=tx", "redis's payload goes rx"),
    ] {
        lab.run(1, &format!("--fresh --set {setting}")).says(reason);
    }
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn an_offload_that_another_holds_off_is_not_recorded_as_on() {
    let lab = Lab::new();
    lab.sh("dut", "ethtool -K data sg off");
    let before = lab.state();
    lab.run(0, "--set tso=off,on --set rate_gbps=0.1");
    assert_eq!(lab.trials().iter().map(|row| &row["status"]).collect_vec(), ["ok", "unsupported"]);
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn any_feature_is_a_factor_and_those_that_it_moves_are_named_and_put_back() {
    let lab = Lab::new();
    lab.sh("dut", "ethtool -K data sg off");
    let before = lab.state();
    let ran =
        lab.run(0, "--set feature.sg=off,on --set generator.feature.rx-checksumming=off --set rate_gbps=0.1");
    ran.says("changed along with those that were set").says("tx-tcp-segmentation");
    assert_eq!([lab.cells("feature.sg"), lab.cells("tso")], [["false", "true"]; 2]);
    assert_eq!(lab.cells("generator.feature.rx-checksumming"), ["false"; 2]);
    assert_eq!(lab.state(), before);

    lab.run(0, "--fresh --set feature.ntuple=off,on --set rate_gbps=0.1");
    assert_eq!(lab.cells("status"), ["ok", "unsupported"]);
    assert!(lab.cells("reason")[1].contains("ntuple-filters is fixed off"));
    lab.run(1, "--fresh --set feature.rx-checksuming=off").says("did you mean `rx-checksumming`?");
    lab.run(2, "--fresh --set rx-checksumming=off").says("feature.rx-checksumming");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn unsafe_and_impossible_runs_are_refused_with_nothing_changed() {
    let lab = Lab::new();
    let before = lab.state();
    lab.run(1, "--set iommu=off,strict").says("never reboots");
    let testbed = lab.read("testbed.toml");
    for (old, new, cause) in [
        ("'data'", "'management'", "carries the SSH connection"),
        ("'data'", "'dta'", "one of lo, management, data"),
        ("address =", "# address =", "no IPv4 address"),
        ("dut-state", "generator-state", "its own `state_dir`"),
    ] {
        lab.write("testbed.toml", &testbed.replacen(old, new, 1));
        lab.run(1, "--set mtu=1400").says(cause);
    }
    assert_eq!(lab.state(), before);
    assert!(!lab.path("out").exists());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_firewall_that_lets_only_pings_through_ends_the_run_before_its_first_trial() {
    let lab = Lab::new();
    // TCP by its number, since a bare Debian has no /etc/protocols.
    lab.sh("generator", "ip rule add ipproto 6 dport 5201-5712 prohibit");
    let before = lab.state();
    lab.run(1, "--set mtu=1500,9000").says("no flow runs between the two NICs");
    assert_eq!((lab.state(), lab.finished_trials()), (before, 0));
}
