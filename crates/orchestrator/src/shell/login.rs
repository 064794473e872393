//! Connects and authenticates. Everything here blocks, so it runs off the async thread.

use std::net::{TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, anyhow};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use ssh2::{Channel, ExtendedData, MethodType, Session};

use super::known_hosts::KnownKeys;
use super::target::Target;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const HANDSHAKE_LIMIT_MS: u32 = 10_000;
/// sshd can wait this long for a name server that is down.
const LOGIN_LIMIT_MS: u32 = 30_000;

pub(super) struct Login {
    pub socket: TcpStream,
    pub session: Session,
    /// Runs `sh`, whatever the account's login shell is.
    pub channel: Channel,
}

pub(super) fn login(target: &Target) -> Result<Login> {
    let socket =
        connect(target).with_context(|| format!("no answer from {} port {}", target.host, target.port))?;
    socket.set_nodelay(true)?;
    let mut session = Session::new()?;
    let known = KnownKeys::of(target, &session);
    if let Some(algorithms) = known.algorithms() {
        // If libssh2 has none of these, the check below says so.
        session.method_pref(MethodType::HostKey, &algorithms).ok();
    }
    session.set_tcp_stream(socket.try_clone()?);
    session.set_timeout(HANDSHAKE_LIMIT_MS);
    session.handshake().map_err(|error| anyhow!("the SSH handshake failed: {}", error.message()))?;
    known.check(target, session.host_key().context("the host sent no key")?.0)?;
    session.set_timeout(LOGIN_LIMIT_MS);
    authenticate(&session, target)?;
    let mut channel = session.channel_session()?;
    // Only login files write there; our commands' errors come back within their answers.
    channel.handle_extended_data(ExtendedData::Ignore)?;
    channel.exec("sh")?;
    Ok(Login { socket, session, channel })
}

fn connect(target: &Target) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in (target.host.as_str(), target.port).to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&address, CONNECT_LIMIT));
    }
    outcome
}

fn authenticate(session: &Session, target: &Target) -> Result<()> {
    let files = target.key_files.iter().filter(|file| file.exists()).collect_vec();
    let by_file =
        || files.iter().any(|file| session.userauth_pubkey_file(&target.user, None, file, None).is_ok());
    let by_agent = || by_agent(session, target).unwrap_or(false);
    // sshd allows six attempts, so the likeliest keys go first.
    let files_first = target.key_is_named || target.identities_only;
    if (files_first && by_file()) || by_agent() || (!files_first && by_file()) {
        return Ok(());
    }
    let tried = match files.iter().map(|file| file.display()).join(", ") {
        none if none.is_empty() && target.key_is_named => {
            format!("{} does not exist", target.key_files.iter().map(|file| file.display()).join(", "))
        }
        none if none.is_empty() => "tried the agent, and found no key file".into(),
        files => format!("tried the agent and {files}"),
    };
    Err(anyhow!(
        "no key logs in as {} ({tried}); install one with ssh-copy-id, and give one with a passphrase to ssh-add",
        target.user
    ))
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
