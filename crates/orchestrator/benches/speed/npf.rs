//! The same work for NPF, the Network Performance Framework.

use std::fs;
use std::process::Command;
use std::time::Instant;

use crate::common::expect;
use crate::hosts::{DURATION, WARMUP};
use crate::lab::Lab;
use crate::{Bench, Cost, cost};

/// The seconds that they take. It only starts iperf and reads its result, which is less than one of our trials does.
pub fn trials(bench: &Bench, lab: &Lab, runs: usize) -> f64 {
    let seconds = (WARMUP + DURATION).as_secs_f64();
    let test = format!(
        "%config\nn_runs={runs}\nn_supplementary_runs=0\n\n\
         %script@dut\niperf -s -B 10.201.0.1 -p 5201 -P 1 &\n\
         until ss -Htln | grep -q :5201; do sleep 0.01; done\necho EVENT READY\nwait\n\n\
         %script@generator waitfor=READY\n\
         echo RESULT-THROUGHPUT $(iperf -c 10.201.0.1 -p 5201 -b 100M -t {seconds} -y C | cut -d, -f9)\n"
    );
    lab.write("trial.npf", &test);
    lab.sh("controller", "rm -rf results; cp key .ssh/id_ed25519");
    let mut command = lab.within("controller", &bench.npf);
    // Its connection test would install packages on the hosts.
    command.args(["--test", "trial.npf", "--no-conntest", "--no-graph", "--force-retest", "--cluster"]);
    command.args(["dut=root@10.201.1.2", "generator=root@10.201.2.2"]);
    // iperf now and then stalls for a second, which halves its rate and is not NPF's doing.
    let mut said = String::new();
    for _ in 0..3 {
        let began = Instant::now();
        said = expect(0, &mut command).stdout;
        let rates = said.split("RESULT-THROUGHPUT ").skip(1).flat_map(|rest| rest.split_whitespace().next());
        if rates.flat_map(str::parse::<f64>).filter(|bits| *bits > 5e7).count() == runs {
            return began.elapsed().as_secs_f64();
        }
    }
    panic!("NPF's trials did not reach their rate in three tries:\n{said}");
}

/// From three results that it already has.
pub fn one_graph(bench: &Bench) -> Cost {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("graph.npf"), "%variables\nN=[1-3]\n\n%script\necho RESULT-THROUGHPUT $N\n")
        .unwrap();
    let npf = |option: &str| {
        let mut command = Command::new(&bench.npf);
        command.current_dir(&folder).args(["--test", "graph.npf", "--no-conntest", "--cache", option]);
        command
    };
    expect(0, &mut npf("--quiet"));
    expect(0, &mut npf("--no-test")).says("written to");
    cost(&npf("--no-test"))
}
