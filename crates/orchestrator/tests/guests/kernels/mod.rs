//! `iommu-lab kernel`, and the bundled kernels themselves.

mod building;
mod installing;
mod mechanisms;
mod safety;

use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::pair::Guests;

fn with_bundled_kernels(guests: Guests) -> Guests {
    guests.expect(0, "kernel build fands");
    guests.expect(0, "kernel install fands");
    guests
}

/// Leaves the DUT in a point's boot, by killing a run in its first trial. `restore` ends that.
fn boot(guests: &Guests, settings: &str) {
    let line = format!(
        "run brief.toml --testbed vm --set duration=5m --set rate_gbps=0.01 {settings} --out held --fresh"
    );
    let mut run = guests.command(&line).stdout(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(300);
    let succeeds = |script: &str| guests.command("vm ssh generator").arg(script).status().unwrap().success();
    // The preflight has a flow too, but only a trial's lasts.
    while !succeeds("flow=$(pgrep -o iperf) && sleep 8 && kill -0 $flow") {
        assert!(Instant::now() < deadline && run.try_wait().unwrap().is_none(), "no trial began");
        sleep(Duration::from_secs(2));
    }
    run.kill().unwrap();
    run.wait().unwrap();
    while succeeds("pgrep iperf >/dev/null") {
        assert!(Instant::now() < deadline, "the killed run's traffic goes on");
        sleep(Duration::from_secs(1));
    }
    assert!(guests.sh("dut", "uname -r").contains("-lab-"));
}
