//! What a run can cost a host beyond the settings that its factors name.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::{expect, in_repository};
use crate::lab::{Lab, signal, wait_until};

const FORMATS: &str = "crates/orchestrator/tests/formats";
const BY_HAND: &str = "
    sysctl -q net.ipv6.conf.data.addr_gen_mode=1 net.ipv6.conf.data.accept_ra=0 net.ipv6.neigh.data.gc_stale_time=99
    ip link set data up
    ip address add fd00::1/64 dev data nodad metric 5
    ip address add fe80::1/64 dev data nodad
    ip route add fd01::/64 via fd00::2 src fd00::1
    ip route add fd02::/64 via fe80::2 dev data table 7
    ip route add fd03::/64 nexthop via fd00::2 nexthop via fd00::3
    ip neighbour add fd00::2 lladdr 02:00:00:00:00:02 dev data router
    ip neighbour add proxy fd00::9 dev data
    ip link add link data name above up type macvlan
    ip address add fd05::1/64 dev above nodad";
const SHOW: &str = "
    ip -o address show dev data | sort; ip -o address show dev above scope global; cat /sys/class/net/above/mtu
    ip -6 -o route show table all | grep -v 'proto kernel' | sort
    ip neighbour show dev data nud permanent; ip neighbour show proxy
    sysctl -a -r 'ipv6.*[.]data[.]' 2>/dev/null | grep -v reachable";

/// Both NICs are up and have their addresses, so that a run does not take them down in the end.
fn linked() -> Lab {
    let lab = Lab::new();
    lab.sh("generator", "ip link set data up; ip address add 10.201.0.2/24 dev data");
    lab.sh("dut", "ip address add 10.201.0.1/24 dev data");
    lab
}

fn kill_at_mtu(lab: &Lab, mtu: &str) {
    let mut run = lab.spawn(&format!("--fresh --set mtu={mtu} --set rate_gbps=0.1 --set duration=1m"));
    wait_until(|| lab.sh("dut", "cat /sys/class/net/data/mtu").trim() == mtu && lab.received().is_some());
    signal(run.id(), Signal::SIGKILL);
    run.wait().unwrap();
}

/// Leaves a stored journal on the DUT, as its run did.
fn leave_journal(lab: &Lab, fixture: &str) {
    lab.write("dut-state/journal.json", &fs::read_to_string(in_repository(FORMATS).join(fixture)).unwrap());
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn what_a_small_mtu_drops_is_back_for_the_next_point_and_after_the_run() {
    let lab = linked();
    lab.sh("dut", BY_HAND);
    let before = lab.sh("dut", SHOW);
    let ran = lab.run(0, "--set mtu=1024,1500 --set runs=2 --set rate_gbps=0.01 --set duration=500ms");
    assert_eq!(lab.sh("dut", SHOW), before);
    assert!(!ran.stderr.contains("before the run"), "{ran:?}");
    let records = lab.sh("controller", "cat out/trials/*/dut.tuning.txt");
    assert!(records.contains("conf/data/accept_ra: 0 (set again, from 1)"), "{records}");

    kill_at_mtu(&lab, "1024");
    assert_eq!(lab.sh("dut", "ip -6 address show dev data"), "");
    expect(0, &mut lab.command("restore"));
    assert_eq!(lab.sh("dut", SHOW), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn what_a_link_drops_as_it_goes_down_again_is_back_after_the_run() {
    let lab = Lab::new();
    lab.sh("dut", "ip address add fd00::1/64 dev data nodad; ip neighbour add 10.201.0.9 lladdr 02:00:00:00:00:09 dev data");
    let state = || lab.sh("dut", "ip -o address show dev data; ip neighbour show dev data nud permanent");
    let before = state();
    lab.run(0, "--set rate_gbps=0.01 --set duration=500ms");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_restore_names_what_others_changed_and_fails_on_what_will_not_go_back() {
    let lab = linked();
    lab.sh("dut", BY_HAND);
    kill_at_mtu(&lab, "1024");
    lab.sh("dut", "sysctl -q net.ipv4.tcp_sack=0; ip route add 10.209.0.0/24 dev data");
    lab.wrap(
        "ip",
        "case $* in *'route add fd02::'*) echo refused >&2; exit 2 ;; esac\nexec /usr/bin/ip \"$@\"",
    );
    expect(1, &mut lab.command("restore")).says("route fd02::/64").says("is gone (refused)");
    assert!(lab.path("dut-state/journal.json").exists());

    fs::remove_file(lab.path("bin/ip")).unwrap();
    expect(0, &mut lab.command("restore"))
        .says("tcp_sack was `1` and is `0`")
        .says("route 10.209.0.0/24 dev data scope link is new");
    assert_eq!(lab.sh("dut", "sysctl -n net.ipv4.tcp_sack; ip route show 10.209.0.0/24 | wc -l"), "0\n1\n");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_path_mtu_of_a_tiny_point_holds_neither_for_the_next_nor_after_the_run() {
    let lab = linked();
    lab.sh("dut", "ip link set data up");
    let brief = "--set rate_gbps=0.01 --set duration=500ms";
    lab.run(0, &format!("--set mtu=68,1500 --set runs=2 {brief}"));
    assert_eq!(lab.cells("status"), ["ok"; 4]);

    lab.run(0, &format!("--fresh --set mtu=68 {brief}"));
    let route = lab.sh("generator", "ip route get 10.201.0.1");
    assert!(!route.contains("mtu"), "{route}");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_figure_that_adaptive_moderation_hides_is_put_back() {
    let lab = Lab::new();
    // As i40e, ice and iavf do, it keeps the figure, and refuses a new one while moderation is adaptive.
    lab.write("moderation", "on 8\n");
    lab.wrap(
        "ethtool",
        r#"case $1 in -c | -C) ip address | grep -q 10.201.1.2 ;; *) false ;; esac || exec /usr/sbin/ethtool "$@"
        read -r adaptive usecs <~/moderation
        [ "$1" = -C ] || exec printf 'Adaptive RX: %s  TX: n/a\nrx-usecs: %s\n' $adaptive $usecs
        old=$usecs
        while shift 2 && [ $# -gt 0 ]; do case $1 in adaptive-rx) adaptive=$2 ;; rx-usecs) usecs=$2 ;; esac; done
        [ $adaptive = off ] || [ $usecs = $old ] || exit 1
        echo $adaptive $usecs >~/moderation"#,
    );
    lab.run(0, "--set moderation=50 --set rate_gbps=0.01 --set duration=500ms");
    assert_eq!(lab.cells("moderation"), ["50"]);
    assert_eq!(lab.read("moderation"), "on 8\n");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn the_journal_of_a_server_with_768_cpus_is_written_and_undone() {
    let lab = Lab::new();
    lab.testbed(&format!("{}counters = 'none'\nallow_local_changes = true", lab.pci_sysfs()));
    for cpu in 0..768 {
        for state in 0..4 {
            lab.write(&format!("sys/devices/system/cpu/cpu{cpu}/cpuidle/state{state}/disable"), "0\n");
        }
    }
    let before = lab.state();
    kill_at_mtu(&lab, "2000");
    assert!(lab.read("dut-state/journal.json").len() > 2 * (128 << 10));
    lab.write("sys/devices/system/cpu/cpu767/cpuidle/state3/disable", "1\n");
    expect(0, &mut lab.command("restore")).says("cpu767/cpuidle/state3/disable was `0` and is `1`");
    assert_eq!(lab.state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_journal_that_the_release_left_is_undone_whole() {
    let lab = Lab::new();
    let state = || lab.state() + &lab.sh("dut", "sysctl net.ipv4.tcp_ecn; nft list ruleset");
    lab.sh("dut", "sysctl -q net.ipv4.tcp_ecn=2");
    let before = state();
    lab.sh("dut", "ip link set data up mtu 4000; ip address add 10.201.0.1/24 dev data; ethtool -K data gro on; sysctl -q net.ipv4.tcp_ecn=1");
    lab.sh("dut", "nft 'add table inet iommu_lab; add chain inet iommu_lab drops; add rule inet iommu_lab drops numgen random mod 1000000 <= 4999 drop'");
    leave_journal(&lab, "9d025b0/hosts/namespace/journal.json");
    expect(0, &mut lab.command("restore")).says("the hosts are restored");
    assert_eq!(state(), before);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_journal_of_format_4_brings_back_what_hung_on_the_nic() {
    let lab = linked();
    lab.sh("dut", "ip link set data up mtu 1024");
    leave_journal(&lab, "journal-4.json");
    // Sysctls are set again only under the kernel that they were noted with.
    lab.sh("dut", r#"sed -i "s/\"6.1.0\"/\"$(uname -r)\"/" dut-state/journal.json"#);
    expect(0, &mut lab.command("restore")).says("the hosts are restored");
    let state = lab
        .sh("dut", "ip -6 route; ip neighbour; sysctl net.ipv6.conf.data.accept_ra; tc qdisc show dev data");
    for words in ["fd01::/64 via fd00::2", "lladdr 02:00:00:00:00:02", "accept_ra = 0", "tbf"] {
        assert!(state.contains(words), "no `{words}` in {state}");
    }
}
