//! The socket that an SSH session runs over: TCP, a tunnel through a jump host, or a `ProxyCommand`.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use itertools::Itertools;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{Shutdown, shutdown};
use ssh2::{BlockDirections, Channel};

use super::login::{Login, login};
use super::target::{Route, Target};
use crate::base::error::RunError;
use crate::base::text_file;

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// libssh2 can hold data that it has read and not yet handed over, which no event announces.
pub(super) const RECHECK_MS: u16 = 200;

pub(super) struct Wire {
    pub socket: OwnedFd,
    /// A `ProxyCommand`, with the file that takes its errors.
    proxy: Option<(Child, File)>,
}

impl Wire {
    pub fn to(target: &Target) -> Result<Self> {
        let silent = || format!("no answer from {} port {}", target.host, target.port);
        match &target.route {
            Route::Direct => {
                let no_route = |error: io::Error| RunError::NoRoute(format!("{}: {error}", silent()));
                let addresses = (target.host.as_str(), target.port).to_socket_addrs().map_err(no_route)?;
                match connect(&addresses.collect_vec()) {
                    Err(error) if error.kind() == io::ErrorKind::NetworkUnreachable => {
                        Err(no_route(error).into())
                    }
                    socket => Ok(Self { socket: socket.with_context(silent)?.into(), proxy: None }),
                }
            }
            Route::Jump(jump) => {
                let hop = login(jump).map_err(|error| {
                    let message = format!("at the jump host {}: {error:#}", jump.host);
                    if matches!(RunError::of(&error), Some(RunError::Fatal(_))) {
                        RunError::Fatal(message)
                    } else {
                        RunError::NoRoute(message)
                    }
                })?;
                hop.session.set_timeout(CONNECT_LIMIT.as_millis() as u32);
                let channel =
                    hop.session.channel_direct_tcpip(&target.host, target.port, None).map_err(|error| {
                        anyhow!("{} through the jump host {}: {}", silent(), jump.host, error.message())
                    })?;
                let (socket, far) = UnixStream::pair()?;
                std::thread::Builder::new().spawn(move || Tunnel { channel, hop, far }.relay())?;
                Ok(Self { socket: socket.into(), proxy: None })
            }
            Route::Command(line) => {
                let (socket, far) = UnixStream::pair()?;
                let errors = tempfile::tempfile()?;
                let mut proxy = Command::new("sh");
                proxy.args(["-c", &format!("exec {line}")]).stderr(errors.try_clone()?);
                proxy.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far));
                // In a group of its own, Ctrl-C does not cut the connection that restoring needs.
                Ok(Self { socket: socket.into(), proxy: Some((proxy.process_group(0).spawn()?, errors)) })
            }
        }
    }

    /// Returns what a `ProxyCommand` has said, to append to an error.
    pub fn proxy_errors(&self) -> String {
        let Some((_, errors)) = &self.proxy else { return String::new() };
        match text_file::excerpt(errors) {
            said if said.is_empty() => " (the ProxyCommand said nothing; it must work without asking)".into(),
            said => format!(" (the ProxyCommand said: {said})"),
        }
    }

    /// Shuts the socket down, so that closing a channel cannot wait for a host that is gone.
    pub fn cut(&self) {
        shutdown(self.socket.as_raw_fd(), Shutdown::Both).ok();
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.cut();
        if let Some((proxy, _)) = &mut self.proxy {
            proxy.kill().and_then(|()| proxy.wait()).ok();
        }
    }
}

fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut outcome = Err(io::ErrorKind::AddrNotAvailable.into());
    for address in addresses {
        let share = CONNECT_LIMIT / addresses.len().min(4) as u32;
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(address, share));
    }
    outcome.and_then(|socket| socket.set_nodelay(true).map(|()| socket))
}

/// libssh2 runs only over a socket, so a channel of the jump host is copied to and from one.
struct Tunnel {
    channel: Channel,
    hop: Login,
    far: UnixStream,
}

impl Tunnel {
    /// Copies in both directions until either end closes.
    fn relay(mut self) -> io::Result<()> {
        self.hop.session.set_blocking(false);
        self.far.set_nonblocking(true)?;
        let mut outward = Vec::new();
        let mut inward = Vec::new();
        loop {
            let sent = pass(&mut self.far, &mut outward, &mut self.channel)?;
            let received = pass(&mut self.channel, &mut inward, &mut self.far)?;
            match (sent, received) {
                (Flow::Empty, _) => return Ok(()),
                (_, Flow::Empty) if self.channel.eof() => return Ok(()),
                (Flow::Moved, _) | (_, Flow::Moved) => continue,
                _ => {}
            }
            let events = |reads, writes| {
                let mut events = PollFlags::empty();
                events.set(PollFlags::POLLIN, reads);
                events.set(PollFlags::POLLOUT, writes);
                events
            };
            let is_sending = matches!(
                self.hop.session.block_directions(),
                BlockDirections::Outbound | BlockDirections::Both
            );
            let mut sockets = [
                PollFd::new(self.far.as_fd(), events(outward.is_empty(), !inward.is_empty())),
                PollFd::new(self.hop.wire.socket.as_fd(), events(inward.is_empty(), is_sending)),
            ];
            // A signal only ends the wait early.
            poll(&mut sockets, RECHECK_MS).ok();
        }
    }
}

impl Drop for Tunnel {
    fn drop(&mut self) {
        self.hop.wire.cut();
    }
}

enum Flow {
    Moved,
    Blocked,
    /// A read gave no bytes.
    Empty,
}

/// Does one step of copying. `held` is what has been read and not yet written.
fn pass(from: &mut impl Read, held: &mut Vec<u8>, to: &mut impl Write) -> io::Result<Flow> {
    let step = if held.is_empty() {
        let mut buffer = [0; 1 << 15];
        from.read(&mut buffer).map(|length| {
            held.extend_from_slice(&buffer[..length]);
            if length == 0 { Flow::Empty } else { Flow::Moved }
        })
    } else {
        to.write(held).map(|length| {
            held.drain(..length);
            if length == 0 { Flow::Blocked } else { Flow::Moved }
        })
    };
    step.or_else(
        |error| if error.kind() == io::ErrorKind::WouldBlock { Ok(Flow::Blocked) } else { Err(error) },
    )
}
