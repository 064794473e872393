//! Runs and reports never mix, lose or give away what is in a user's folders.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use common::{expect, in_repository, iommu_lab, rows};
use itertools::Itertools;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};
use tempfile::tempdir;

const SMALL: &str = "run mtu_sweep --set runs=2 --set mtu=1500 --set iommu=off";

fn children(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).sorted().collect()
}

fn read_json(path: impl AsRef<Path>) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn edit_json(path: impl AsRef<Path>, edit: impl FnOnce(&mut Value)) {
    let mut json = read_json(&path);
    edit(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    expect(0, Command::new("cp").arg("-r").arg(from.as_ref()).arg(to.as_ref()));
}

/// Starts six runs that differ in their MTU at the same moment, and returns how many succeeded.
fn start_together(folder: &Path, options: &str) -> usize {
    let start = |mtu: u32| {
        let line = format!("run mtu_sweep --set runs=1 --set iommu=off --set mtu={mtu} {options}");
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("read -r _; exec \"$0\" {line}"), common::BINARY]).current_dir(folder);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    };
    let mut runs: Vec<Child> = (1500..1506).map(start).collect();
    runs.iter_mut().for_each(|run| drop(run.stdin.take()));
    runs.iter_mut().map(|run| run.wait().unwrap()).filter(|status| status.success()).count()
}

#[track_caller]
fn assert_holds_one_run(run: &Path) {
    let [trial] = &children(run.join("trials"))[..] else { panic!("{} has not one trial", run.display()) };
    let planned = &read_json(run.join("run.json"))["experiment"]["factors"]["mtu"][0];
    assert_eq!(&read_json(trial.join("trial.json"))["requested"]["mtu"], planned);
    assert_eq!(children(run).len(), 4, "{:?}", children(run));
}

#[test]
fn runs_that_start_together_never_share_a_folder() {
    for _ in 0..5 {
        let folder = tempdir().unwrap();
        assert_eq!(start_together(folder.path(), ""), 6);
        let runs = children(folder.path().join("results/mtu_sweep"));
        assert_eq!(runs.len(), 6);
        runs.iter().for_each(|run| assert_holds_one_run(run));

        assert_eq!(start_together(folder.path(), "--out one"), 1);
        assert_holds_one_run(&folder.path().join("one"));
    }
}

#[test]
fn fresh_is_refused_on_the_folder_of_a_live_run() {
    let folder = tempdir().unwrap();
    let mut live = iommu_lab(&folder, "run mtu_sweep --set runs=100 --out run");
    let mut live = live.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(live.stderr.take().unwrap()).lines().map(Result::unwrap);
    lines.find(|line| line.starts_with("[1/")).unwrap();
    kill(Pid::from_raw(live.id().cast_signed()), Signal::SIGSTOP).unwrap();
    let second = iommu_lab(&folder, &format!("{SMALL} --out run --fresh")).output().unwrap();
    live.kill().and_then(|()| live.wait()).unwrap();

    assert_eq!(second.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&second.stderr).contains(&format!("(process {})", live.id())));
    assert_eq!(children(&folder).len(), 1);
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out run --fresh"))).says("the earlier run is now");
}

#[test]
fn fresh_from_within_the_folder_keeps_the_earlier_run_and_moves_no_other_programs() {
    let folder = tempdir().unwrap();
    let run = folder.path().join("run");
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out run")));
    let earlier = read_json(run.join("run.json"));
    expect(0, &mut iommu_lab(&run, &format!("{SMALL} --set seed=1 --out . --fresh")));
    assert_eq!(read_json(children(&folder)[1].join("run.json")), earlier);
    assert_eq!(read_json(run.join("run.json"))["experiment"]["seed"], 1);

    fs::write(run.join("run.json"), r#"{"made_by": "another program"}"#).unwrap();
    expect(2, &mut iommu_lab(&folder, &format!("{SMALL} --out run --fresh"))).says("new or empty folder");
    assert_eq!(children(&folder).len(), 2);
}

#[test]
fn only_a_runs_own_trials_count_and_the_others_are_named() {
    let folder = tempdir().unwrap();
    for out in ["run", "twin", "other --set seed=1"] {
        expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out {out}")));
    }
    let [own, twin, other] =
        ["run", "twin", "other"].map(|run| children(folder.path().join(run).join("trials")));
    let trials = folder.path().join("run/trials");
    copy(&own[0], trials.join("copy"));
    copy(&own[0], trials.join("0123456789abcdef"));
    copy(&other[0], &trials);
    fs::create_dir(trials.join("notes")).unwrap();
    // The twin's trial has the very name of the one that it replaces.
    fs::remove_dir_all(&own[1]).unwrap();
    copy(&twin[1], &trials);

    let report = expect(0, &mut iommu_lab(&folder, "report run"));
    for stray in [Path::new("copy"), Path::new("notes"), Path::new("0123456789abcdef"), &other[0], &twin[1]] {
        report.says(stray.file_name().unwrap().to_str().unwrap());
    }
    assert_eq!(rows(folder.path().join("run/trials.csv")).len(), 1);
    assert!(fs::read_to_string(folder.path().join("run/report.html")).unwrap().contains("are not counted"));
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out run"))).says("resuming");
    assert_eq!(rows(folder.path().join("run/trials.csv")).len(), 2);
}

#[test]
fn a_run_without_an_id_knows_its_trials_by_its_plan() {
    let folder = tempdir().unwrap();
    for out in ["run", "longer --set runs=3", "other --set mtu=9000"] {
        expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out {out}")));
        let run = folder.path().join(out.split(' ').next().unwrap());
        let records = children(run.join("trials")).into_iter().map(|trial| trial.join("trial.json"));
        for file in records.chain([run.join("run.json")]) {
            edit_json(file, |json| _ = json.as_object_mut().unwrap().remove("run_id"));
        }
        if out != "run" {
            copy(run.join("trials"), folder.path().join("run"));
        }
    }
    expect(0, &mut iommu_lab(&folder, "report run")).says("are not counted");
    assert_eq!(rows(folder.path().join("run/trials.csv")).len(), 2);
}

#[test]
fn a_report_replaces_only_a_report_and_is_never_written_under_another_ending() {
    let folder = tempdir().unwrap();
    expect(0, &mut iommu_lab(&folder, &format!("{SMALL} --out run")));
    for name in ["index.html", "report.html", "Makefile"] {
        fs::write(folder.path().join(name), "mine").unwrap();
    }
    for (arguments, file, cause) in [
        ("run --out run/run.json", "run/run.json", "end it in .html"),
        ("run --out fig.pdf", "fig.pdf", "end it in .html"),
        ("run --out index.html", "index.html", "is no report"),
        ("run --out Makefile", "Makefile", "is no report"),
        ("run/trials.csv", "report.html", "is no report"),
    ] {
        let before = fs::read(folder.path().join(file)).ok();
        expect(2, &mut iommu_lab(&folder, &format!("report {arguments}"))).says(cause);
        assert_eq!(fs::read(folder.path().join(file)).ok(), before);
    }
    for (out, file) in [("a.HTM", "a.HTM"), ("a.HTM", "a.HTM"), ("new/", "new/report.html")] {
        expect(0, &mut iommu_lab(&folder, &format!("report run --out {out}")));
        assert!(folder.path().join(file).is_file());
    }
}

#[test]
fn guests_are_not_kept_in_a_folder_whose_files_they_would_replace() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("testbed.toml"), "mine").unwrap();
    let mut up = iommu_lab(&folder, "vm up");
    up.env("PATH", "").env("IOMMU_LAB_CACHE", folder.path().join("cache")).env("IOMMU_LAB_VM_DIR", ".");
    expect(2, &mut up).says("testbed.toml is not the guests'");
    assert_eq!(fs::read_to_string(folder.path().join("testbed.toml")).unwrap(), "mine");
}

#[test]
fn retry_failed_tries_an_unsupported_point_again() {
    let folder = tempdir().unwrap();
    let line = format!("{SMALL} --out run");
    expect(0, &mut iommu_lab(&folder, &line));
    edit_json(children(folder.path().join("run/trials"))[0].join("trial.json"), |trial| {
        (trial["status"], trial["reason"]) = (json!("unsupported"), json!("a tool is missing"));
    });
    expect(0, &mut iommu_lab(&folder, &line)).says("is finished").says("--retry-failed");
    expect(0, &mut iommu_lab(&folder, &format!("{line} --retry-failed")));
    let trials = rows(folder.path().join("run/trials.csv"));
    assert_eq!(trials.iter().map(|row| &row["status"]).collect_vec(), ["ok", "ok"]);
    assert_eq!(children(folder.path().join("run/trials")).len(), 3);
}

#[test]
fn no_report_or_comparison_shows_a_secret_from_a_command_line() {
    let folder = tempdir().unwrap();
    for (name, secret) in [("a", "S3CRET-a"), ("b", "S3CRET-b")] {
        let run = folder.path().join(name);
        copy(in_repository("crates/orchestrator/tests/formats/run-1"), &run);
        edit_json(run.join("run.json"), |manifest| {
            let dut = &mut manifest["hosts"]["dut"];
            dut["cmdline"] =
                json!(format!(r#"ro isolcpus=7 ds=nocloud;s=/{secret} rd.iscsi.password="{secret} S3CRET""#));
            dut["kernel_build"] = json!("#1 SMP ci_token=S3CRET-build");
        });
        for trial in children(run.join("trials")) {
            edit_json(trial.join("trial.json"), |trial| {
                // A CSV lacks the host's command line, and so cannot know this one.
                if name == "b" {
                    trial["warnings"] = json!([format!("a tool saw ds=nocloud;s=/{secret}")]);
                }
                if trial["status"] != "ok" {
                    trial["reason"] = json!("the dut booted 6.1 with `ro rescue=S3CRET-other quiet`");
                }
            });
        }
    }
    let added = r"--set 'cmdline=mine.depth=4 join=S3CRET\,x,mine.depth=8 join=192.0.2.1/S3CRET'";
    fs::write(folder.path().join("e.toml"), "name = 'e'\nruns = 1\n[set]\ncmdline = 'join=S3CRET-file'")
        .unwrap();
    expect(1, &mut iommu_lab(&folder, &format!("run e.toml {added} --out added")));

    for (inputs, kept) in [
        ("a", "isolcpus=7"),
        ("a b --anonymise", "isolcpus=7"),
        ("a/trials.csv", "rescue=hidden-"),
        ("added", "mine.depth=8"),
        ("added --anonymise", "mine.depth=8"),
    ] {
        expect(0, &mut iommu_lab(&folder, &format!("report {inputs} --out page.html")));
        let page = fs::read_to_string(folder.path().join("page.html")).unwrap();
        let leak = page.to_uppercase().find("S3CRET").map(|at| &page[at - 60..at + 20]);
        assert!(leak.is_none() && page.contains(kept), "{inputs}: {leak:?}");
    }
    let compared = expect(0, &mut iommu_lab(&folder, "compare a b"));
    assert!(!compared.says("ds=hidden-").stdout.contains("S3CRET"));
    assert!(fs::read_to_string(folder.path().join("a/trials.csv")).unwrap().contains("S3CRET"));
}
