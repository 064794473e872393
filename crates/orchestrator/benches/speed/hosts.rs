//! What a trial on two hosts takes beyond its traffic, and what watching it costs the DUT.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use iommu_lab_counters::processes::Tasks;
use iommu_lab_types::Seconds;

use crate::lab::{Lab, wait_until};
use crate::{Bench, median, npf, replay, seconds, show};

/// Of the short trials.
pub const WARMUP: Duration = Duration::from_millis(100);
pub const DURATION: Duration = Duration::from_millis(500);

pub fn measure(bench: &Bench) {
    let mut lab = Lab::new();
    // NPF knows only the usual port.
    lab.serve("Port 22", "", "");
    lab.sh("controller", "rm .bashrc");
    for (host, number) in [("dut", 1), ("generator", 2)] {
        lab.sh(host, &format!("ip address add 10.201.0.{number}/24 dev data; ip link set data up"));
    }
    // The hosts share the machine's CPUs, which a flow at full speed would fill.
    lab.experiment("[set]\nrate_gbps = 0.1\nreset = 'none'");
    let run = |options: &str| {
        fs::remove_dir_all(lab.path("out")).ok();
        let mut command = lab.within("controller", &bench.binary);
        command.args(["run", "test.toml", "--out", "out"]).args(options.split(' '));
        command
    };

    let short = |runs| run(&format!("--set warmup={WARMUP:?} --set duration={DURATION:?} --set runs={runs}"));
    let own = overhead_ms(20, |runs| seconds(&mut short(runs)));
    let theirs = overhead_ms(4, |runs| npf::trials(bench, &lab, runs));
    show("overhead per trial", (own, "ms"), ("NPF", theirs), ("a tenth", own <= theirs / 10.0));
    let replayed = replay::overhead_ms(&lab, short(3));
    let against = "its commands through multiplexed OpenSSH";
    show("overhead per trial", (own, "ms"), (against, replayed), ("twice", own <= 2.0 * replayed));

    let whole = seconds(&mut run("--set warmup=2s --set duration=8s --set runs=6"));
    show(
        "traffic in six 10 s trials",
        (60.0, "s"),
        ("the whole command", whole),
        ("95%", 60.0 / whole >= 0.95),
    );
    for flows in [1, 100] {
        let options = format!("--set flows={flows}");
        let pct =
            own_cpu_pct(&lab, run(&format!("--set warmup=2s --set duration=10s --set runs=4 {options}")));
        println!(
            "the DUT's CPU for all our commands over three 12 s trials, with {options}: {pct:.2}% of one"
        );
    }
}

/// From the time that `more` further trials add, so that starting and ending cancel.
fn overhead_ms(more: usize, time: impl Fn(usize) -> f64) -> f64 {
    median(3, || ((time(1 + more) - time(1)) / more as f64 - (WARMUP + DURATION).as_secs_f64()) * 1e3)
}

/// Of sshd, the watcher, and our shell with all that it ran. The jobs leave that shell, so iperf is not counted.
fn own_cpu_pct(lab: &Lab, mut run: Command) -> f64 {
    let mut run = run.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let after = |trials| {
        wait_until(|| lab.finished_trials() == trials);
        thread::sleep(Duration::from_secs(1));
        let stats =
            lab.pids("dut").into_iter().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/stat")));
        (Tasks::parse(&stats.collect::<String>()), Instant::now())
    };
    let ((first, began), (last, ended)) = (after(0), after(3));
    assert!(run.wait().unwrap().success());
    last.since(&first, Seconds((ended - began).as_secs_f64()), |task| task.name != "iperf").total_pct
}
