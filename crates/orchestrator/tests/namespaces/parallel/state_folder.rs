//! What a run keeps in `state_dir`: its lock, and its tools' output.

use std::fs;

use nix::sys::signal::Signal;

use crate::common::{expect, in_repository};
use crate::lab::{Lab, end, signal, wait_until};

/// Every name under the DUT's state folder, and every file's checksum.
fn contents(lab: &Lab) -> String {
    lab.sh("controller", "find dut-state | sort; find dut-state -type f -exec cksum {} + | sort")
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_users_files_under_our_names_are_refused_and_left_alone() {
    let lab = Lab::new();
    for (name, text) in [
        ("jobs/thesis/chapter.tex", "Years of work"),
        ("lock", "1\n2\n3\n"),
        ("lock", ""),
        ("journal.json", r#"{"monday": "rain"}"#),
        ("journal.json.part", "tuesday"),
    ] {
        lab.write(&format!("dut-state/{name}"), text);
        let before = contents(&lab);
        lab.run(1, "--set rate_gbps=0.1").says("is not iommu-lab's").says("set `state_dir`");
        expect(1, &mut lab.command("restore --force")).says("is not iommu-lab's");
        assert_eq!(contents(&lab), before, "{name}");
        fs::remove_dir_all(lab.path("dut-state")).unwrap();
    }
    lab.write("dut-state/lock", "mine");
    expect(1, &mut lab.command("doctor")).says("dut-state/lock is not iommu-lab's");
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn only_what_a_run_made_in_its_state_folder_is_removed() {
    let lab = Lab::new();
    fs::create_dir(lab.path("generator-state")).unwrap();
    let run = lab.spawn("--set rate_gbps=0.1 --set duration=1m");
    wait_until(|| lab.received().is_some());
    lab.write("dut-state/jobs/thesis/pid", "1\n");
    end(run);
    expect(0, &mut lab.command("restore")).says("the hosts are restored");
    let left = lab.sh("controller", "find dut-state generator-state | sort");
    let users = "dut-state dut-state/jobs dut-state/jobs/thesis dut-state/jobs/thesis/pid generator-state";
    assert_eq!(left.split_whitespace().collect::<Vec<_>>().join(" "), users);
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_state_folder_as_the_first_release_left_it_is_restored_and_cleared() {
    let lab = Lab::new();
    let (before, left) =
        (lab.state(), in_repository("crates/orchestrator/tests/formats/9d025b0/hosts/namespace"));
    // A crash can leave the lock blank.
    for damage in ["true", "true >dut-state/lock"] {
        lab.sh("dut", &format!("cp -r {left:?} dut-state; ip link set data up mtu 2000; {damage}"));
        // It was taken on another machine, and a host that has just booted would wait for its holder.
        expect(0, &mut lab.command("restore --force")).says("the hosts are restored");
        assert_eq!(lab.state(), before);
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_step_of_the_hosts_clock_takes_no_lock_from_a_live_run() {
    let lab = Lab::new();
    let run = lab.spawn("--set rate_gbps=0.1 --set duration=1m");
    wait_until(|| lab.received().is_some());
    signal(run.id(), Signal::SIGSTOP);
    lab.wrap("date", r#"exec /usr/bin/date -d '+1 hour' "$@""#);
    let holder = format!("(process {})", run.id());
    expect(1, &mut lab.command("restore")).says("is in use by").says(&holder);
    expect(1, &mut lab.command("doctor")).says("in use by");
    // The first release's lock has the clock's time alone.
    lab.sh("controller", "sed -i 4d *-state/lock");
    expect(1, &mut lab.command("restore")).says("is in use by").says(&holder);
    // A holder that has long stopped renewing it still loses it.
    lab.sh("controller", "for lock in *-state/lock; do echo 1 >>$lock; done");
    expect(0, &mut lab.command("restore")).says("the hosts are restored");
    end(run);
}

/// An experiment whose client runs `script`, once the window has opened, and then prints its figures.
fn with_client(lab: &Lab, script: &str) {
    let figures = r#"echo '{"answer_per_s": 42, "throughput_gbps": 0.01}'"#;
    let traffic = r#"iperf -c "$server_address" -p "$port" -t 2 -b 10000000 -l 1000 >/dev/null"#;
    let server = r#"iperf -s -B "$server_address" -p "$port""#;
    lab.experiment(&format!(
        "[command]\nserver = '{server}'\nclient = '''\n{traffic}\n{script}\n{figures}\n'''\n"
    ));
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tools_output_is_never_taken_for_framing_and_only_the_end_of_a_long_one_is_kept() {
    let lab = Lab::new();
    let output = |ending: &str| {
        let folder = lab.raw("");
        let mut files = folder.read_dir().unwrap().map(|file| file.unwrap().path());
        let is_clients = |name: &str| name.starts_with("generator.traffic-") && name.ends_with(ending);
        fs::read_to_string(
            files.find(|file| is_clients(file.file_name().unwrap().to_str().unwrap())).unwrap(),
        )
        .unwrap()
    };
    with_client(&lab, r"printf '@@ -1,2 +1,2 @@\n@@ end\n'");
    lab.run(0, "");
    assert_eq!(lab.cells("answer_per_s"), ["42"]);
    assert!(output(".out").starts_with("@@ -1,2 +1,2 @@\n@@ end\n{"));

    with_client(&lab, r#"echo '{"answer_per_s": 1}'; seq 3000000; seq 3000000 >&2"#);
    lab.run(0, "--fresh").says("only its end is kept");
    assert_eq!(lab.cells("answer_per_s"), ["42"]);
    for (ending, most_mib) in [(".out", 9), (".err", 2)] {
        let kept = output(ending);
        let first_number: u32 = kept.lines().nth(1).unwrap().parse().unwrap();
        assert!(kept.len() < most_mib << 20 && kept.starts_with("[iommu-lab kept only the end"));
        assert_eq!(kept.lines().nth(2).unwrap(), (first_number + 1).to_string());
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn a_tool_whose_output_would_fill_the_disk_is_stopped_and_fails_its_trial() {
    let mut lab = Lab::new();
    lab.write("disk/mount-point", "");
    lab.serve("", "", "mount -t tmpfs -o size=40m tmpfs disk");
    lab.write("testbed.toml", &lab.read("testbed.toml").replace("generator-state", "disk/state"));
    with_client(&lab, "seq 4000000; sleep 30");
    lab.run(1, "").says("its output was filling the disk");
}

#[test]
#[ignore = "needs root, for network namespaces, and real-time priorities"]
fn a_job_runs_at_the_usual_priority_and_its_time_limit_above_the_lowest_real_time_one() {
    let lab = Lab::new();
    with_client(&lab, "chrt -p $$ >~/own; chrt -p $PPID >~/limit");
    lab.run(0, "");
    assert!(lab.read("own").contains("SCHED_OTHER"));
    assert!(lab.read("limit").contains("SCHED_FIFO") && lab.read("limit").ends_with("priority: 2\n"));
}
