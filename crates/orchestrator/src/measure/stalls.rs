//! Finds stalls and dips of the goodput within the window.

use iommu_lab_types::{ByteRate, Role, Seconds};
use itertools::Itertools;

use super::Rejection;
use super::goodput::Step;

/// A trial fails if no flow moves for this long.
const STALL_LIMIT: Seconds = Seconds(2.0);
/// Servers change their firewalls for many reasons. A change counts against a trial only if the
/// window's mean rate is below this share of the upper quartile of its steps.
const STEADY_SHARE: f64 = 0.975;

/// Fails if the traffic stood still for long, or dipped while a host's firewall was being changed.
pub(super) fn check_steps(steps: &[Step], changed_firewall: Option<Role>) -> Result<(), Rejection> {
    let rates = steps.iter().map(|step| step.goodput.0).sorted_by(f64::total_cmp).collect_vec();
    let (Some(fastest), Some(upper_quartile)) = (rates.last(), rates.get(rates.len() * 3 / 4)) else {
        return Ok(());
    };
    let stall = longest_stall(steps, ByteRate(*fastest));
    if stall.0 >= STALL_LIMIT.0 {
        let hint = match changed_firewall {
            Some(role) => format!(", and the {role}'s firewall was changed"),
            None => "; a firewall, a switch or the mode itself can cause that".into(),
        };
        return Err(Rejection::Failed(format!("no flow moved for {:.0} s of the window{hint}", stall.0)));
    }
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    let is_steady = steps.len() > 1 && mean >= upper_quartile * STEADY_SHARE;
    match changed_firewall {
        Some(role) if !is_steady => Err(Rejection::Failed(format!(
            "the {role}'s firewall was changed during the trial, and the traffic did not hold steady"
        ))),
        _ => Ok(()),
    }
}

/// A stall covers some idle steps. It also reaches into the step on each side of them, by the share
/// that this step falls short of the `fastest` one.
fn longest_stall(steps: &[Step], fastest: ByteRate) -> Seconds {
    let stretches = steps.chunk_by(|a, b| a.is_idle() == b.is_idle()).collect_vec();
    let mut longest = 0.0_f64;
    for (index, stretch) in stretches.iter().enumerate() {
        if !stretch.iter().all(Step::is_idle) {
            continue;
        }
        let step_before = index.checked_sub(1).and_then(|earlier| stretches.get(earlier)?.last());
        let step_after = stretches.get(index + 1).and_then(|later| later.first());
        let idle: f64 = stretch.iter().map(|step| step.length.0).sum();
        let partly_idle: f64 =
            step_before.into_iter().chain(step_after).map(|step| step.shortfall(fastest).0).sum();
        longest = longest.max(idle + partly_idle);
    }
    Seconds(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(rates: &[f64], changed_firewall: Option<Role>) -> String {
        let steps = rates.iter().map(|rate| Step { length: Seconds(1.0), goodput: ByteRate(*rate) });
        check_steps(&steps.collect_vec(), changed_firewall)
            .map_or_else(|rejection| rejection.into_status().1, |()| "ok".into())
    }

    #[test]
    fn two_seconds_without_data_fail_wherever_the_steps_cut_them() {
        assert!(verdict(&[10.0, 0.0, 0.0, 10.0], None).starts_with("no flow moved for 2 s"));
        assert!(verdict(&[10.0, 4.0, 0.0, 5.0, 10.0], None).starts_with("no flow moved for 2 s"));
        assert!(verdict(&[0.0, 0.0, 0.0, 9.0], None).starts_with("no flow moved for 3 s"));
        assert_eq!(verdict(&[10.0, 8.0, 0.0, 9.0, 10.0], None), "ok");
        assert_eq!(verdict(&[10.0, 1.0, 1.0, 1.0], None), "ok");
    }

    #[test]
    fn a_changed_firewall_counts_only_beside_a_dip() {
        assert_eq!(verdict(&[10.0, 9.5, 10.0], Some(Role::Dut)), "ok");
        assert!(verdict(&[10.0, 9.1, 10.0], Some(Role::Dut)).contains("firewall was changed"));
    }
}
