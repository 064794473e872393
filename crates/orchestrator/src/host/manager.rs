//! Takes the NIC away from NetworkManager or systemd-networkd, either of which would undo a point's settings.

use anyhow::{Result, bail};

use super::{Host, Knob};

/// Returns the name of the manager that has the NIC, if any has. Changes nothing.
pub async fn of_nic(host: &mut Host) -> Result<Option<String>> {
    if !host.machine.has_systemd {
        return Ok(None);
    }
    read(host, Knob::Manager(host.machine.interface.name.clone())).await
}

/// Journals who has the NIC, and with which profile. That is done before the first reboot, which forgets a
/// profile that was brought up by hand, and that a NIC was made unmanaged by hand.
pub async fn journal_as_found(host: &mut Host) -> Result<()> {
    if !host.machine.has_systemd {
        return Ok(());
    }
    let name = host.machine.interface.name.clone();
    let mut knobs = vec![Knob::Manager(name.clone())];
    if read(host, Knob::Profile(name.clone())).await?.is_some() {
        knobs.push(Knob::Profile(name));
    }
    host.knobs().save(&knobs).await
}

/// Makes the NIC unmanaged until the next boot, and journals that. Returns false if no manager had it.
pub async fn take_nic(host: &mut Host) -> Result<bool> {
    let Some(manager) = of_nic(host).await? else { return Ok(false) };
    let name = host.machine.interface.name.clone();
    let unmanaged = [Knob::Manager(name.clone()).at(Knob::NONE)];
    if let Some((_, problem)) = host.knobs().set(&unmanaged).await?.mismatch(&unmanaged) {
        bail!(
            "cannot take {name} away from {manager} on the {}: {problem}; make it unmanaged there",
            host.role()
        );
    }
    Ok(true)
}

async fn read(host: &mut Host, knob: Knob) -> Result<Option<String>> {
    let value = host.knobs().read(&[knob]).await?.values.pop().flatten();
    Ok(value.filter(|value| value != Knob::NONE))
}
