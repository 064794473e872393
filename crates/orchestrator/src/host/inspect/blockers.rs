//! Work on a host that a reboot must not cut short: a package upgrade, or a program that inhibits shutdown.

use std::fmt;

use itertools::Itertools;

use crate::shell::Sections;

/// The files that package managers lock.
/// apt holds the first between its calls of dpkg. dnf and zypper hold one of rpm's for a whole transaction.
pub(super) const PACKAGE_LOCKS: [&str; 4] = [
    "/var/lib/dpkg/lock-frontend",
    "/var/lib/dpkg/lock",
    "/var/lib/rpm/.rpm.lock",
    "/usr/lib/sysimage/rpm/.rpm.lock",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RebootBlocker {
    /// A package manager, named by the process that holds its database.
    PackageManager(String),
    /// An inhibitor lock of logind, in the mode `block`.
    Inhibitor { who: String, why: String, is_held_by_root: bool },
}

impl RebootBlocker {
    /// `--ignore-logins` covers what belongs to a login, such as a desktop session's inhibitor. It never
    /// covers the system's own work, such as a firmware update.
    pub fn belongs_to_a_login(&self) -> bool {
        matches!(self, Self::Inhibitor { is_held_by_root: false, .. })
    }

    /// Reads the output of `reboot-blockers.sh`.
    pub(super) fn all_in(sections: &Sections<'_>) -> Vec<Self> {
        let holders = sections.get("lock_holders").lines().unique();
        let package_managers = holders.map(|holder| Self::PackageManager(holder.to_owned()));
        // busctl prints the reply's signature and length, and then six fields for each inhibitor.
        let fields = shlex::split(sections.get("inhibitors")).unwrap_or_default();
        let inhibitors = fields.into_iter().skip(2).tuples().filter_map(|(what, who, why, mode, user, _)| {
            let blocks = mode == "block" && what.split(':').contains(&"shutdown");
            blocks.then(|| Self::Inhibitor { who, why, is_held_by_root: user == "0" })
        });
        package_managers.chain(inhibitors).collect()
    }
}

impl fmt::Display for RebootBlocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PackageManager(holder) => write!(f, "a package manager is running ({holder})"),
            Self::Inhibitor { who, why, .. } => write!(f, "{who} inhibits shutdown ({why})"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::Stdio;

    use proptest::prelude::*;

    use super::*;
    use crate::shell::testing::sections;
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
            let output = shell
                .args(["-c", &with_prelude(crate::host::scripts::LIST_REBOOT_BLOCKERS), "sh"])
                .args(locks)
                .output()
                .unwrap();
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
            let blockers = RebootBlocker::all_in(&Sections::of(&sections(&[("inhibitors", &reply)])));
            let blocks = what.ends_with("shutdown") && mode == "block";
            let expected = RebootBlocker::Inhibitor { who: "fwupd".into(), why, is_held_by_root: true };
            prop_assert_eq!(blockers, Vec::from_iter(blocks.then_some(expected)));
        }
    }
}
