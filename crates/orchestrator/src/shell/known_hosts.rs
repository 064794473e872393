//! Checks a host's key, which libssh2 leaves to its caller.

use std::fs::{self, File};
use std::io::{self, Write};
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use itertools::Itertools;
use sha2::{Digest, Sha256};
use ssh2::{CheckResult, KnownHostFileKind, Session};

use super::quote;
use super::target::{Target, UnknownKey};
use crate::base::error::fatal;
use crate::base::{prompt, ui};

const USUAL_ALGORITHMS: &str = "ssh-ed25519,ecdsa-sha2-nistp256,rsa-sha2-512,rsa-sha2-256";

/// Lines that this process has added. Their file may be /dev/null, and each reboot takes a new login.
static ADDED: Mutex<String> = Mutex::new(String::new());

/// The keys on file for one host, as their type and their base64 text.
pub(super) struct KnownKeys {
    accepted: Vec<(String, String)>,
    /// Whether the keys are on file for this very port, so that any other key is a changed one. Those of port 22
    /// prove nothing against another port, which may be forwarded to another host.
    is_for_this_port: bool,
    revoked: Vec<String>,
    name: String,
    files: String,
}

impl KnownKeys {
    pub fn of(target: &Target, session: &Session) -> Self {
        let texts = target.known_hosts.iter().filter_map(|file| fs::read(file).ok());
        let texts = texts.map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        let texts = texts.chain([ADDED.lock().unwrap_or_else(PoisonError::into_inner).clone()]).collect_vec();
        Self::parse(&texts.join("\n"), target, session)
    }

    pub fn parse(text: &str, target: &Target, session: &Session) -> Self {
        let lines = text.lines().map(|line| line.split_whitespace().collect_vec()).collect_vec();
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
        let own = keys_for(&name);
        Self {
            is_for_this_port: !own.is_empty(),
            // Like OpenSSH, fall back to an entry without the port.
            accepted: if own.is_empty() { keys_for(&bare) } else { own },
            revoked: revoked.map(ToString::to_string).collect(),
            name,
            files: target.known_hosts.first().map(|file| file.display().to_string()).unwrap_or_default(),
        }
    }

    /// Returns the algorithms to ask for. A host that is asked for a type not on file looks like an impostor.
    pub fn algorithms(&self) -> Option<String> {
        let algorithms = |kind: &String| {
            if kind == "ssh-rsa" { "rsa-sha2-512,rsa-sha2-256,ssh-rsa".into() } else { kind.clone() }
        };
        let others = (!self.is_for_this_port).then(|| USUAL_ALGORITHMS.into());
        let on_file = self.accepted.iter().map(|(kind, _)| algorithms(kind));
        (!self.accepted.is_empty()).then(|| on_file.chain(others).unique().join(","))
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
        } else if !self.is_for_this_port {
            let kind = key_type(offered).context("the host's key is malformed")?;
            let question = format!(
                "The host {name} is not known. Its {kind} key is {fingerprint}.\nTrust it, and add it to {files}?"
            );
            let is_trusted = target.may_ask
                && match target.on_unknown_key {
                    UnknownKey::Ask => prompt::confirm(&question),
                    policy => policy == UnknownKey::Accept,
                };
            if is_trusted {
                ui::alert(format_args!("adding the host key of {name} ({fingerprint}) to {files}"));
                return append(target, &format!("{name} {kind} {key}\n"))
                    .map_err(|error| fatal(format!("cannot add the host key to {files}: {error}")));
            }
            Err(fatal(format!(
                "the host key of {name} ({fingerprint}) is not in {files}; if that is the host's fingerprint, say yes at a terminal, or run `echo {} >> {}`",
                quote(&format!("{name} {kind} {key}")),
                quote(files)
            )))
        } else {
            Err(fatal(format!(
                "the host key of {name} has changed, to {fingerprint}; if the host was reinstalled, run `ssh-keygen -f {files} -R '{name}'`"
            )))
        }
    }
}

/// Returns the name of a key's type. A key begins with that name's length, and then the name.
fn key_type(key: &[u8]) -> Option<&str> {
    let (length, rest) = key.split_first_chunk()?;
    let name = rest.get(..u32::from_be_bytes(*length) as usize)?;
    str::from_utf8(name).ok().filter(|name| name.chars().all(|c| c.is_ascii_graphic()))
}

fn append(target: &Target, line: &str) -> io::Result<()> {
    let file = target.known_hosts.first().ok_or(io::ErrorKind::NotFound)?;
    ADDED.lock().unwrap_or_else(PoisonError::into_inner).push_str(line);
    let mut line = line.to_owned();
    if target.hashes_known_hosts {
        let scratch = tempfile::tempdir()?;
        let draft = scratch.path().join("line");
        fs::write(&draft, &line)?;
        Command::new("ssh-keygen").args(["-H", "-f"]).arg(&draft).output()?;
        line = fs::read_to_string(draft)?;
    }
    if fs::read(file).is_ok_and(|text| text.last().is_some_and(|last| *last != b'\n')) {
        line.insert(0, '\n');
    }
    file.parent().map(fs::create_dir_all).transpose()?;
    File::options().create(true).append(true).open(file)?.write_all(line.as_bytes())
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
