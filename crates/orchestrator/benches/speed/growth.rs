//! Many simulated trials, against a tenth as many.

use std::fs;
use std::path::Path;

use crate::{Bench, cost, median, npf, seconds, show};

const STEPS: [&str; 4] = ["run", "resume", "fit-model", "report"];

pub fn measure(bench: &Bench) {
    let folder = tempfile::tempdir().unwrap();
    let [usual, large] = [1000, 10_000].map(|trials| steps(bench, folder.path(), trials));
    for (step, (usual, large)) in STEPS.iter().zip(usual.into_iter().zip(large)) {
        let what = format!("{step} with 10,000 trials");
        show(&what, (large, "s"), ("with 1,000", usual), ("12 times", large <= 12.0 * usual));
    }
    let (own, theirs) = (cost(&bench.iommu_lab(&folder, "report 10000")), npf::one_graph(bench));
    let against = "NPF drawing one graph";
    show("report on 10,000 trials", (large[3], "s"), (against, theirs.seconds), ("2 s", large[3] <= 2.0));
    show(
        "its memory",
        (own.megabytes, "MB"),
        (against, theirs.megabytes),
        ("300 MB", own.megabytes <= 300.0),
    );
    let size = |run: &str| folder.path().join(run).join("report.html").metadata().unwrap().len() as f64 / 1e6;
    show("its file", (size("10000"), "MB"), ("with 1,000", size("1000")), ("5 MB", size("10000") < 5.0));
}

/// The seconds that each of `STEPS` takes.
fn steps(bench: &Bench, folder: &Path, trials: usize) -> [f64; 4] {
    let experiment = format!(
        "name = 'growth'\nruns = 5\nwarmup = 0\nduration = 2\n[set]\nlro = false\nflows = 384\n[sweep]\niommu = ['off', 'strict']\n\
         mtu = {{ from = 1500, to = 8700, step = 800 }}\ntx_ring = {{ from = 1001, to = {}, step = 1 }}",
        1000 + trials / 100
    );
    fs::write(folder.join("growth.toml"), experiment).unwrap();
    let time = |line: &str| seconds(&mut bench.iommu_lab(folder, line));
    let run = format!("run growth.toml --testbed sim --out {trials}");
    let resume = || {
        let last = folder.join(format!("{trials}/trials")).read_dir().unwrap().next().unwrap();
        fs::remove_dir_all(last.unwrap().path()).unwrap();
        time(&run)
    };
    let reading = |command: &str| median(3, || time(&format!("{command} {trials}")));
    [time(&run), median(3, resume), reading("fit-model"), reading("report")]
}
