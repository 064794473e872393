//! A lasting shell on a host.
//!
//! Commands are written to the shell's input and end with a marker of ours. That costs one round trip
//! each, and leaves no doubt about the status, which libssh2 gives as 0 when none has arrived.

use std::io;
use std::time::Duration;

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::native::Native;
use super::openssh::OpenSsh;
use super::target::Target;
use super::{Output, local, sections};
use crate::base::clock::now;
use crate::base::error::RunError;
use crate::base::hash::short_hash;
use crate::base::prompt;

const START_LIMIT: Duration = Duration::from_secs(30);
const MAX_OUTPUT_BYTES: usize = 1 << 30;
/// An account other than root may lack the sbin folders, and RHEL's sudo leaves out /usr/local. Tools print numbers by the locale.
/// The lock and the jobs' watcher tell by the shell's process whether we are still there.
const ENVIRONMENT: &str = "export LC_ALL=C PATH=\"$PATH:/usr/local/sbin:/usr/local/bin:/usr/sbin:/sbin\" IOMMU_LAB_SHELL=$$; umask 022; cd /\n";

/// What carries the shell's input and output.
enum Transport {
    Native(Native),
    OpenSsh(OpenSsh),
    Local(UnixStream),
}

impl Transport {
    async fn open(target: &Target) -> Result<Self> {
        if target.is_local {
            return local::start().map(Self::Local);
        }
        let native = if target.needs_openssh { None } else { Native::open(target).await? };
        Ok(match native {
            Some(native) => Self::Native(native),
            None => Self::OpenSsh(OpenSsh::open(target).await?),
        })
    }
}

pub(super) struct Connection {
    transport: Transport,
    /// What has been read beyond the end of the last answer.
    unread: Vec<u8>,
    pub marker: String,
}

impl Connection {
    pub async fn as_root(target: &Target) -> Result<Self> {
        let transport = Transport::open(target).await?;
        let mut connection =
            Self { transport, unread: Vec::new(), marker: format!("iommu-lab-{}", short_hash(now())) };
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

    pub fn uses_openssh(&self) -> bool {
        matches!(self.transport, Transport::OpenSsh(_))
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
        match &mut self.transport {
            Transport::Native(native) => native.write_all(text.as_bytes()).await,
            Transport::OpenSsh(ssh) => ssh.stream.write_all(text.as_bytes()).await,
            Transport::Local(stream) => stream.write_all(text.as_bytes()).await,
        }
    }

    pub async fn receive(&mut self) -> io::Result<Output> {
        let end = format!("\n{}.\n", self.marker);
        let mut answer = std::mem::take(&mut self.unread);
        let mut buffer = vec![0; 1 << 16];
        let mut searched = 0;
        let length = loop {
            // The end need not come last: something that a login file started can write after it.
            if let Some(at) = answer[searched..].windows(end.len()).position(|bytes| bytes == end.as_bytes())
            {
                break searched + at;
            }
            searched = answer.len().saturating_sub(end.len());
            let length = match &mut self.transport {
                Transport::Native(native) => native.read(&mut buffer).await?,
                Transport::OpenSsh(ssh) => ssh.stream.read(&mut buffer).await?,
                Transport::Local(stream) => stream.read(&mut buffer).await?,
            };
            if length == 0 {
                return Err(io::Error::other("the host closed it"));
            } else if answer.len() > MAX_OUTPUT_BYTES {
                return Err(io::Error::other("more than 1 GiB of output"));
            }
            answer.extend_from_slice(&buffer[..length]);
        };
        self.unread = answer.split_off(length + end.len());
        let answer = String::from_utf8_lossy(&answer[..length]);
        let output = answer.rsplit_once(&format!("\n{} ", self.marker)).and_then(|(stdout, trailer)| {
            let (status, stderr) = trailer.split_once('\n')?;
            let stdout = sections::from_wire(stdout, &self.section_word());
            Some(Output { status: status.parse().ok()?, stdout, stderr: stderr.into() })
        });
        output.ok_or_else(|| io::Error::other("the answer lacks its status"))
    }
}
