//! Imports go one way, between the orchestrator's modules and between the crates.
#![allow(clippy::unwrap_used)]

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

/// Each module may use only those before it.
const MODULES: [&str; 18] = [
    "base",
    "shell",
    "host",
    "factor",
    "config",
    "plan",
    "workload",
    "collector",
    "provision",
    "kernel",
    "checks",
    "measure",
    "testbed",
    "run",
    "cli",
    "commands",
    "fuzz",
    "main",
];

/// Each crate, with the others that it may use.
const CRATES: [(&str, &[&str]); 7] = [
    ("types", &[]),
    ("counters", &["types"]),
    ("model", &["types"]),
    ("sim", &["types"]),
    ("analysis", &["types", "model"]),
    ("report", &["types", "model", "analysis"]),
    ("orchestrator", &["types", "counters", "model", "sim", "analysis", "report"]),
];

fn crates_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in folder.read_dir().unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(sources(&path));
        } else if path.extension().is_some_and(|ending| ending == "rs") {
            files.push(path);
        }
    }
    files
}

/// Returns a file's text without its comment lines, in which links may point anywhere.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    text.lines().filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

/// Returns the top-level modules that some code names. `depth` is how many `super::` lead to the crate's root.
fn modules_used(code: &str, depth: usize) -> BTreeSet<String> {
    let from_root = Regex::new(&format!(r"\b(?:crate::|(?:super::){{{depth},}})(\w+|\{{[^;]*)")).unwrap();
    let nested_list = Regex::new(r"::\{[^{}]*\}").unwrap();
    let first_word = Regex::new(r"(?:^|[{,])\s*(\w+)").unwrap();
    let mut used = BTreeSet::new();
    for found in from_root.captures_iter(code) {
        let paths = nested_list.replace_all(&found[1], "");
        used.extend(first_word.captures_iter(&paths).map(|word| word[1].to_owned()));
    }
    used.retain(|name| MODULES.contains(&name.as_str()));
    used
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let used = |code| modules_used(code, 2).into_iter().collect::<Vec<_>>();
    assert_eq!(used("use crate::run::folder::Claim;"), ["run"]);
    assert_eq!(used("use crate::{\n    checks::{self, plan},\n    host,\n};"), ["checks", "host"]);
    assert_eq!(used("let all = super::super::workload::all_tools();"), ["workload"]);
    assert_eq!(used("use super::plan::Plan;"), [""; 0]);
}

#[test]
fn each_module_uses_only_those_before_it() {
    let root = crates_folder().join("orchestrator/src");
    let layer = |name: &str| MODULES.iter().position(|module| *module == name);
    let mut violations = Vec::new();
    for file in sources(&root).iter().filter(|file| !file.ends_with("lib.rs")) {
        let relative = file.strip_prefix(&root).unwrap();
        let module = relative.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
        assert!(layer(&module).is_some(), "give `{module}` its place in MODULES and in docs/architecture.md");
        let depth = relative.iter().count() - usize::from(file.ends_with("mod.rs"));
        for used in modules_used(&code_of(file), depth) {
            if layer(&used) > layer(&module) {
                violations.push(format!("{} uses {used}", relative.display()));
            }
        }
    }
    assert!(violations.is_empty(), "{violations:#?}");
}

#[test]
fn each_crate_uses_only_those_below_it_and_only_analysis_has_polars() {
    assert_eq!(crates_folder().read_dir().unwrap().count(), CRATES.len());
    for (name, allowed) in CRATES {
        let manifest = fs::read_to_string(crates_folder().join(name).join("Cargo.toml")).unwrap();
        let manifest: toml::Table = manifest.parse().unwrap();
        for dependency in manifest["dependencies"].as_table().unwrap().keys() {
            let is_allowed = match dependency.strip_prefix("iommu-lab-") {
                Some(own) => allowed.contains(&own),
                None => name == "analysis" || !dependency.starts_with("polars"),
            };
            assert!(is_allowed, "{name} depends on {dependency}");
        }
    }
}

#[test]
fn the_pure_parts_touch_no_file_process_clock_or_host() {
    let effect =
        Regex::new(r"\b(fs::|process::|net::Tcp|env::|tokio|async |Instant|SystemTime|ui::|Host\b)").unwrap();
    let pure = ["types/src", "counters/src", "model/src", "sim/src", "orchestrator/src/measure"];
    for file in pure.iter().flat_map(|folder| sources(&crates_folder().join(folder))) {
        let code = code_of(&file);
        // A factor's scope and the catalogue's help have the word `Host` too.
        let found = effect
            .find_iter(&code)
            .map(|found| found.as_str())
            .find(|word| *word != "Host" || file.starts_with(crates_folder().join("orchestrator")));
        assert_eq!(found, None, "{}", file.display());
    }
}

#[test]
fn nothing_outside_the_workloads_tests_a_workloads_name() {
    let root = crates_folder().join("orchestrator/src");
    let test =
        Regex::new(r#"WorkloadName::[A-Z][a-z]|== "(iperf[23]|testpmd|fio|nginx|redis|memcached)""#).unwrap();
    for file in sources(&root).iter().filter(|file| !file.starts_with(root.join("workload"))) {
        assert_eq!(test.find(&code_of(file)).map(|found| found.as_str()), None, "{}", file.display());
    }
}
