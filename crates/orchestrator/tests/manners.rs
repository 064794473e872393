//! What is expected of any command: quiet, colours, pipes, completions and man pages.
#![allow(clippy::unwrap_used, clippy::panic)]

mod common;

use std::process::Command;
use std::{fs, io};

use common::{expect, iommu_lab};
use tempfile::TempDir;

const BRIEF: &str = "run mtu_sweep --set runs=1 --set mtu=9000 --set duration=1s --set warmup=0";

#[test]
fn quiet_keeps_the_results_and_that_they_are_simulated() {
    let folder = TempDir::new().unwrap();
    let usual = expect(0, &mut iommu_lab(&folder, BRIEF));
    let quiet = expect(0, &mut iommu_lab(&folder, &format!("{BRIEF} --quiet")));
    let (places, results): (Vec<_>, Vec<_>) =
        quiet.stdout.lines().partition(|line| line.starts_with("results: "));
    assert_eq!((places.len(), results), (1, usual.says("[3/3]").stdout.lines().collect()));
    quiet.says("nothing was measured");
    assert!(!quiet.stderr.contains("[3/3]"));
    assert_eq!(expect(0, &mut iommu_lab(&folder, "-q report")).says("report.html").stderr, "");
    expect(2, &mut iommu_lab(&folder, "-q run nothing")).says("error: ");
}

#[test]
fn no_color_turns_colours_off() {
    let is_coloured = |line: &str, no_color: &str| {
        let output =
            iommu_lab("/", line).env("CLICOLOR_FORCE", "1").env("NO_COLOR", no_color).output().unwrap();
        [output.stdout, output.stderr].concat().contains(&0x1b)
    };
    for line in ["--help", "run --slip"] {
        assert!(is_coloured(line, "") && !is_coloured(line, "1"), "{line}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_costs_no_result() {
    let folder = TempDir::new().unwrap();
    let run = format!("{BRIEF} --out out");
    for line in ["--help", "list", "schema experiment", "completions bash", &run, "report out"] {
        let (_, pipe) = io::pipe().unwrap();
        let status = iommu_lab(&folder, line).stdout(pipe.try_clone().unwrap()).stderr(pipe).status();
        assert!(status.unwrap().success(), "{line}");
    }
    assert!(["summary.csv", "report.html"].iter().all(|file| folder.path().join("out").join(file).exists()));
}

#[test]
fn bash_completes_commands_and_flags_and_each_command_has_a_man_page() {
    let folder = TempDir::new().unwrap();
    let script = expect(0, &mut iommu_lab(&folder, "completions bash")).stdout;
    fs::write(folder.path().join("script"), script).unwrap();
    for (words, completed) in [("fit", "fit-model"), ("run --dry", "--dry-run"), ("vm do", "down")] {
        let ask = format!(
            "source ./script; COMP_WORDS=(iommu-lab {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); \
             $(complete -p iommu-lab | grep -o '_iommu[^ ]*') iommu-lab \"${{COMP_WORDS[-1]}}\" \"${{COMP_WORDS[-2]}}\"; echo \"${{COMPREPLY[*]}}\""
        );
        let offered = expect(0, Command::new("bash").current_dir(&folder).args(["-c", &ask])).stdout;
        assert_eq!(offered.trim(), completed);
    }
    expect(0, &mut iommu_lab(&folder, "man pages"));
    let page = |name: &str| fs::read_to_string(folder.path().join("pages").join(name)).unwrap();
    assert!(page("iommu-lab.1").contains("Exit status") && page("iommu-lab-run.1").contains("rx_ring"));
}
