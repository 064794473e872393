//! Reads from OpenSSH's log how far a login got, and why it stopped.

use anyhow::anyhow;
use itertools::Itertools;

use super::join;
use super::target::Target;
use crate::base::error::{RunError, fatal};

/// How many of OpenSSH's own messages an error repeats.
const MAX_QUOTED: usize = 2;
/// What the log says of a login that is done, or that an existing shared connection has taken over.
const SIGNS_OF_SUCCESS: [&str; 3] =
    ["Authenticated to ", "mux_client_request_stdio_fwd", "Stdio forwarding request failed"];
/// What it says if the way to the host is broken, which tells nothing of the host.
const SIGNS_OF_NO_ROUTE: [&str; 2] = ["Could not resolve hostname", "Network is unreachable"];

/// The log of one `ssh`, at the level `DEBUG1`.
pub(super) struct SshLog(String);

impl SshLog {
    pub fn new(text: &str) -> Self {
        Self(text.replace('\r', ""))
    }

    pub fn has_logged_in(&self) -> bool {
        SIGNS_OF_SUCCESS.iter().any(|sign| self.0.contains(sign))
    }

    /// Returns the error for a login that gave no shell. `locked_key` is a key whose passphrase was not given.
    pub fn failure(&self, target: &Target, locked_key: Option<&str>) -> anyhow::Error {
        let Target { user, host, port, .. } = target;
        let messages =
            self.0.lines().filter(|line| !line.starts_with("debug") && !line.starts_with("OpenSSH_"));
        let said = messages.tail(MAX_QUOTED).join("; ");
        // Only a host that answers has sent its key.
        let Some(fingerprint) = self.after("Server host key: ").or(self.after("Server host certificate: "))
        else {
            let message = format!("no answer from {host} port {port} ({said})");
            let has_no_route = SIGNS_OF_NO_ROUTE.iter().any(|sign| said.contains(sign));
            return if has_no_route { RunError::NoRoute(message).into() } else { anyhow!(message) };
        };
        if self.0.contains("Host key verification failed") {
            return fatal(self.host_key_failure(target, fingerprint));
        }
        let message = if self.has_logged_in() {
            "the login reached no shell; a login file may be waiting for input, or end the login".into()
        } else if said.contains("Permission denied") || said.contains("Too many authentication failures") {
            let cure = match (locked_key, target.key_files.first()) {
                _ if said.contains("Permission denied (") && !said.contains("publickey") => {
                    "set `PubkeyAuthentication yes` there".into()
                }
                (Some(file), _) => format!("type the passphrase at a terminal, or run `ssh-add {file}`"),
                (None, Some(file)) if target.key_is_named && !file.exists() => {
                    format!("{} does not exist, so correct `identity_file`", file.display())
                }
                _ => format!("run `ssh-copy-id -p {port} {user}@{host}`, or give a key to ssh-add"),
            };
            format!("no key logs in as {user} ({said}); {cure}")
        } else {
            format!("the login broke off ({said})")
        };
        RunError::LoginRefused(message).into()
    }

    fn host_key_failure(&self, target: &Target, fingerprint: &str) -> String {
        let name = &target.host;
        let file = target.known_hosts.first().map(|file| file.display().to_string()).unwrap_or_default();
        if self.0.contains("REVOKED") || self.0.contains("revoked by file") {
            return format!(
                "the host key of {name} ({fingerprint}) is marked @revoked; give the host a new key"
            );
        }
        if self.0.contains("HAS CHANGED") {
            let listed_name =
                self.after("Host key for ").and_then(|rest| rest.split(' ').next()).unwrap_or(name);
            let removal = join(["ssh-keygen", "-f", &file, "-R", listed_name]);
            return format!(
                "the host key of {name} has changed, to {fingerprint}; if the host was reinstalled, run `{removal}`"
            );
        }
        let own_file = target.has_own_known_hosts.then(|| format!("-oUserKnownHostsFile={file}"));
        let login = join(itertools::chain!(["ssh".to_owned()], own_file, target.destination.ssh_arguments()));
        format!(
            "the host key of {name} ({fingerprint}) is not in {file}; if that is the host's fingerprint, say yes at a terminal, or log in once with `{login}`"
        )
    }

    /// Returns the rest of the first line that has these words.
    fn after(&self, words: &str) -> Option<&str> {
        self.0.lines().find_map(|line| Some(line.split_once(words)?.1))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shell::LoginSettings;

    proptest! {
        #![proptest_config(crate::base::testing::seeded())]

        /// A host that is taken for silent may get its power cut.
        #[test]
        fn a_host_that_has_sent_its_key_is_never_taken_for_silent(before in "[a-zA-Z :\n]{0,40}", after in "[a-zA-Z :\n]{0,40}") {
            let settings = LoginSettings::default();
            let (target, _) = Target::parse("", &settings.destination, &settings, 0);
            let failure = |text: String| SshLog::new(&text).failure(&target, None);
            let answered = failure(format!("{before}\ndebug1: Server host key: ssh-ed25519 SHA256:x\n{after}"));
            let silent = failure(format!("{before}\n{after}"));
            prop_assert!(matches!(RunError::of(&answered), Some(RunError::LoginRefused(_))));
            prop_assert!(RunError::of(&silent).is_none());
        }
    }
}
