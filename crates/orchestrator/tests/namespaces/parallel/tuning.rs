//! Settings of the host. No test machine has DDIO or a frequency to set, so those use a sysfs tree that is
//! written here as the kernel documents it.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::expect;
use crate::lab::{Lab, TCP_TUNING, signal, wait_until};

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_killed_run_leaves_its_tuning_to_restore_and_a_change_under_a_trial_has_it_repeated() {
    let lab = Lab::new();
    let before = lab.sh("dut", TCP_TUNING);
    let options = "--fresh --set ecn=on --set induced_drop_pct=0.5 --set rate_gbps=0.1 --set duration=3s";
    let is_measuring =
        || lab.sh("dut", TCP_TUNING).contains("iommu_lab") && !lab.processes("dut", "iperf").is_empty();
    let mut run = lab.spawn(options);
    wait_until(is_measuring);
    signal(run.id(), Signal::SIGKILL);
    run.wait().unwrap();
    expect(0, &mut lab.command("restore"));
    assert_eq!(lab.sh("dut", TCP_TUNING), before);

    let mut run = lab.spawn(options);
    wait_until(is_measuring);
    lab.sh("dut", "nft flush ruleset");
    assert!(run.wait().unwrap().success());
    assert!(
        lab.cells("retried_after")[0].contains("a setting changed during the trial: induced_drop_pct=0.5")
    );
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn tuning_that_cannot_be_had_is_refused_all_at_once_and_the_report_lists_what_was_dropped() {
    let lab = Lab::new();
    lab.experiment("[set]\nrate_gbps = 0.1\nmoderation = 8\nspeed_gbps = 1\ncongestion = 'nosuch'\nprivate_flag.x = true");
    let unset = "--unset moderation,speed_gbps,congestion,private_flag.x";
    lab.run(1, "").says(unset);
    lab.run(0, &format!("--fresh {unset}"));
    expect(0, &mut lab.command("report out"));
    assert!(lab.read("out/report.html").contains("congestion is not set, where the experiment has nosuch"));

    lab.experiment("");
    lab.run(0, "--fresh --set sysctl.net.ipv4.tcp_congestion_control=reno --set rate_gbps=0.1");
    assert_eq!(lab.cells("congestion"), ["reno"]);
    for (setting, reason) in [
        ("sysctl.net.ipv4.no_such=1", "is not there"),
        ("sysctl.net.ipv4.tcp_ecn=maybe", "Invalid argument"),
        ("sysctl.net.ipv4.tcp_ecn=0 --set ecn=on", "contradicts"),
        ("sysctl.net.ipv4.conf.management.rp_filter=1", "could cut the SSH connection"),
        ("sysctl.vm.swappiness=1", "allow_local_changes"),
        ("smt=off", "allow_local_changes"),
        ("workload=fio", "allow_local_changes"),
    ] {
        lab.run(1, &format!("--fresh --set {setting}")).says(reason);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_private_flag_is_set_and_put_back() {
    let lab = Lab::new();
    // No software NIC has a flag that can be changed.
    lab.write("flag", "off\n");
    lab.wrap(
        "ethtool",
        "ip address | grep -q 10.201.1.2 || exec /usr/sbin/ethtool \"$@\"\n\
        case $1 in --show-priv-flags) echo \"legacy-rx : $(tail -n 1 ~/flag)\" ;; \
        --set-priv-flags) echo $4 >>~/flag ;; *) exec /usr/sbin/ethtool \"$@\" ;; esac",
    );
    lab.run(0, "--set private_flag.legacy-rx=on --set rate_gbps=0.1");
    assert!(lab.read("flag").starts_with("off\non\n") && lab.read("flag").ends_with("off\n"));
    lab.run(1, "--fresh --set private_flag.legacy-tx=on").says("did you mean `legacy-rx`?");
}

/// The configuration space of a Xeon's own root port, with DDIO on.
fn root_port() -> Vec<u8> {
    [0x86, 0x80, 0x30, 0x20].into_iter().chain([0xd1; 4092]).collect()
}

/// A DUT that shows itself as a two-socket Xeon of this model. All that a run may write is in the tree.
fn xeon(model: u32) -> Lab {
    let mut lab = Lab::new();
    lab.write(
        "cpuinfo",
        &format!("vendor_id\t: GenuineIntel\ncpu family\t: 6\nmodel\t\t: {model}\nflags\t\t: fpu\n\n"),
    );
    lab.serve(
        "",
        "",
        "mount --bind cpuinfo /proc/cpuinfo; [ ! -d /sys/class/dmi ] || mount -t tmpfs none /sys/class/dmi",
    );
    lab.testbed(&format!("{}counters = 'none'\nallow_local_changes = true", lab.pci_sysfs()));
    lab.write("sys/bus/pci/devices/0000:97:05.0/config", "");
    fs::write(lab.path("sys/bus/pci/devices/0000:97:05.0/config"), root_port()).unwrap();
    let core = [
        ("scaling_driver", "intel_pstate"),
        ("cpuinfo_min_freq", "800000"),
        ("cpuinfo_max_freq", "3600000"),
        ("scaling_min_freq", "800000"),
        ("scaling_max_freq", "3100000"),
    ];
    let uncore = [
        ("initial_min_freq_khz", "800000"),
        ("initial_max_freq_khz", "2400000"),
        ("min_freq_khz", "1200000"),
        ("max_freq_khz", "2000000"),
    ];
    for socket in 0..2 {
        lab.write(
            &format!("sys/devices/system/cpu/cpu{socket}/cpufreq/scaling_cur_freq"),
            ["2400000\n", "2000000\n"][socket],
        );
        let folders = [
            (format!("cpufreq/policy{socket}"), &core[..]),
            (format!("intel_uncore_frequency/package_0{socket}_die_00"), &uncore),
        ];
        for (folder, files) in folders {
            files.iter().for_each(|(name, text)| {
                lab.write(&format!("sys/devices/system/cpu/{folder}/{name}"), &format!("{text}\n"))
            });
        }
    }
    lab
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn ddio_and_frequencies_are_set_on_a_sysfs_tree_and_put_back() {
    let lab = xeon(85);
    let tree = || lab.sh("controller", "find sys -type f | sort | xargs cksum");
    let before = tree();
    lab.wrap("iperf", "case $* in -c*--fq-rate*) cp -r ~/sys ~/during ;; esac\nexec /usr/bin/iperf \"$@\"");
    let ran = lab.run(0, "--set ddio=off --set core_ghz=2.4 --set uncore_ghz=max --set rate_gbps=0.1");
    assert_eq!(tree(), before);

    let mut config = root_port();
    config[0x180] = 0x51;
    assert!(fs::read(lab.path("during/bus/pci/devices/0000:97:05.0/config")).unwrap() == config);
    let limits =
        "cd during/devices/system/cpu; cat cpufreq/*/scaling_m*_freq intel_uncore_frequency/*/m*_khz";
    assert_eq!(lab.sh("controller", limits), "2400000\n".repeat(8));
    ran.says("the cores did not run at 2.4 GHz");
    assert_eq!(lab.cells("slowest_core_ghz"), ["2"]);
    lab.run(1, "--fresh --set core_ghz=3 --set rate_gbps=0.1").says("most cores ran at about 2.4 GHz");

    lab.run(1, "--fresh --set core_ghz=3.7,2.45")
        .says("it runs at 0.8 to 3.6 GHz")
        .says("multiples of 0.1 GHz");
    fs::write(lab.path("sys/bus/pci/devices/0000:97:05.0/config"), [0xd1; 4096]).unwrap();
    lab.run(1, "--fresh --set ddio=off").says("is not there, or cannot be read");
    lab.write("sys/devices/system/cpu/cpufreq/policy0/scaling_driver", "pcc-cpufreq\n");
    lab.run(1, "--fresh --set core_ghz=max").says("its cpufreq driver, pcc-cpufreq, is none of");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn ddio_is_refused_on_ice_lake_with_the_way_out() {
    let lab = xeon(106);
    lab.run(1, "--set ddio=off").says("only Skylake and Cascade Lake").says("--unset ddio");
    assert!(fs::read(lab.path("sys/bus/pci/devices/0000:97:05.0/config")).unwrap() == root_port());
}
