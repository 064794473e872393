//! Work on a host that a reboot must not cut short: a package upgrade, or a program that inhibits shutdown.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::time::{Instant, sleep};

use crate::base::error::fatal;
use crate::base::{interrupt, ui};
use crate::host::Host;
use crate::shell::{Command, Sections};

const SCRIPT: &str = include_str!("../scripts/reboot-blockers.sh");
/// apt holds the first between its calls of dpkg. dnf and zypper hold one of rpm's for a whole transaction.
const PACKAGE_LOCKS: [&str; 4] = [
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
];
const POLL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RebootBlocker {
    /// By the process that holds the package database.
    PackageManager(String),
    /// One of logind's, in the mode `block`.
    Inhibitor { who: String, why: String, is_roots: bool },
}

/// What a reboot is for, which decides whether Ctrl-C and `--until` end the wait for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum RebootPurpose {
    Measuring,
    Restoring,
}

impl RebootBlocker {
    /// `--ignore-logins` covers what belongs to a login, such as a desktop session's inhibitor. It never
    /// covers the system's own work, such as a firmware update.
    pub fn belongs_to_a_login(&self) -> bool {
        matches!(self, Self::Inhibitor { is_roots: false, .. })
    }

    fn all_in(found: &Sections<'_>) -> Vec<Self> {
        let holders = found.get("lock_holders").lines().unique();
        let package_managers = holders.map(|holder| Self::PackageManager(holder.to_owned()));
        // busctl prints the reply's signature and length, and then six fields for each inhibitor.
        let fields = shlex::split(found.get("inhibitors")).unwrap_or_default();
        let inhibitors = fields.into_iter().skip(2).tuples().filter_map(|(what, who, why, mode, user, _)| {
            let blocks = mode == "block" && what.split(':').contains(&"shutdown");
            blocks.then(|| Self::Inhibitor { who, why, is_roots: user == "0" })
        });
        package_managers.chain(inhibitors).collect()
    }
}

impl fmt::Display for RebootBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PackageManager(holder) => write!(f, "a package manager is at work ({holder})"),
            Self::Inhibitor { who, why, .. } => write!(f, "{who} inhibits shutdown ({why})"),
        }
    }
}

impl Host {
    pub async fn reboot_blockers(&mut self) -> Result<Vec<RebootBlocker>> {
        let output =
            self.run(Command::new("look for work that blocks a reboot", SCRIPT).args(PACKAGE_LOCKS)).await?;
        Ok(RebootBlocker::all_in(&Sections::of(&output)))
    }

    /// Waits up to `boot_timeout` until nothing blocks a reboot.
    pub async fn wait_until_rebootable(&mut self) -> Result<()> {
        self.outwait_reboot_blockers(RebootPurpose::Measuring).await.map(drop)
    }

    /// Returns the blockers that `--ignore-logins` overrules.
    pub(super) async fn outwait_reboot_blockers(
        &mut self,
        purpose: RebootPurpose,
    ) -> Result<Vec<RebootBlocker>> {
        let (role, patience) = (self.role(), self.config.boot_timeout);
        let deadline = Instant::now() + patience;
        loop {
            let (overruled, binding): (Vec<_>, Vec<_>) = self
                .reboot_blockers()
                .await?
                .into_iter()
                .partition(|blocker| self.config.ignore_logins && blocker.belongs_to_a_login());
            if binding.is_empty() {
                return Ok(overruled);
            }
            let (causes, patience) = (binding.iter().join(" and "), ui::roughly(patience));
            if Instant::now() >= deadline {
                let can_overrule = binding.iter().all(RebootBlocker::belongs_to_a_login);
                let or_overrule = if can_overrule { ", or add --ignore-logins" } else { "" };
                return Err(fatal(format!(
                    "the {role} is not rebooted while {causes}, which has lasted {patience}; wait for it to end{or_overrule}"
                )));
            }
            ui::warn(format_args!("on the {role}, {causes}; waiting up to {patience} before rebooting"));
            self.keep_hold(self.longest_absence()).await?;
            purpose.pause().await?;
        }
    }
}

impl RebootPurpose {
    pub(super) async fn pause(self) -> Result<()> {
        match self {
            Self::Measuring => interrupt::sleep(POLL).await?,
            Self::Restoring => sleep(POLL).await,
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Stdio;

    use proptest::prelude::*;

    use super::*;
    use crate::shell::scripted::sections;
    use crate::shell::with_prelude;

    #[test]
    #[ignore = "needs dpkg"]
    fn the_real_dpkg_blocks_a_reboot_for_as_long_as_it_holds_its_lock() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("status"), "").unwrap();
        std::fs::create_dir(folder.path().join("updates")).unwrap();
        let package_managers = || {
            let locks = ["lock-frontend", "lock"].map(|name| folder.path().join(name));
            let mut shell = std::process::Command::new("sh");
            let output = shell.args(["-c", &with_prelude(SCRIPT), "sh"]).args(locks).output().unwrap();
            let mut blockers =
                RebootBlocker::all_in(&Sections::of(&String::from_utf8(output.stdout).unwrap()));
            blockers.retain(|blocker| matches!(blocker, RebootBlocker::PackageManager(_)));
            blockers
        };
        assert_eq!(package_managers(), []);

        let mut dpkg = std::process::Command::new("dpkg")
            .arg(format!("--admindir={}", folder.path().display()))
            .args(["--log=/dev/null", "--force-not-root", "--set-selections"])
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        // dpkg locks before it reads, so it has the lock once it has taken more than a pipe holds.
        dpkg.stdin.as_mut().unwrap().write_all(&vec![b'\n'; 2 << 20]).unwrap();
        assert_eq!(
            package_managers(),
            [RebootBlocker::PackageManager(format!("dpkg, process {}", dpkg.id()))]
        );

        assert!(dpkg.wait().unwrap().success());
        assert!(folder.path().join("lock").exists());
        assert_eq!(package_managers(), []);
    }

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        #[test]
        fn only_a_block_of_shutdown_counts_whatever_its_reason_says(
            what in "(sleep|shutdown|sleep:shutdown|handle-power-key)",
            mode in "(block|block-weak|delay)",
            why in "( |block|shutdown|\"|\\\\|0){0,6}",
        ) {
            let reply = format!("a(ssssuu) 2 \"sleep\" \"a b\" \"\" \"delay\" 0 7 {what:?} \"fwupd\" {why:?} {mode:?} 0 9");
            let found = RebootBlocker::all_in(&Sections::of(&sections(&[("inhibitors", &reply)])));
            let blocks = what.ends_with("shutdown") && mode == "block";
            let expected = RebootBlocker::Inhibitor { who: "fwupd".into(), why, is_roots: true };
            prop_assert_eq!(found, Vec::from_iter(blocks.then_some(expected)));
        }
    }
}
