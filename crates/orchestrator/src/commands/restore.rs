//! `iommu-lab restore`.

use anyhow::Result;

use crate::cli::RestoreArgs;
use crate::testbed::vm::Guests;
use crate::testbed::{Choice, Hosts};
use crate::ui;

pub async fn run(args: &RestoreArgs) -> Result<()> {
    let config = match Choice::require(Choice::of(args.testbed.testbed.as_deref())?)? {
        Choice::File(config) => *config,
        Choice::Vm => match Guests::kept()? {
            Some(guests) => guests.config()?,
            None => return ui::result("no guests are running; nothing to restore"),
        },
    };
    let mut hosts = Hosts::over_ssh(config, None).await?;
    let restored = hosts.restore_leftovers(args.force).await;
    let released = hosts.release().await;
    ui::result(if restored? { "the hosts are restored" } else { "nothing to restore" })?;
    released
}
