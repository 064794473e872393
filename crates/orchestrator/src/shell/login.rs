//! Connects and authenticates. Everything here blocks, so it runs off the async thread.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use ssh2::{ErrorCode, MethodType, Session};

use super::known_hosts::KnownKeys;
use super::target::Target;
use super::wire::Wire;
use crate::base::error::RunError;
use crate::base::prompt;

const HANDSHAKE_LIMIT_MS: u32 = 10_000;
/// sshd can wait this long for a name server that is down.
const LOGIN_LIMIT_MS: u32 = 30_000;
/// libssh2's code for a key file that it cannot read, as with a wrong passphrase.
const UNREADABLE_KEY: ErrorCode = ErrorCode::Session(-16);
/// How an OpenSSH key begins when its cipher is `none`.
const PLAIN_KEY_START: &str = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU";

/// Each key file's passphrase is kept in memory, since each reboot takes a new login.
static PASSPHRASES: Mutex<BTreeMap<PathBuf, String>> = Mutex::new(BTreeMap::new());

pub(super) struct Login {
    pub wire: Wire,
    pub session: Session,
}

pub(super) fn login(target: &Target) -> Result<Login> {
    let wire = Wire::to(target)?;
    let mut session = Session::new()?;
    let known = KnownKeys::of(target, &session);
    if let Some(algorithms) = known.algorithms() {
        // If libssh2 has none of these, the check below says so.
        session.method_pref(MethodType::HostKey, &algorithms).ok();
    }
    session.set_tcp_stream(wire.socket.try_clone()?);
    session.set_timeout(HANDSHAKE_LIMIT_MS);
    session
        .handshake()
        .map_err(|error| anyhow!("the SSH handshake failed: {}{}", error.message(), wire.proxy_errors()))?;
    known.check(target, session.host_key().context("the host sent no key")?.0)?;
    session.set_timeout(LOGIN_LIMIT_MS);
    authenticate(&session, target)?;
    Ok(Login { wire, session })
}

fn authenticate(session: &Session, target: &Target) -> Result<()> {
    // This fails on a connection that has gone, which must not pass for a refusal.
    let methods = session
        .auth_methods(&target.user)
        .map_err(|error| anyhow!("the login broke off: {}", error.message()));
    if session.authenticated() {
        return Ok(());
    }
    let methods = methods?.to_owned();
    let files = target.key_files.iter().filter(|file| file.exists()).collect_vec();
    let (locked, plain): (Vec<&PathBuf>, Vec<&PathBuf>) = files.iter().partition(|file| is_locked(file));
    let by_file =
        || plain.iter().any(|file| session.userauth_pubkey_file(&target.user, None, file, None).is_ok());
    let by_agent = || by_agent(session, target).unwrap_or(false);
    // sshd allows six attempts, so the likeliest keys go first.
    let files_first = target.key_is_named || target.identities_only;
    if (files_first && by_file())
        || by_agent()
        || (!files_first && by_file())
        || by_passphrase(session, target, &locked)
    {
        return Ok(());
    }
    let Target { user, host, port, .. } = target;
    let listed = |files: &[&PathBuf]| files.iter().map(|file| file.display()).join(", ");
    let tried = match listed(&files) {
        none if none.is_empty() && target.key_is_named => {
            format!("{} does not exist", listed(&target.key_files.iter().collect_vec()))
        }
        none if none.is_empty() => "tried the agent, and found no key file".into(),
        files => format!("tried the agent and {files}"),
    };
    let cure = match locked.first() {
        _ if !methods.contains("publickey") => {
            format!("the host takes only {methods}; set PubkeyAuthentication yes there")
        }
        Some(file) => format!("type the passphrase at a terminal, or run `ssh-add {}`", file.display()),
        None => format!("run `ssh-copy-id -p {port} {user}@{host}`, or give a key to ssh-add"),
    };
    Err(RunError::LoginRefused(format!("no key logs in as {user} ({tried}); {cure}")).into())
}

fn is_locked(key_file: &Path) -> bool {
    let text = fs::read_to_string(key_file).unwrap_or_default();
    text.contains("ENCRYPTED")
        || (text.contains("BEGIN OPENSSH PRIVATE KEY") && !text.contains(PLAIN_KEY_START))
}

fn by_passphrase(session: &Session, target: &Target, files: &[&PathBuf]) -> bool {
    // The lock is held throughout, so that the other host waits for this answer and does not ask too.
    let mut known = PASSPHRASES.lock().unwrap_or_else(PoisonError::into_inner);
    files.iter().any(|file| {
        for attempt in 0..prompt::MAX_TRIES {
            let again = if attempt > 0 { "That was wrong. " } else { "" };
            let question = format!("{again}Passphrase for {}: ", file.display());
            let ask = || target.may_ask.then(|| prompt::secret(&question, "SSH_ASKPASS")).flatten();
            let Some(passphrase) = known.remove(*file).or_else(ask) else { break };
            match session.userauth_pubkey_file(&target.user, None, file, Some(&passphrase)) {
                Err(error) if error.code() == UNREADABLE_KEY && target.may_ask => {}
                outcome => {
                    known.insert((*file).clone(), passphrase);
                    return outcome.is_ok();
                }
            }
        }
        false
    })
}

fn by_agent(session: &Session, target: &Target) -> Result<bool, ssh2::Error> {
    let mut agent = session.agent()?;
    agent.connect()?;
    agent.list_identities()?;
    let configured = target.key_files.iter().filter_map(|file| public_half(file)).collect_vec();
    let (first, rest): (Vec<_>, Vec<_>) =
        agent.identities()?.into_iter().partition(|key| configured.iter().any(|blob| blob == key.blob()));
    let mut keys = first.iter().chain(rest.iter().filter(|_| !target.identities_only));
    Ok(keys.any(|key| agent.userauth(&target.user, key).is_ok()))
}

fn public_half(key_file: &Path) -> Option<Vec<u8>> {
    let text = fs::read_to_string(key_file.with_added_extension("pub")).ok()?;
    STANDARD.decode(text.split_whitespace().nth(1)?).ok()
}
