//! A lasting shell on a host, over ssh2 in non-blocking mode.
//!
//! Commands are written to the shell's input and end with a marker of ours. That costs one round trip
//! each, and leaves no doubt about the status, which libssh2 gives as 0 when none has arrived.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::Result;
use ssh2::{BlockDirections, Channel, ExtendedData};
use tokio::io::Interest;
use tokio::time::timeout;

use super::login::{Login, login};
use super::target::Target;
use super::wire::RECHECK_MS;
use super::{Output, sections};
use crate::base::clock::now;
use crate::base::error::RunError;
use crate::base::hash::short_hash;
use crate::base::prompt;

const START_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 1 << 30;
/// An account other than root may lack the sbin folders, and tools print numbers by the locale.
/// The lock and the jobs' watcher tell by the shell's process whether we are still there.
const ENVIRONMENT: &str =
    "export LC_ALL=C PATH=\"$PATH:/usr/local/sbin:/usr/sbin:/sbin\" IOMMU_LAB_SHELL=$$; umask 022; cd /\n";

pub(super) struct Connection {
    channel: Channel,
    login: Login,
    /// The login's socket, of whichever kind, registered with tokio for its events alone.
    events: tokio::net::UnixStream,
    pub marker: String,
}

impl Connection {
    pub async fn as_root(target: &Target) -> Result<Self> {
        let owned = target.clone();
        let (login, channel) = prompt::on_own_thread(move || {
            let login = login(&owned)?;
            let mut channel = login.session.channel_session()?;
            // Only login files write there; our commands' errors come back within their answers.
            channel.handle_extended_data(ExtendedData::Ignore)?;
            // The account's own shell, whichever it is, has only this word to understand.
            channel.exec("sh")?;
            anyhow::Ok((login, channel))
        })
        .await??;
        login.session.set_blocking(false);
        let socket = UnixStream::from(login.wire.socket.try_clone()?);
        socket.set_nonblocking(true)?;
        let events = tokio::net::UnixStream::from_std(socket)?;
        let mut connection =
            Self { channel, login, events, marker: format!("iommu-lab-{}", short_hash(now())) };
        let start = async {
            // What the login files print comes before the first answer.
            connection.exchange("true").await?;
            connection.become_root(target).await?;
            let environment =
                format!("export IOMMU_LAB_SECTION={}; {ENVIRONMENT}", connection.section_word());
            anyhow::Ok(connection.send(&environment).await?)
        };
        let stalled = "the login reached no shell in 30 s; a login file may be waiting for input";
        prompt::timeout_without_questions(START_LIMIT, start)
            .await
            .ok_or(RunError::LoginRefused(stalled.into()))??;
        Ok(connection)
    }

    /// Returns the word with which the prelude's `section` begins a heading.
    fn section_word(&self) -> String {
        format!("{}-section", self.marker)
    }

    /// Returns a command that prints an empty answer.
    pub fn announcement(&self) -> String {
        format!(r"printf '\n%s 0\n\n%s.\n' {0} {0}", self.marker)
    }

    pub async fn exchange(&mut self, line: &str) -> io::Result<Output> {
        let marker = &self.marker;
        let framed = format!(
            "{{ errors=$({line} 2>&1 >&3 3>&- </dev/null); status=$?; }} 3>&1; \
             printf '\\n%s %s\\n%s\\n%s.\\n' {marker} \"$status\" \"$errors\" {marker}\n"
        );
        self.send(&framed).await?;
        self.receive().await
    }

    pub async fn send(&mut self, text: &str) -> io::Result<()> {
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

    pub async fn receive(&mut self) -> io::Result<Output> {
        let end = format!("\n{}.\n", self.marker);
        let mut answer = Vec::new();
        let mut buffer = vec![0; 1 << 16];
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
            let stdout = sections::from_wire(stdout, &self.section_word());
            Some(Output { status: status.parse().ok()?, stdout, stderr: stderr.into() })
        });
        output.ok_or_else(|| io::Error::other("the answer lacks its status"))
    }

    /// Waits until libssh2 can go on.
    async fn ready(&self) -> io::Result<()> {
        let interest = match self.login.session.block_directions() {
            BlockDirections::Outbound => Interest::WRITABLE,
            BlockDirections::Both => Interest::READABLE | Interest::WRITABLE,
            BlockDirections::Inbound | BlockDirections::None => Interest::READABLE,
        };
        if let Ok(event) =
            timeout(Duration::from_millis(RECHECK_MS.into()), self.events.ready(interest)).await
        {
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

impl Drop for Connection {
    fn drop(&mut self) {
        self.login.wire.cut();
    }
}
