//! Checks a host's key, which libssh2 leaves to its caller.

use std::fs;

use anyhow::Result;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use itertools::Itertools;
use sha2::{Digest, Sha256};
use ssh2::{CheckResult, KnownHostFileKind, Session};

use super::target::Target;
use crate::trouble::fatal;

/// The keys on file for one host, as their type and their base64 text.
pub(super) struct KnownKeys {
    accepted: Vec<(String, String)>,
    revoked: Vec<String>,
    name: String,
    files: String,
}

impl KnownKeys {
    pub fn of(target: &Target, session: &Session) -> Self {
        let texts = target.known_hosts.iter().filter_map(|file| fs::read(file).ok());
        let texts = texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).collect_vec();
        let lines = texts
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| line.split_whitespace().collect_vec())
            .collect_vec();
        let keys_for = |name: &str| {
            let key = |words: &Vec<&str>| match words[..] {
                [hosts, kind, key, ..]
                    if !hosts.starts_with(['@', '#'])
                        && is_about(session, &format!("{hosts} {kind} {key}"), name) =>
                {
                    Some((kind.to_owned(), key.to_owned()))
                }
                _ => None,
            };
            lines.iter().filter_map(key).collect_vec()
        };
        let bare = target.host_key_alias.as_ref().unwrap_or(&target.host).to_lowercase();
        let name = if target.port == 22 || target.host_key_alias.is_some() {
            bare.clone()
        } else {
            format!("[{bare}]:{}", target.port)
        };
        let revoked =
            lines.iter().filter(|words| words.first() == Some(&"@revoked")).filter_map(|words| words.get(3));
        Self {
            // Like OpenSSH, fall back to an entry without the port.
            accepted: Some(keys_for(&name))
                .filter(|keys| !keys.is_empty())
                .unwrap_or_else(|| keys_for(&bare)),
            revoked: revoked.map(ToString::to_string).collect(),
            name,
            files: target.known_hosts.first().map(|file| file.display().to_string()).unwrap_or_default(),
        }
    }

    /// The algorithms to ask for. A host that is asked for a type not on file looks like an impostor.
    pub fn algorithms(&self) -> Option<String> {
        let algorithms = |kind: &String| {
            if kind == "ssh-rsa" { "rsa-sha2-512,rsa-sha2-256,ssh-rsa".into() } else { kind.clone() }
        };
        (!self.accepted.is_empty())
            .then(|| self.accepted.iter().map(|(kind, _)| algorithms(kind)).unique().join(","))
    }

    pub fn check(&self, target: &Target, offered: &[u8]) -> Result<()> {
        let Self { name, files, .. } = self;
        let key = STANDARD.encode(offered);
        let fingerprint = format!("SHA256:{}", STANDARD_NO_PAD.encode(Sha256::digest(offered)));
        if self.revoked.contains(&key) {
            Err(fatal(format!(
                "the host key of {name} ({fingerprint}) is marked @revoked; give the host a new key"
            )))
        } else if self.accepted.iter().any(|(_, known)| *known == key) {
            Ok(())
        } else if self.accepted.is_empty() {
            let Target { host, port, .. } = target;
            Err(fatal(format!(
                "the host key of {name} ({fingerprint}) is not in {files}; if that is the host's fingerprint, add it: ssh-keyscan -p {port} {host} >> {files}"
            )))
        } else {
            Err(fatal(format!(
                "the host key of {name} has changed, to {fingerprint}; if the host was reinstalled, remove the old key: ssh-keygen -f {files} -R '{name}'"
            )))
        }
    }
}

/// Whether one line, perhaps hashed, is about `name`. Lines are read singly because libssh2 gives up
/// on a file at its first malformed line.
fn is_about(session: &Session, line: &str, name: &str) -> bool {
    let Ok(mut hosts) = session.known_hosts() else { return false };
    hosts.read_str(line, KnownHostFileKind::OpenSSH).is_ok()
        && matches!(hosts.check(name, b"no key"), CheckResult::Mismatch)
}
