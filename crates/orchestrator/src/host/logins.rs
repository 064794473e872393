//! Other people on a host, whose work a reboot would end.

use anyhow::Result;
use itertools::Itertools;

use super::Host;
use crate::shell::{Command, Sections};
use crate::trouble::fatal;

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

    /// Fails if a reboot would end another user's login, unless we were told to go on.
    pub async fn spare_other_users(&mut self) -> Result<()> {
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
