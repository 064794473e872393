//! `watch` on a namespace host whose IOMMU is the rig's, under traffic that it did not start.

use std::process::Stdio;
use std::time::Duration;

use serde_json::Value as Json;

use crate::common::{BINARY, assert_near, expect, number, recompute, rows};
use crate::lab::{Lab, end, wait_until, wait_up_to};
use crate::rig::{M, MISSES_PER_MIB, Rig};

const DUT: &str = "root@10.201.1.2:2222";

/// Makes the rig the DUT's own /sys and tools, and starts a flow of 1 Gbps.
fn under_load(hardware: &str) -> Rig {
    let mut rig = Rig::new(hardware, "auto");
    let folder = rig.lab.path("rig").display().to_string();
    // `watch` loads no module, so pcm-iio's must be there already.
    std::fs::create_dir_all(rig.lab.path("rig/sys/module/msr")).unwrap();
    rig.lab.serve(
        "",
        "",
        &format!("mount --bind {folder}/cpuinfo /proc/cpuinfo; mount --bind {folder}/sys /sys"),
    );
    ["perf", "pcm-iio"]
        .into_iter()
        .for_each(|tool| rig.lab.wrap(tool, &format!("exec {folder}/{tool} \"$@\"")));
    start_flow(&rig.lab);
    rig
}

fn start_flow(lab: &Lab) {
    lab.write(".ssh/config", "IdentityFile key\nUserKnownHostsFile known_hosts\n");
    lab.connect_nics();
    lab.sh("dut", "setsid iperf -s >/dev/null 2>&1 &");
    wait_until(|| lab.sh("dut", "ss -Htln").contains(":5001"));
    lab.sh("generator", "setsid iperf -c 10.201.0.1 -t 300 --fq-rate 1g >/dev/null 2>&1 & sleep 1");
}

fn watch(lab: &Lab, options: &str) -> Json {
    expect(0, &mut lab.command(&format!("watch {DUT} --json {options}"))).json()
}

#[track_caller]
fn assert_true_to_the_rig(seen: &Json) {
    let [device] = &seen["devices"].as_array().unwrap()[..] else { panic!("{seen:#}") };
    assert_eq!([&device["name"], &device["iommu"]], ["data", "strict"]);
    let figure = |name: &str| device[name].as_f64().unwrap_or_else(|| panic!("{seen:#}"));
    println!("{device} {}", seen["overhead"]);
    assert_near(figure("throughput_gbps"), 1.0, 0.1);
    assert_near(figure("iotlb_misses_per_mib"), MISSES_PER_MIB, 0.03);
    assert_near(figure("mem_reads_per_page"), M, 0.03);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn watch_finds_the_rigs_truth_with_each_kind_of_counter() {
    // pcm-iio takes over two seconds for a sample, and its start slows the traffic on a small machine.
    let with_perf = ["emerald-rapids", "amd", "sapphire-rapids"].map(|hardware| (hardware, "--duration 4s"));
    for (hardware, options) in with_perf.into_iter().chain([("icelake", "--duration 12s --counters pcm-iio")])
    {
        assert_true_to_the_rig(&watch(&under_load(hardware).lab, options));
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_watch_leaves_a_run_folder_here_and_nothing_on_the_host_also_when_it_is_killed() {
    let rig = under_load("icelake");
    let lab = &rig.lab;
    lab.wrap("pcm-iio", "touch pcm-iio-ran");
    let state = || (lab.state(), lab.pids("dut"), lab.sh("controller", "ls -A . bin rig"));
    let before = state();
    let killed = lab.command(&format!("watch {DUT} --duration 60s")).stdout(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_secs(3));
    wait_until(|| !lab.processes("dut", "perf").is_empty());
    end(killed);
    wait_up_to(Duration::from_secs(5), || state() == before);

    for folder in ["first", "second"] {
        assert_true_to_the_rig(&watch(lab, &format!("--duration 3s --out {folder}")));
    }
    assert_near(number(&rows(lab.path("first/trials.csv"))[0], "iotlb_misses_per_mib"), MISSES_PER_MIB, 0.03);
    recompute::check_recompute_of_any_results(&lab.path("first"));
    expect(0, &mut lab.command("report first"));
    expect(0, &mut lab.command("compare first second"));
    expect(2, &mut lab.command(&format!("watch {DUT} --out first"))).says("new or empty folder");

    rig.set("RIG_NEIGHBOUR_PCT=50");
    let seen = watch(lab, "--duration 2s");
    assert!(seen["devices"][0]["iotlb_misses_per_mib"].is_null(), "{seen:#}");
    assert!(seen["missing"][0].as_str().unwrap().contains("another busy device"), "{seen:#}");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn without_root_or_ssh_watch_gives_the_rate_and_says_what_is_missing() {
    let lab = Lab::new();
    start_flow(&lab);
    // Another user may not be able to reach the build folder.
    lab.sh("dut", &format!("cp {BINARY} iommu-lab; chmod a+rx . iommu-lab"));
    let as_nobody = |status, options: &str| {
        let line =
            format!("--reuid=65534 --regid=65534 --clear-groups ./iommu-lab watch --duration 2s {options}");
        expect(status, lab.within("dut", "setpriv").args(line.split(' ')))
    };
    let seen = as_nobody(0, "--device data --deep --json").json();
    assert_near(seen["devices"][0]["throughput_gbps"].as_f64().unwrap(), 1.0, 0.1);
    assert!(
        seen["missing"][0].as_str().unwrap().starts_with("root, which the counters and --deep need"),
        "{seen:#}"
    );
    as_nobody(2, "--device dta").says("no NIC or disk `dta`");
}
