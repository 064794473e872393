//! A shell on this machine.

use std::os::fd::OwnedFd;
use std::process::Stdio;

use anyhow::Result;
use tokio::net::UnixStream;
use tokio::process::Command;

use crate::base::error::fatal;

/// Starts `sh`, and returns its input and output. It ends when they are closed, as a login's shell does.
pub(super) fn start() -> Result<UnixStream> {
    let (near, far) = std::os::unix::net::UnixStream::pair()?;
    // In a session of its own, Ctrl-C does not end the shell that restoring needs.
    Command::new("setsid")
        .arg("sh")
        .stdin(OwnedFd::from(far.try_clone()?))
        .stdout(OwnedFd::from(far))
        .stderr(Stdio::null())
        .spawn()
        .map_err(|error| fatal(format!("cannot run sh through setsid ({error}); install util-linux")))?;
    near.set_nonblocking(true)?;
    Ok(UnixStream::from_std(near)?)
}
