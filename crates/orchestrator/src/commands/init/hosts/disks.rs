//! Proposes a disk to test.

use anyhow::Result;
use itertools::Itertools;

use super::line;
use crate::base::ui;
use crate::host::Host;
use crate::host::inventory::{DeviceKind, Inventory};

pub struct Offer {
    name: String,
    serial: String,
    /// The first of its uses, if it has any.
    user: Option<String>,
}

impl Offer {
    pub fn is_free(&self) -> bool {
        self.user.is_none()
    }
}

/// Returns the disks that have a serial number: the free ones first, and of those the NVMe ones.
pub async fn offers(host: &mut Host) -> Result<Vec<Offer>> {
    let devices = Inventory::of(host).await?.devices.into_iter();
    let disks = devices.filter(|device| device.kind == DeviceKind::Disk && !device.serial.is_empty());
    let mut offers = Vec::new();
    // A serial number stands for its disk's first namespace.
    for listed in disks.unique_by(|disk| disk.serial.clone()) {
        let user = host.inspect().disk_users(&listed.name).await?.into_iter().next();
        offers.push(Offer { name: listed.name, serial: listed.serial, user });
    }
    offers.sort_by_key(|offer| (!offer.is_free(), !offer.name.starts_with("nvme")));
    Ok(offers)
}

/// Returns a line of the testbed file for each disk. All but the first free one are comments.
pub fn lines(offers: &[Offer]) -> Vec<String> {
    let lines = offers.iter().enumerate().map(|(index, Offer { name, serial, user })| match user {
        None if index == 0 => {
            ui::note(format_args!("proposed disk: {serial} ({name})"));
            line("disk", serial, &format!("{name}; it is only read"))
        }
        None => line("# disk", serial, name),
        Some(user) => line("# disk", serial, &format!("in use: {user}")),
    });
    lines.collect()
}
