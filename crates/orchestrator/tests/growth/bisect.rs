//! `examples/bisect.sh`, under the real `git bisect run`. The build's stand-in names one of the simulator's kernels.

use std::fs;
use std::process::Command;

use crate::Desk;
use crate::common::{BINARY, expect, in_repository};

#[test]
fn git_bisect_finds_the_slow_commit_past_those_that_do_not_build_or_run() {
    let desk = Desk::new();
    let options =
        "--testbed sim:cascadelake-100g --set iommu=strict --set mtu=4000 --set flows=20 --set runs=4";
    desk.run(0, &format!("run small.toml {options} --set kernel=fands --out good"));
    fs::create_dir(desk.path("linux")).unwrap();
    let git = |status, line: &str| {
        let mut git = Command::new("git");
        git.current_dir(desk.path("linux"))
            .env("IOMMU_LAB", BINARY)
            .env("GIT_CONFIG_GLOBAL", "/dev/null")
            .env("LC_ALL", "C");
        expect(
            status,
            git.args(["-c", "user.name=test", "-c", "user.email=test@localhost"])
                .args(shlex::split(line).unwrap()),
        )
    };
    git(0, "init");
    let builds = [
        "echo fands",
        "echo fands",
        "echo fands",
        "echo stock",
        "echo unknown",
        "false",
        "echo unknown",
        "echo stock",
        "echo stock",
        "echo stock",
    ];
    for (number, build) in builds.iter().enumerate() {
        fs::write(desk.path("linux/build"), format!("echo compiling {number}\n{build}\n")).unwrap();
        git(0, "add build");
        git(0, &format!("commit -m change-{number}"));
    }
    git(0, "bisect start HEAD HEAD~9");
    let script = in_repository("examples/bisect.sh");
    let found =
        git(0, &format!("bisect run {} ../good ../small.toml 'sh build' {options}", script.display()));
    found.says("skipped: ").says("is the first bad commit");
    assert_eq!(git(0, "log -1 --format=%s refs/bisect/bad").stdout, "change-3\n");

    let step = |status, build: &str| {
        let mut step = Command::new(&script);
        step.current_dir(desk.path("linux")).env("IOMMU_LAB", BINARY).args([
            "../good",
            "../small.toml",
            build,
        ]);
        expect(status, step.args(options.split(' ')))
    };
    step(125, "false").says("does not build");
    step(125, "echo unknown").says("cannot run the experiment");
    step(255, "true").says("no kernel release");
    desk.edit("good/run.json", |json| json["hosts"]["simulator"]["machine"] = "other".into());
    step(255, "echo fands").says("another testbed");
    fs::remove_file(desk.path("small.toml")).unwrap();
    step(255, "echo fands").says("not this commit's");
}
