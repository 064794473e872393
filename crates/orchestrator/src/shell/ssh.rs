//! One lasting root shell per host, over ssh2 in non-blocking mode.
//!
//! Commands are written to the shell's input and end with a marker of ours. That costs one round trip
//! each, and leaves no doubt about the status, which libssh2 gives as 0 when none has arrived.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use ssh2::{BlockDirections, Channel, Session};
use tokio::io::Interest;
use tokio::time::timeout;

use super::login::{Login, login};
use super::target::Target;
use super::{Command, Output, Shell};
use crate::config::HostConfig;
use crate::plan::short_hash;
use crate::run_folder::now;
use crate::trouble::{Trouble, fatal};

/// How long past a command's own limit a silent host is waited for.
const GRACE: Duration = Duration::from_secs(10);
const START_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 1 << 30;
/// An account other than root may lack the sbin folders, and tools print numbers by the locale.
const ENVIRONMENT: &str = "export LC_ALL=C PATH=\"$PATH:/usr/local/sbin:/usr/sbin:/sbin\"; umask 022; cd /";

pub struct Ssh {
    config: HostConfig,
    connection: Option<Connection>,
}

struct Connection {
    channel: Channel,
    session: Session,
    socket: TcpStream,
    /// The same socket, registered with tokio.
    events: tokio::net::TcpStream,
    marker: String,
}

impl Ssh {
    pub fn new(config: &HostConfig) -> Self {
        Self { config: config.clone(), connection: None }
    }

    async fn open(&self) -> Result<Connection> {
        let target = Target::resolve(&self.config).await?;
        let Login { socket, session, channel } =
            tokio::task::spawn_blocking(move || login(&target)).await??;
        session.set_blocking(false);
        let marker = format!("iommu-lab-{}", short_hash(now()));
        socket.set_nonblocking(true)?;
        let events = tokio::net::TcpStream::from_std(socket.try_clone()?)?;
        let mut connection = Connection { channel, session, socket, events, marker };
        timeout(START_LIMIT, connection.become_root())
            .await
            .map_err(|_| anyhow!("the login did not reach a shell in 30 s"))??;
        Ok(connection)
    }
}

#[async_trait(?Send)]
impl Shell for Ssh {
    async fn connect(&mut self) -> Result<()> {
        self.connection = None;
        let connection = self.open().await.map_err(|error| {
            let message =
                format!("cannot log in to the {} ({}): {error:#}", self.config.role, self.config.ssh);
            if Trouble::of(&error).is_some() { fatal(message) } else { Trouble::Disconnected(message).into() }
        })?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn run(&mut self, command: &Command) -> Result<Output> {
        let lost = |cause: &dyn std::fmt::Display| {
            Trouble::Disconnected(format!("cannot {} on the {}: {cause}", command.purpose, self.config.role))
        };
        // It is put back only after a whole answer, so that no later command reads this one's rest.
        let mut connection = self.connection.take().ok_or_else(|| lost(&"the connection is lost"))?;
        let limit = command.limit + GRACE;
        let answer = timeout(limit, connection.exchange(&command.line())).await;
        let answer = answer.map_err(|_| lost(&format!("no answer in {} s", limit.as_secs())))?;
        let output = answer.map_err(|error| lost(&format!("the connection broke ({error})")))?;
        self.connection = Some(connection);
        Ok(output)
    }
}

impl Connection {
    async fn become_root(&mut self) -> Result<()> {
        // What the login files print comes before the first answer.
        self.exchange("true").await?;
        if self.exchange("id -u").await?.stdout.trim() != "0" {
            let sudo = self.exchange("LC_ALL=C sudo -n sh -c true").await?;
            if sudo.status != 0 {
                return Err(fatal(format!(
                    "the account needs passwordless sudo ({}); log in as root, or add `USER ALL=(ALL) NOPASSWD: ALL` to sudoers",
                    sudo.stderr.trim()
                )));
            }
            // The old shell would swallow whatever is sent before the new one has answered.
            let announce = format!("printf '\\n%s 0\\n\\n%s.\\n' {0} {0}; exec sh", self.marker);
            self.send(&format!("exec sudo -n env SSH_CONNECTION=\"$SSH_CONNECTION\" sh -c \"{announce}\"\n"))
                .await?;
            self.receive().await?;
        }
        self.send(&format!("{ENVIRONMENT}\n")).await?;
        Ok(())
    }

    async fn exchange(&mut self, line: &str) -> io::Result<Output> {
        let marker = &self.marker;
        let framed = format!(
            "{{ errors=$({line} 2>&1 >&3 3>&- </dev/null); status=$?; }} 3>&1; \
             printf '\\n%s %s\\n%s\\n%s.\\n' {marker} \"$status\" \"$errors\" {marker}\n"
        );
        self.send(&framed).await?;
        self.receive().await
    }

    async fn send(&mut self, text: &str) -> io::Result<()> {
        let mut rest = text.as_bytes();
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

    async fn receive(&mut self) -> io::Result<Output> {
        let end = format!("\n{}.\n", self.marker);
        let (mut answer, mut buffer) = (Vec::new(), vec![0; 1 << 16]);
        let mut searched = 0;
        let length = loop {
            // The end need not come last: something that a login file started can write after it.
            if let Some(at) = answer[searched..].windows(end.len()).position(|bytes| bytes == end.as_bytes())
            {
                break searched + at;
            }
            searched = answer.len().saturating_sub(end.len());
            match self.channel.read(&mut buffer) {
                Ok(0) if self.channel.eof() => return Err(io::Error::other("the host closed it")),
                Ok(0) => self.ready().await?,
                Ok(_) if answer.len() > MAX_OUTPUT_BYTES => {
                    return Err(io::Error::other("more than 1 GiB of output"));
                }
                Ok(length) => answer.extend_from_slice(&buffer[..length]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => self.ready().await?,
                Err(error) => return Err(error),
            }
        };
        let answer = String::from_utf8_lossy(&answer[..length]);
        let output = answer.rsplit_once(&format!("\n{} ", self.marker)).and_then(|(stdout, trailer)| {
            let (status, stderr) = trailer.split_once('\n')?;
            Some(Output { status: status.parse().ok()?, stdout: stdout.into(), stderr: stderr.into() })
        });
        output.ok_or_else(|| io::Error::other("the answer lacks its status"))
    }

    /// Waits until libssh2 can go on.
    async fn ready(&self) -> io::Result<()> {
        let interest = match self.session.block_directions() {
            BlockDirections::Outbound => Interest::WRITABLE,
            BlockDirections::Both => Interest::READABLE | Interest::WRITABLE,
            BlockDirections::Inbound | BlockDirections::None => Interest::READABLE,
        };
        // libssh2 can hold data that it has read and not yet handed over, which no event announces.
        if let Ok(ready) = timeout(Duration::from_millis(200), self.events.ready(interest)).await {
            if ready?.is_read_closed() {
                // A closed socket stays ready, and would be polled without a pause.
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
            // libssh2 does the reading, so tokio must be told to wait for the next event.
            self.events.try_io(interest, || Err::<(), _>(io::ErrorKind::WouldBlock.into())).ok();
        }
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // With the socket shut, closing the channel cannot wait for a host that is gone.
        self.socket.shutdown(Shutdown::Both).ok();
    }
}
