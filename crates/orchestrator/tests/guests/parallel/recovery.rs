//! Hosts come back after a controller was killed, and after their link came up for the first time.

use std::process::Stdio;
use std::time::Duration;

use crate::common::{expect, rows};
use crate::pair::{Guests, cells};

#[test]
#[ignore = "needs QEMU guests"]
fn a_login_holds_a_reboot_back_and_a_controller_killed_during_one_resumes() {
    let guests = Guests::up();
    let before = guests.state();
    let line = "run brief.toml --set iommu=strict --set mtu=4000";
    // The run logs in as lab, so this login of root's is another user's.
    let mut login =
        guests.command("vm ssh dut cat").stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    guests.sh("dut", "timeout 60 sh -c 'until pgrep -x cat; do sleep 1; done'");
    guests.expect(1, line).says("others are logged in (root)").says("--ignore-logins");

    let line = format!("{line} --out run");
    let mut run = guests
        .command(&format!("{line} --testbed vm --ignore-logins"))
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    while !guests.read("guests/dut.console").contains("Restarting system") {
        assert_eq!(run.try_wait().unwrap(), None);
        std::thread::sleep(Duration::from_millis(100));
    }
    for process in [&mut run, &mut login] {
        process.kill().and_then(|()| process.wait()).unwrap();
    }
    // As a file, the testbed is waited for as servers are.
    let resumed = expect(0, &mut guests.command(&format!("{line} --testbed guests/testbed.toml")));
    resumed.says("resuming").says("an earlier run left the dut changed");
    assert_eq!(cells(&rows(guests.path("run/trials.csv")), &["iommu", "mtu", "status"]), ["strict 4000 ok"]);
    assert_eq!(guests.state(), before);
}

#[test]
#[ignore = "needs QEMU guests, and takes long"]
fn slow_interrupts_that_come_with_the_link_go_back_to_their_cpus() {
    let guests = Guests::up();
    // e1000e asks for its interrupts when the link first comes up.
    let affinities =
        "for irq in $(ls /sys/class/net/eth1/device/msi_irqs); do cat /proc/irq/$irq/smp_affinity_list; done";
    let rebind = "device=$(basename $(readlink /sys/class/net/eth1/device)); cd /sys/bus/pci/drivers/e1000e; \
        echo $device >unbind; echo $device >bind; ip address add 10.200.0.1/24 dev eth1";
    assert_eq!(guests.sh("dut", &format!("{rebind}; {affinities}; true")), "");

    assert_eq!(cells(&guests.trials(0, "brief.toml --set cores=1"), &["status"]), ["ok"]);
    assert_eq!(guests.sh("dut", &format!("ip link set eth1 up; {affinities}")), "0-1\n".repeat(3));
}
