//! `report` and `compare` on 100,000 trials, against an earlier release on the same folder.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::{Bench, Cost, cost, seconds, show};

/// Small rings and one flow keep each trial's simulation short. The size of its record is the usual one.
const EXPERIMENT: &str = "name = 'large'\nruns = 5\nwarmup = 0\nduration = 2\n\
    [set]\nlro = false\nflows = 1\nqueues = 1\nrx_ring = 64\n\
    [sweep]\niommu = ['off', 'strict']\nmtu = { from = 1500, to = 8700, step = 800 }\n\
    tx_ring = { from = 101, to = 1100, step = 1 }";
const ROUNDS: usize = 3;

pub fn measure(bench: &Bench) {
    let earlier = bench.earlier_release.as_ref().unwrap();
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("large.toml"), EXPERIMENT).unwrap();
    seconds(&mut bench.iommu_lab(&folder, "run large.toml --testbed sim --out run --quiet"));
    for line in ["report run", "compare run run"] {
        let cost_of = |program: &Path| cost(Command::new(program).current_dir(&folder).args(line.split(' ')));
        // The two take turns, so that a change in the machine's speed meets both.
        let (own, theirs): (Vec<Cost>, Vec<Cost>) =
            (0..ROUNDS).map(|_| (cost_of(&bench.binary), cost_of(earlier))).unzip();
        let [own, theirs] = [own, theirs].map(|costs| median_cost(&costs));
        let against = "the earlier release";
        show(
            line,
            (own.seconds, "s"),
            (against, theirs.seconds),
            ("half", own.seconds <= theirs.seconds / 2.0),
        );
        let is_met = own.megabytes <= theirs.megabytes / 3.0;
        show("its memory", (own.megabytes, "MB"), (against, theirs.megabytes), ("a third", is_met));
    }
}

fn median_cost(costs: &[Cost]) -> Cost {
    let median = |figure: fn(&Cost) -> f64| iommu_lab_model::median(costs.iter().map(figure)).unwrap();
    Cost { seconds: median(|cost| cost.seconds), megabytes: median(|cost| cost.megabytes) }
}
