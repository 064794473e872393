//! The host keys that are plainly on file. Whatever else `known_hosts` can say is left to OpenSSH.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use ssh2::{CheckResult, KnownHostFileKind, Session};

use super::target::Target;

/// The keys on file for one host, as their type and their base64 text.
pub(super) struct KnownKeys(Vec<(String, String)>);

impl KnownKeys {
    pub fn of(target: &Target, session: &Session) -> Self {
        let texts = target.known_hosts.iter().filter_map(|file| fs::read(file).ok());
        let text = texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).join("\n");
        Self::parse(&text, target, session)
    }

    pub fn parse(text: &str, target: &Target, session: &Session) -> Self {
        // libssh2 knows neither revocations nor patterns that leave a host out, and would trust too much.
        let takes_trust_away = |line: &str| {
            line.split_whitespace().next().is_some_and(|first| first == "@revoked" || first.contains('!'))
        };
        if text.lines().any(takes_trust_away) {
            return Self(Vec::new());
        }
        let name = match (&target.host_key_alias, target.port) {
            (Some(alias), _) => alias.to_lowercase(),
            (None, 22) => target.host.to_lowercase(),
            (None, port) => format!("[{}]:{port}", target.host.to_lowercase()),
        };
        let key = |line: &str| {
            let (hosts, kind, key) = line.split_whitespace().next_tuple()?;
            let is_ours =
                !hosts.starts_with(['@', '#']) && is_about(session, &format!("{hosts} {kind} {key}"), &name);
            is_ours.then(|| (kind.to_owned(), key.to_owned()))
        };
        Self(text.lines().filter_map(key).collect())
    }

    /// Returns the algorithms to ask the host for, or `None` if it has no key on file.
    pub fn algorithms(&self) -> Option<String> {
        let algorithms = |(kind, _): &(String, String)| {
            if kind == "ssh-rsa" { "rsa-sha2-512,rsa-sha2-256,ssh-rsa".into() } else { kind.clone() }
        };
        (!self.0.is_empty()).then(|| self.0.iter().map(algorithms).unique().join(","))
    }

    pub fn has(&self, offered: &[u8]) -> bool {
        let offered = STANDARD.encode(offered);
        self.0.iter().any(|(_, key)| *key == offered)
    }
}

/// Whether one line, perhaps hashed, is about `name`. Lines are read singly because libssh2 gives up
/// on a file at its first malformed line.
fn is_about(session: &Session, line: &str, name: &str) -> bool {
    let Ok(mut hosts) = session.known_hosts() else { return false };
    // ssh2 panics on a NUL in the name.
    !name.contains('\0')
        && hosts.read_str(line, KnownHostFileKind::OpenSSH).is_ok()
        && matches!(hosts.check(name, b"no key"), CheckResult::Mismatch)
}
