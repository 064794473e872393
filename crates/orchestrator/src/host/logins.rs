//! Other people on a host, whose work a reboot would end.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use super::Host;
use crate::base::error::fatal;
use crate::base::ui;
use crate::shell::{Command, Sections};

const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_secs(2);

impl Host {
    /// The accounts that are logged in, apart from the one that we use.
    pub async fn other_users(&mut self) -> Result<Vec<String>> {
        let output = self.run(Command::new("list the logins", include_str!("scripts/logins.sh"))).await?;
        let found = Sections::of(&output);
        Ok(found
            .words("accounts")
            .filter(|name| *name != found.get("own"))
            .unique()
            .map(Into::into)
            .collect())
    }

    /// Gives a brief login, such as a monitor's or a backup's, the time to end.
    pub(super) async fn outwait_other_users(&mut self) -> Result<()> {
        let deadline = Instant::now() + PATIENCE;
        while !self.config.ignore_logins && Instant::now() < deadline && !self.other_users().await?.is_empty()
        {
            ui::warn(format_args!(
                "another user is logged in to the {}; waiting up to {}",
                self.role(),
                ui::roughly(PATIENCE)
            ));
            sleep(POLL).await;
        }
        self.fail_if_others_logged_in().await
    }

    /// Fails if a reboot would end another user's login, unless we were told to go on.
    pub async fn fail_if_others_logged_in(&mut self) -> Result<()> {
        if self.config.ignore_logins {
            return Ok(());
        }
        match self.other_users().await?.join(", ") {
            nobody if nobody.is_empty() => Ok(()),
            users => Err(fatal(format!(
                "the {} is not rebooted while others are logged in ({users}); wait for them, or add --ignore-logins",
                self.role()
            ))),
        }
    }
}
