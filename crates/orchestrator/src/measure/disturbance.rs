//! Finds out whether something else changed a host's NIC or firewall during a trial, or held up its readings.
//!
//! Only evidence from outside the figures leads to another attempt. An IOMMU mode can itself stall
//! flows, so repeating a trial for its figures would select the results.

use std::net::Ipv4Addr;

use iommu_lab_counters::monitor::{self, NicChange};
use iommu_lab_types::Role;

use super::file_names::{self, Moment};
use super::snapshot::Interval;
use super::window::read_one;
use super::{ParsedTrial, Rejection};
use crate::base::raw_files::RawFiles;

/// Returns the first change that a host's monitor saw of a NIC with this address and MTU.
pub fn announced_change(files: &RawFiles, role: Role, address: Ipv4Addr, mtu: u32) -> Option<NicChange> {
    monitor::nic_change(files.text(&file_names::changes(role)), address, mtu)
}

/// Whether a host's link went down between the opening and the close of the window.
pub fn has_link_flapped(files: &RawFiles, role: Role, nic: &str) -> bool {
    match [Moment::Open, Moment::Close].map(|moment| read_one(files, role, moment, nic)) {
        [Ok(start), Ok(end)] => Interval { start: &start, end: &end }.has_link_flapped(),
        _ => false,
    }
}

/// Returns a change of either NIC that interrupted or reshaped the traffic.
pub(super) fn nic_change(trial: &ParsedTrial<'_>) -> Option<(Role, NicChange)> {
    let announced = |role| {
        let host = trial.setup.host(role)?;
        Some((role, announced_change(trial.files, role, host.address, host.mtu)?))
    };
    let flapped = Role::BOTH
        .into_iter()
        .find(|role| trial.window.whole().on(*role).is_some_and(Interval::has_link_flapped));
    Role::BOTH.into_iter().find_map(announced).or(flapped.map(|role| (role, NicChange::LinkDown)))
}

/// Returns the host whose firewall was changed during the trial.
pub(super) fn changed_firewall(files: &RawFiles) -> Option<Role> {
    Role::BOTH.into_iter().find(|role| monitor::has_firewall_changed(files.text(&file_names::changes(*role))))
}

/// Rejects a trial whose window has no known length, in such a way that a run tries it again.
pub(super) fn check_edges(trial: &ParsedTrial<'_>) -> Result<(), Rejection> {
    // With TCP, no rate of the traffic comes from the generator's counts.
    let mut counting =
        Role::BOTH.into_iter().filter(|role| *role == Role::Dut || !trial.setup.traffic.goodput.is_tcp());
    let Some(role) = counting.find(|role| trial.window.has_delayed_edge(*role)) else {
        return Ok(());
    };
    Err(Rejection::Disturbed(format!(
        "the {role} stalled while its counters were read, so the window's length is in doubt; \
         stop what else loads or pauses it, or raise `duration`"
    )))
}

/// Rejects a trial for this change, in such a way that a run tries it again.
pub fn rejection(role: Role, change: NicChange) -> Rejection {
    Rejection::Disturbed(match change {
        NicChange::LinkDown => {
            format!("the {role}'s link went down during the trial; check the cable and the switch")
        }
        NicChange::AddressRemoved => format!(
            "the {role}'s NIC lost its address during the trial; if NetworkManager or systemd-networkd manages it, make it unmanaged"
        ),
        NicChange::Mtu(mtu) => format!("something set the {role}'s MTU to {mtu} during the trial"),
    })
}
