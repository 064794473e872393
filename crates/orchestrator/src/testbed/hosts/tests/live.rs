//! What is decided of a live switch before any host is changed.

use super::*;

fn live(modes: &str) -> Lab {
    let mut lab = Lab::new(&[("iommu", modes)]);
    lab.experiment.switch = iommu_lab_types::ModeSwitch::Live;
    lab.plan = Plan::new(&lab.experiment);
    lab
}

#[test]
fn live_modes_are_shuffled_within_each_round_and_off_takes_the_last_boot() {
    let Lab { plan, .. } = live("off,passthrough,lazy,strict");
    let [found_boot, off] = &plan.groups[..] else { panic!("{plan:?}") };
    assert_eq!((found_boot.reboots.len(), off.reboots.len(), plan.reboots()), (0, 1, 2));
    let orders = found_boot.trials.chunks(3).map(|round| round.iter().map(|trial| trial.point).collect_vec());
    let orders = orders.collect_vec();
    assert!(orders.iter().all(|round| round.iter().sorted().eq(&[1, 2, 3])) && !orders.iter().all_equal());
}

#[tokio::test]
async fn the_nic_that_carries_ssh_is_never_switched() {
    let lab = live("lazy,strict");
    lab.dut.set("ssh_nics", "ens1");
    let refusal = lab.connect().await.prepare(&lab.plan).await.unwrap_err().to_string();
    assert!(refusal.contains("carries the SSH connection, so `switch=live`"), "{refusal}");
    assert_eq!(lab.dut.changes(), []);
}
