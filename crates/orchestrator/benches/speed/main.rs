//! What `scripts/bench` runs: each figure beside its baseline, from one run on one machine.
#![allow(clippy::unwrap_used, clippy::panic)]

mod capture;
#[path = "../../tests/common/mod.rs"]
mod common;
mod growth;
mod hosts;
#[allow(dead_code)]
#[path = "../../tests/namespaces/lab.rs"]
mod lab;
mod large;
mod npf;
#[path = "../../tests/namespaces/pauses.rs"]
mod pauses;
mod replay;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use clap::{Parser, ValueEnum};
use common::expect;

#[derive(Parser)]
struct Bench {
    /// A release build of iommu-lab
    binary: PathBuf,
    /// NPF's program
    npf: PathBuf,
    /// A release build of an earlier iommu-lab, which `large` needs
    #[arg(long)]
    earlier_release: Option<PathBuf>,
    parts: Vec<Part>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    Hosts,
    Capture,
    Growth,
    Large,
    Start,
}

/// What a command took.
#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    megabytes: f64,
}

fn main() {
    let bench = Bench::parse();
    for part in &bench.parts {
        match part {
            Part::Hosts => hosts::measure(&bench),
            Part::Capture => capture::measure(&bench),
            Part::Growth => growth::measure(&bench),
            Part::Large => large::measure(&bench),
            Part::Start => start(&bench),
        }
    }
}

impl Bench {
    fn iommu_lab(&self, folder: impl AsRef<Path>, line: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(folder).args(line.split_whitespace());
        command
    }
}

fn start(bench: &Bench) {
    let folder = tempfile::tempdir().unwrap();
    let baseline = median(3, || seconds(Command::new(&bench.npf).current_dir(&folder).arg("--help")));
    for line in ["--help", "run mtu_sweep --dry-run"] {
        let own = median(21, || seconds(&mut bench.iommu_lab(&folder, line)));
        show(line, (own * 1e3, "ms"), ("NPF's --help", baseline * 1e3), ("50 ms", own <= 0.05));
    }
}

fn seconds(command: &mut Command) -> f64 {
    let began = Instant::now();
    expect(0, command);
    began.elapsed().as_secs_f64()
}

fn cost(command: &Command) -> Cost {
    let peak = tempfile::NamedTempFile::new().unwrap();
    let mut timed = Command::new("time");
    timed.args(["--format", "%M", "--output"]).arg(peak.path());
    timed.arg(command.get_program()).args(command.get_args()).current_dir(command.get_current_dir().unwrap());
    let seconds = seconds(&mut timed);
    let kibibytes: f64 = std::fs::read_to_string(peak).unwrap().trim().parse().unwrap();
    Cost { seconds, megabytes: kibibytes * 1024.0 / 1e6 }
}

fn median(times: usize, mut figure: impl FnMut() -> f64) -> f64 {
    iommu_lab_model::median((0..times).map(|_| figure())).unwrap()
}

/// A missed target is said, and fails nothing, since times depend on the machine and its load.
fn show(
    what: &str,
    (own, unit): (f64, &str),
    (against, baseline): (&str, f64),
    (target, is_met): (&str, bool),
) {
    let short = |figure| iommu_lab_types::significant(figure, 3);
    println!(
        "{what}: {} {unit}; {against}: {} {unit}; ratio {}; target {target}: {}",
        short(own),
        short(baseline),
        short(own / baseline),
        if is_met { "met" } else { "MISSED" }
    );
}
