//! Runs that grow, as a user makes them on the simulator: `--extend`, `--shard`, `merge`, `--json`, `trend` and the bisect script.
#![cfg(test)]

mod bisect;
#[path = "../common/mod.rs"]
mod common;
mod events;
mod extend;
mod merge;
mod trend;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use common::{Ran, Row, expect, in_repository, iommu_lab, rows};
use tempfile::{TempDir, tempdir};

const EXPERIMENT: &str = "name = 'small'\nruns = 2\nwarmup = '0s'\nduration = '1s'\n[set]\nflows = 8\n[sweep]\niommu = ['off', 'strict']\nmtu = [1500, 9000]\n";

struct Desk(TempDir);

impl Desk {
    fn new() -> Self {
        let desk = Self(tempdir().unwrap());
        fs::write(desk.path("small.toml"), EXPERIMENT).unwrap();
        desk
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    #[track_caller]
    fn run(&self, status: i32, line: &str) -> Ran {
        expect(status, &mut iommu_lab(&self.0, line))
    }

    #[track_caller]
    fn simulate(&self, status: i32, options: &str) -> Ran {
        self.run(status, &format!("run small.toml --testbed sim {options}"))
    }

    /// Starts a command, and kills it after `delay`.
    fn kill_after(&self, delay: Duration, line: &str) {
        let mut child = iommu_lab(&self.0, line).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(delay);
        child.kill().unwrap();
        child.wait().unwrap();
    }

    fn copy(&self, from: impl AsRef<Path>, to: &str) {
        expect(0, Command::new("cp").current_dir(&self.0).arg("-r").arg(from.as_ref()).arg(to));
    }

    fn copy_released(&self, run: &str, to: &str) {
        self.copy(in_repository("crates/orchestrator/tests/formats/9d025b0/runs").join(run), to);
    }

    fn rows(&self, name: &str) -> Vec<Row> {
        rows(self.path(name))
    }

    /// Both tables of a run, without the times at which its trials ran.
    fn tables(&self, run: &str) -> [Vec<Row>; 2] {
        let mut trials = self.rows(&format!("{run}/trials.csv"));
        trials.iter_mut().for_each(|row| _ = row.remove("started_at"));
        [trials, self.rows(&format!("{run}/summary.csv"))]
    }

    /// Every file under a folder, with its content.
    fn files(&self, folder: &str) -> BTreeMap<String, Vec<u8>> {
        let listed = expect(0, Command::new("find").current_dir(self.path(folder)).args(["-type", "f"]));
        listed
            .stdout
            .lines()
            .map(|name| (name.to_owned(), fs::read(self.path(folder).join(name)).unwrap()))
            .collect()
    }

    fn edit(&self, file: impl AsRef<Path>, change: impl FnOnce(&mut serde_json::Value)) {
        let file = self.0.path().join(file);
        let mut json = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        change(&mut json);
        fs::write(file, json.to_string()).unwrap();
    }

    fn edit_trials(&self, run: &str, mut change: impl FnMut(&mut serde_json::Value)) {
        for trial in self.path(run).join("trials").read_dir().unwrap() {
            self.edit(trial.unwrap().path().join("trial.json"), &mut change);
        }
    }
}
