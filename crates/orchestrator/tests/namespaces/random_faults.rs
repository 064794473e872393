//! The controller killed, or a connection cut, at seeded random moments of a run.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use fastrand::Rng;
use itertools::Itertools;

use crate::common::expect;
use crate::lab::{Lab, wait_until};

const SWEEP: &str = "--set mtu=2000,3000 --set gro=on --set feature.sg=off --set queues=2 --set workload=iperf2,iperf3 \
    --set rate_gbps=0.1 --set warmup=50ms --set duration=200ms";

#[derive(Debug, Clone, Copy)]
enum Fault {
    Kill,
    Cut,
}

/// False if the fault came too early or too late to meet the run.
fn strike(lab: &Lab, fault: Fault, moment: Duration, random: &mut Rng) -> bool {
    let mut run = lab.spawn(SWEEP);
    thread::sleep(moment);
    let has_struck = match fault {
        Fault::Kill => run.try_wait().unwrap().is_none() && run.kill().is_ok(),
        Fault::Cut => lab.cut(if random.bool() { "dut" } else { "generator" }),
    };
    let status = run.wait().unwrap();
    // Only a cut during the first login is too early for the run to reconnect by itself.
    assert!(
        matches!(fault, Fault::Kill) || status.success() || !lab.path("out/run.json").exists(),
        "{status}"
    );
    has_struck
}

fn survives(kills: usize, cuts: usize) {
    let seed = env::var("IOMMU_LAB_FAULT_SEED").map_or(1, |seed| seed.parse().unwrap());
    let (lab, mut random) = (Lab::new(), Rng::with_seed(seed));
    let (before, began) = (lab.state(), Instant::now());
    lab.run(0, SWEEP);
    let length = began.elapsed();
    let assert_restored = || {
        assert_eq!(lab.state(), before);
        wait_until(|| lab.is_idle());
    };
    let mut faults = [vec![Fault::Kill; kills], vec![Fault::Cut; cuts]].concat();
    random.shuffle(&mut faults);
    while let Some(&fault) = faults.last() {
        fs::remove_dir_all(lab.path("out")).unwrap();
        let (share, restores_first) = (random.f64(), random.bool());
        println!("seed {seed}: {fault:?} at {share:.3} of {length:?}; restore first: {restores_first}");
        if strike(&lab, fault, length.mul_f64(share), &mut random) {
            faults.pop();
        }
        let finished = lab.records();
        if restores_first {
            expect(0, &mut lab.command("restore"));
            assert_restored();
        }
        lab.run(0, SWEEP);
        let trials = lab
            .trials()
            .iter()
            .map(|row| ["mtu", "workload", "status"].map(|name| &row[name]).iter().join(" "))
            .collect_vec();
        assert_eq!(trials, ["2000 iperf2 ok", "2000 iperf3 ok", "3000 iperf2 ok", "3000 iperf3 ok"]);
        assert_eq!(lab.path("out/trials").read_dir().unwrap().count(), 4);
        assert!(finished.iter().all(|record| lab.records().contains(record)));
        expect(0, &mut lab.command("restore")).says("nothing to restore");
        assert_restored();
    }
}

#[test]
#[ignore = "needs root, for network namespaces"]
fn six_kills_and_three_cuts_lose_nothing() {
    survives(6, 3);
}

#[test]
#[ignore = "needs root, for network namespaces, and takes long"]
fn slow_fifty_kills_and_twenty_cuts_lose_nothing() {
    survives(50, 20);
}
