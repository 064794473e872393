//! `examples/slurm-array.sh` on a real Slurm, whose daemons talk over the loopback of a namespace.

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use itertools::Itertools;
use nix::sys::signal::Signal;

use crate::common::{BINARY, expect, in_repository, rows};
use crate::lab::{Lab, end, signal, wait_until, wait_up_to};

const EXPERIMENT: &str = "name = 'array'\nruns = 2\nwarmup = '1s'\nduration = '3s'\nbaseline = { flows = 1 }\n\
    [set]\nrate_gbps = 0.1\n[sweep]\nflows = [1, 2]\nmtu = [1500, 3000, 6000, 9000]\n";
const TRIALS: usize = 16;

struct Cluster<'a> {
    lab: &'a Lab,
    daemons: Vec<Child>,
}

impl<'a> Cluster<'a> {
    fn start(lab: &'a Lab) -> Self {
        let folder = lab.path("slurm").display().to_string();
        lab.write("slurm/slurm.conf", &format!(
            "ClusterName=test\nSlurmctldHost=localhost(127.0.0.1)\nSlurmUser=root\nAuthInfo=socket={folder}/munge,cred_expire=5\n\
             StateSaveLocation={folder}/state\nSlurmdSpoolDir={folder}/spool\nSlurmctldPidFile={folder}/controller.pid\n\
             SlurmdPidFile={folder}/node.pid\nSlurmctldLogFile={folder}/controller.log\nSlurmdLogFile={folder}/node.log\n\
             ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true\nReturnToService=2\n\
             SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides\n\
             SchedulerParameters=sched_interval=1\nNodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=2\n\
             PartitionName=all Nodes=node Default=YES\n"
        ));
        // No plugin above uses cgroups. Naming a version keeps slurmd from looking for this machine's.
        lab.write("slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n");
        lab.sh("controller", "mkdir slurm/state slurm/spool; mungekey --create --keyfile slurm/key");
        let mut cluster = Self { lab, daemons: Vec::new() };
        cluster.spawn("munged --foreground --force --key-file $PWD/slurm/key --socket $PWD/slurm/munge --pid-file $PWD/slurm/munge.pid --seed-file $PWD/slurm/seed");
        wait_until(|| lab.path("slurm/munge").exists());
        cluster.spawn("slurmctld -D");
        cluster.spawn("slurmd -D -N node");
        wait_until(|| cluster.sh("sinfo --noheader --format=%T || true").trim() == "idle");
        cluster
    }

    fn command(&self, script: &str) -> Command {
        let mut command = self.lab.within("controller", "sh");
        command
            .env("SLURM_CONF", self.lab.path("slurm/slurm.conf"))
            .env("IOMMU_LAB", self.lab.path("route"))
            .args(["-ec", script]);
        command
    }

    fn spawn(&mut self, daemon: &str) {
        let mut command = self.command(&format!("exec {daemon} 2>>slurm/errors.log"));
        self.daemons.push(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
    }

    fn sh(&self, script: &str) -> String {
        expect(0, &mut self.command(script)).stdout
    }

    /// Returns the ids of the array and of the merge.
    fn submit(&self, arguments: &str) -> [String; 2] {
        let ids = self.sh(&format!("{} {arguments}", in_repository("examples/slurm-array.sh").display()));
        ids.split_whitespace().map(String::from).collect_array().unwrap()
    }

    fn await_job(&self, id: &str) -> String {
        wait_up_to(Duration::from_secs(400), || {
            std::thread::sleep(Duration::from_millis(500));
            self.sh("squeue --noheader").is_empty()
        });
        self.sh(&format!("squeue --noheader --states=all --format=%T --jobs={id}")).trim().to_owned()
    }
}

impl Drop for Cluster<'_> {
    fn drop(&mut self) {
        self.daemons.drain(..).for_each(end);
        if std::thread::panicking() {
            eprintln!("{}", self.sh("tail -n 15 slurm/*.log || true"));
        }
    }
}

#[test]
#[ignore = "needs root and Slurm, and takes long"]
fn slow_a_slurm_array_runs_two_testbeds_and_survives_a_killed_task() {
    let [first, mut second] = [Lab::new(), Lab::new()];
    // Namespaces share a host name, and real testbeds do not.
    let config = second.path("sshd_config");
    second.serve(
        "",
        "",
        &format!(
            "exec unshare --uts sh -ec 'hostname second; exec /usr/sbin/sshd -D -f {}'",
            config.display()
        ),
    );
    let second_file = second.path("testbed.toml").display().to_string();
    let within_second = second.within("controller", BINARY);
    let enter = within_second.get_args().take(3).map(|word| word.display()).join(" ");
    // Each testbed is reached from its own controller's namespace.
    first.write("route", &format!("#!/bin/sh\ncase $* in *{second_file}*) exec ip {enter} {BINARY} \"$@\" ;; esac\nexec {BINARY} \"$@\"\n"));
    first.sh("controller", "chmod +x route");
    first.write("array.toml", EXPERIMENT);
    let before = [first.state(), second.state()];
    let cluster = Cluster::start(&first);

    let began = Instant::now();
    expect(0, &mut first.command("run array.toml --out alone"));
    let alone = began.elapsed();
    let began = Instant::now();
    let [_, merge] = cluster.submit(&format!("array.toml timed testbed.toml {second_file}"));
    assert_eq!(cluster.await_job(&merge), "COMPLETED", "{}", first.sh("controller", "cat timed/logs/*"));
    println!("one testbed took {alone:.1?}, and the array on two {:.1?}", began.elapsed());

    let [array, merge] =
        cluster.submit(&format!("array.toml killed testbed.toml {second_file} -- --label commit=abc"));
    let done = || {
        first
            .sh("controller", "cat killed/shards/2/trials.csv 2>/dev/null || true")
            .lines()
            .count()
            .saturating_sub(1)
    };
    wait_until(|| done() >= 2 && second.received().is_some());
    let kept = rows(first.path("killed/shards/2/trials.csv"));
    // A stopped task cannot put its hosts back, so this is as bad as a crash of its node.
    let task = second.processes("controller", "iommu-lab");
    task.iter().for_each(|pid| signal(*pid, Signal::SIGSTOP));
    cluster.sh(&format!("scontrol requeue {array}_2"));
    task.iter().for_each(|pid| signal(*pid, Signal::SIGKILL));
    assert_eq!(cluster.await_job(&merge), "COMPLETED", "{}", first.sh("controller", "cat killed/logs/*"));
    let log = first.read("killed/logs/shard-2.log");
    assert!(log.contains("resuming killed/shards/2"), "{log}");

    let trials = rows(first.path("killed/merged/trials.csv"));
    assert!(
        trials.len() == TRIALS
            && trials.iter().all(|row| row["status"] == "ok" && row["label.commit"] == "abc")
    );
    assert!(kept.iter().all(|old| trials.iter().any(|new| new["started_at"] == old["started_at"])));
    assert_eq!(trials.iter().map(|row| (&row["mtu"], &row["testbed"])).unique().count(), 4);
    assert_eq!(trials.iter().filter(|row| row["testbed"] == "second").count(), TRIALS / 2);
    assert_eq!([first.state(), second.state()], before);

    let [_, merge] = cluster.submit("mtu_sweep simulated sim sim sim -- --set runs=1");
    assert_eq!(cluster.await_job(&merge), "COMPLETED");
    assert_eq!(rows(first.path("simulated/merged/trials.csv")).len(), 21);
}
