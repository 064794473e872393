//! The usual login, with ssh2: straight to the host, whose key is on file, with the agent or a key file
//! that has no passphrase. Any other is left to OpenSSH.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream, ToSocketAddrs};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use itertools::Itertools;
use ssh2::{BlockDirections, Channel, ErrorCode, ExtendedData, MethodType, Session};
use tokio::io::Interest;
use tokio::time::timeout;

use super::known_hosts::KnownKeys;
use super::target::{CONNECT_LIMIT, LOGIN_LIMIT, Target};
use crate::base::error::RunError;
use crate::base::prompt;

/// libssh2 can hold data that it has read and not yet handed over, which no event announces.
const RECHECK: Duration = Duration::from_millis(200);
/// libssh2's codes for a host with which it has no algorithm in common, or cannot use one.
const KEY_EXCHANGE_FAILURES: [ErrorCode; 2] = [ErrorCode::Session(-5), ErrorCode::Session(-8)];

/// A shell's input and output, over ssh2 in non-blocking mode.
pub(super) struct Native {
    channel: Channel,
    session: Session,
    socket: TcpStream,
    /// The same socket, registered with tokio for its events alone.
    events: tokio::net::TcpStream,
}

impl Native {
    /// Starts `sh` on the host. Returns `None` if that takes more than ssh2 can do, or if the host refuses
    /// the login, for which OpenSSH then has the last word.
    pub async fn open(target: &Target) -> Result<Option<Self>> {
        let target = target.clone();
        let Some((channel, session, socket)) = prompt::on_own_thread(move || login(&target)).await?? else {
            return Ok(None);
        };
        session.set_blocking(false);
        socket.set_nonblocking(true)?;
        let events = tokio::net::TcpStream::from_std(socket.try_clone()?)?;
        Ok(Some(Self { channel, session, socket, events }))
    }

    pub async fn write_all(&mut self, mut rest: &[u8]) -> io::Result<()> {
        while !rest.is_empty() {
            match self.channel.write(rest) {
                Ok(0) => self.ready().await?,
                Ok(written) => rest = &rest[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.ready().await?,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Returns 0 once the host has closed the channel.
    pub async fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.channel.read(buffer) {
                Ok(0) if !self.channel.eof() => self.ready().await?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.ready().await?,
                outcome => return outcome,
            }
        }
    }

    /// Waits until libssh2 can go on.
    async fn ready(&self) -> io::Result<()> {
        let interest = match self.session.block_directions() {
            BlockDirections::Outbound => Interest::WRITABLE,
            BlockDirections::Both => Interest::READABLE | Interest::WRITABLE,
            BlockDirections::Inbound | BlockDirections::None => Interest::READABLE,
        };
        if let Ok(event) = timeout(RECHECK, self.events.ready(interest)).await {
            if event?.is_read_closed() {
                // A closed socket stays ready, and would be polled without a pause.
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            // libssh2 does the reading, so tokio must be told to wait for the next event.
            self.events.try_io(interest, || Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
        }
        Ok(())
    }
}

impl Drop for Native {
    /// Shuts the socket down, so that closing the channel cannot wait for a host that is gone.
    fn drop(&mut self) {
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

/// This blocks, so it runs off the async thread.
fn login(target: &Target) -> Result<Option<(Channel, Session, TcpStream)>> {
    let mut session = Session::new()?;
    let known = KnownKeys::of(target, &session);
    let Some(algorithms) = known.algorithms() else { return Ok(None) };
    if session.method_pref(MethodType::HostKey, &algorithms).is_err() {
        return Ok(None);
    }
    let socket = connect(target)?;
    session.set_tcp_stream(socket.try_clone()?);
    session.set_timeout(CONNECT_LIMIT.as_millis() as u32);
    match session.handshake() {
        Err(error) if KEY_EXCHANGE_FAILURES.contains(&error.code()) => return Ok(None),
        Err(error) => bail!("the SSH handshake failed: {}", error.message()),
        Ok(()) => {}
    }
    session.set_timeout(LOGIN_LIMIT.as_millis() as u32);
    if !session.host_key().is_some_and(|(key, _)| known.has(key)) || !authenticate(&session, target) {
        return Ok(None);
    }
    let mut channel = session.channel_session()?;
    // Only login files write there; our commands' errors come back within their answers.
    channel.handle_extended_data(ExtendedData::Ignore)?;
    // The account's own shell, whichever it is, has only this word to understand.
    channel.exec("sh")?;
    Ok(Some((channel, session, socket)))
}

fn connect(target: &Target) -> Result<TcpStream> {
    let silent = || format!("no answer from {} port {}", target.host, target.port);
    let no_route = |error: io::Error| RunError::NoRoute(format!("{}: {error}", silent()));
    let addresses: Vec<SocketAddr> =
        (target.host.as_str(), target.port).to_socket_addrs().map_err(no_route)?.collect();
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in &addresses {
        let share = CONNECT_LIMIT / addresses.len().min(4) as u32;
        outcome = outcome.or_else(|_: io::Error| TcpStream::connect_timeout(address, share));
    }
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NetworkUnreachable => Err(no_route(error).into()),
        outcome => outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket)).with_context(silent),
    }
}

fn authenticate(session: &Session, target: &Target) -> bool {
    // libssh2 would have OpenSSL ask at the terminal for a passphrase that it is not given.
    let with_file = |file: &Path| session.userauth_pubkey_file(&target.user, None, file, Some("")).is_ok();
    let by_file = || target.key_files.iter().any(|file| file.exists() && with_file(file));
    let by_agent = || by_agent(session, target).unwrap_or(false);
    // sshd allows six attempts, so the likeliest keys go first.
    let are_files_first = target.key_is_named || target.identities_only;
    let ways: [&dyn Fn() -> bool; 2] =
        if are_files_first { [&by_file, &by_agent] } else { [&by_agent, &by_file] };
    ways.iter().any(|way| way())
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
