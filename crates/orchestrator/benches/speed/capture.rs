//! Reading a long pcm-iio capture.

use std::fs::{self, File};
use std::io::Write;
use std::process::Command;

use crate::common::in_repository;
use crate::{Bench, cost, median, seconds, show};

const BYTES: usize = 1_000_000_000;

pub fn measure(bench: &Bench) {
    let folder = tempfile::tempdir().unwrap();
    let samples =
        fs::read(in_repository("crates/counters/tests/synthetic/pcm-icelake-root-port.csv")).unwrap();
    let (block, mut file) = (samples.repeat(400), File::create(folder.path().join("capture")).unwrap());
    let blocks = BYTES.div_ceil(block.len());
    (0..blocks).for_each(|_| file.write_all(&block).unwrap());
    file.sync_all().unwrap();

    let speed = |command: &mut Command| (blocks * block.len()) as f64 / 1e6 / median(3, || seconds(command));
    let (mut own, mut wc) = (bench.iommu_lab(&folder, "counters capture"), Command::new("wc"));
    wc.current_dir(&folder).args(["-l", "capture"]);
    let (fast, small) = (speed(&mut own), cost(&own).megabytes);
    show("counters on 1 GB", (fast, "MB/s"), ("wc -l", speed(&mut wc)), ("200 MB/s", fast >= 200.0));
    show("its memory", (small, "MB"), ("wc -l", cost(&wc).megabytes), ("50 MB", small < 50.0));
}
