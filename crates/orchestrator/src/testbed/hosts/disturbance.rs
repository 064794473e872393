//! Tells a trial that something else disturbed from one whose traffic stalled by itself.
//!
//! Only evidence from outside the figures leads to another attempt. An IOMMU mode can itself stall
//! flows, and repeating a trial for its figures would select the results.

use anyhow::{Result, bail};
use iommu_lab_counters::monitor::NicChange;
use iommu_lab_types::{ByteRate, Role, Seconds};
use itertools::Itertools;
use tokio::join;

use super::LabSession;
use super::session::HostSession;
use super::window::Window;
use crate::base::error::{RunError, both};

/// A trial fails if no flow moves for this long.
const LONGEST_STALL: Seconds = Seconds(2.0);
/// Servers change their firewalls for many reasons. One change counts against a trial only if the
/// window's mean rate is below this share of the upper quartile of its steps.
const STEADY_SHARE: f64 = 0.975;

/// The goodput between two neighbouring edges of a window.
#[derive(Debug, Clone, Copy)]
pub(super) struct Step {
    pub length: Seconds,
    pub goodput: ByteRate,
}

/// The error that has a trial tried again after this change.
pub(super) fn disturbed(role: Role, change: NicChange) -> anyhow::Error {
    let cause = match change {
        NicChange::LinkDown => {
            format!("the {role}'s link went down during the trial; check the cable and the switch")
        }
        NicChange::AddressRemoved => format!(
            "the {role}'s NIC lost its address during the trial; if NetworkManager or systemd-networkd manages it, make it unmanaged"
        ),
        NicChange::Mtu(mtu) => format!("something set the {role}'s MTU to {mtu} during the trial"),
    };
    RunError::Transient(cause).into()
}

/// The host whose link went down between the window's edges. The kernel counts even a flap that is
/// too short to be announced.
pub(super) fn flapped_link(window: &Window) -> Option<Role> {
    let span = window.whole();
    let hosts = [(Role::Dut, span.dut), (Role::Generator, span.generator)];
    let has_flapped =
        |[open, close]: [Option<u64>; 2]| open.zip(close).is_some_and(|(then, now)| then != now);
    hosts
        .into_iter()
        .find(|(_, edges)| has_flapped(edges.map(|edge| edge.carrier_changes)))
        .map(|(role, _)| role)
}

impl LabSession<'_> {
    /// Reads both NICs after a failure, so that the next trial sets up whatever they have lost.
    /// Returns a change since the last reading, which no monitor sees if it came between two trials.
    pub(super) async fn look_for_nic_change(&mut self) -> Result<Option<(Role, NicChange)>> {
        let look = async |session: &mut HostSession<'_>| {
            let before = session.base.nic.clone();
            session.refresh().await?;
            let (now, address) = (&session.base.nic, &session.base.address);
            let change = if before.has_carrier && !now.has_carrier {
                Some(NicChange::LinkDown)
            } else if before.ipv4.contains(address) && !now.ipv4.contains(address) {
                Some(NicChange::AddressRemoved)
            } else {
                (before.settings.mtu != now.settings.mtu).then_some(NicChange::Mtu(now.settings.mtu))
            };
            Ok(change.map(|change| (session.role(), change)))
        };
        *self.is_link_checked = false;
        let (dut, generator) = both(join!(look(&mut self.dut), look(&mut self.generator)))?;
        Ok(dut.or(generator))
    }
}

/// Fails if the traffic stood still for long, or dipped while this host's firewall was being changed.
pub(super) fn check_steps(steps: &[Step], changed_firewall: Option<Role>) -> Result<()> {
    let rates = steps.iter().map(|step| step.goodput.0).sorted_by(f64::total_cmp).collect_vec();
    let (Some(fastest), Some(upper_quartile)) = (rates.last(), rates.get(rates.len() * 3 / 4)) else {
        return Ok(());
    };
    let stall = longest_stall(steps, ByteRate(*fastest));
    let mean = rates.iter().sum::<f64>() / rates.len() as f64;
    let is_steady = steps.len() > 1 && mean >= upper_quartile * STEADY_SHARE;
    match changed_firewall {
        Some(role) if stall.0 >= LONGEST_STALL.0 => {
            bail!("no flow moved for {:.0} s of the window, and the {role}'s firewall was changed", stall.0)
        }
        None if stall.0 >= LONGEST_STALL.0 => bail!(
            "no flow moved for {:.0} s of the window; a firewall, a switch or the mode itself can cause that",
            stall.0
        ),
        Some(role) if !is_steady => {
            bail!("the {role}'s firewall was changed during the trial, and the traffic did not hold steady")
        }
        _ => Ok(()),
    }
}

/// A stall covers some whole steps, and as much of the two beside them as those fall short of `fastest`.
fn longest_stall(steps: &[Step], fastest: ByteRate) -> Seconds {
    let shortfall = |step: &Step| step.length.0 * (1.0 - step.goodput.0 / fastest.0);
    let runs = steps.chunk_by(|a, b| (a.goodput.0 == 0.0) == (b.goodput.0 == 0.0)).collect_vec();
    let stalls = runs.iter().enumerate().filter(|(_, run)| run.iter().all(|step| step.goodput.0 == 0.0));
    let lengths = stalls.map(|(place, run)| {
        let before = place.checked_sub(1).and_then(|earlier| runs.get(earlier)?.last());
        let after = runs.get(place + 1).and_then(|later| later.first());
        let whole: f64 = run.iter().map(|step| step.length.0).sum();
        whole + before.into_iter().chain(after).map(shortfall).sum::<f64>()
    });
    Seconds(lengths.fold(0.0, f64::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(rates: &[f64], changed_firewall: Option<Role>) -> String {
        let steps = rates.iter().map(|rate| Step { length: Seconds(1.0), goodput: ByteRate(*rate) });
        check_steps(&steps.collect_vec(), changed_firewall)
            .map_or_else(|error| error.to_string(), |()| "ok".into())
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
