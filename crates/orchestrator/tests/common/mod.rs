//! Runs the real binary, and reads what it wrote.
#![allow(dead_code)]

pub mod recompute;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const BINARY: &str = env!("CARGO_BIN_EXE_iommu-lab");

pub type Row = HashMap<String, String>;

#[derive(Debug)]
pub struct Ran {
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(
            self.stdout.contains(words) || self.stderr.contains(words),
            "no `{words}` in\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// Runs a command, which must end with `status`.
#[track_caller]
pub fn expect(status: i32, command: &mut Command) -> Ran {
    let output = command.stdin(Stdio::null()).output().unwrap();
    let ran = Ran {
        stdout: String::from_utf8_lossy(&output.stdout).into(),
        stderr: String::from_utf8_lossy(&output.stderr).into(),
    };
    assert_eq!(output.status.code(), Some(status), "{command:?}\n{}{}", ran.stdout, ran.stderr);
    ran
}

/// The binary in `folder`, with the words of `line` as its arguments.
pub fn iommu_lab(folder: impl AsRef<Path>, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.current_dir(folder).env_remove("COLUMNS").args(shlex::split(line).unwrap());
    command
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

pub fn rows(csv: impl AsRef<Path>) -> Vec<Row> {
    csv::Reader::from_path(csv).unwrap().deserialize().map(Result::unwrap).collect()
}

#[track_caller]
pub fn number(row: &Row, column: &str) -> f64 {
    row.get(column).and_then(|cell| cell.parse().ok()).unwrap_or_else(|| panic!("no {column} in {row:?}"))
}

#[track_caller]
pub fn assert_near(found: f64, expected: f64, share: f64) {
    assert!((found - expected).abs() <= expected * share, "{found} is not within {share} of {expected}");
}
