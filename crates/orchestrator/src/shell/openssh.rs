//! A login by OpenSSH's own `ssh`, for all that ssh2 cannot do: certificates, other agents, passphrases,
//! patterns in `known_hosts`, hosts that are not yet known, jump hosts and proxies.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::askpass::Askpass;
use super::join;
use super::ssh_log::SshLog;
use super::target::{CONNECT_LIMIT, LOGIN_LIMIT, Route, Target};
use crate::base::error::{RunError, fatal};
use crate::base::{prompt, text_file};

/// These overrule whatever in the user's configuration is meant for a login at a terminal. The log's level is
/// what shows how far a failed login got.
const OPTIONS: [&str; 8] = [
    "LogLevel=DEBUG1",
    "ControlMaster=no",
    "ClearAllForwardings=yes",
    "ForwardAgent=no",
    "ForwardX11=no",
    "PermitLocalCommand=no",
    "RemoteCommand=none",
    "RequestTTY=no",
];
/// For the testbed's own host, the first login must show that the next can be made without the user. A
/// shared connection would hide that, and would end with the first reboot.
const LAST_HOP_OPTIONS: [&str; 3] =
    ["ControlPath=none", "PasswordAuthentication=no", "KbdInteractiveAuthentication=no"];
/// The file that takes what a `ProxyCommand` and the host's banner say.
const ERRORS: &str = "errors";

/// A shell's input and output, through an `ssh` process.
pub(super) struct OpenSsh {
    pub stream: UnixStream,
    process: Child,
    /// Holds each hop's log, and the socket for questions.
    folder: TempDir,
}

impl OpenSsh {
    /// Starts `sh` on the host.
    pub async fn open(target: &Target) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("iommu-lab-ssh-")
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let mut askpass = Askpass::new(folder.path(), target)?;
        let mut ssh = Self::start(target, folder, &askpass)?;
        let limit = (CONNECT_LIMIT + LOGIN_LIMIT) * target.hops().count() as u32;
        match prompt::timeout_without_questions(limit, ssh.await_shell(&mut askpass)).await {
            Some(Ok(true)) => Ok(ssh),
            Some(Err(error)) => Err(error),
            Some(Ok(false)) | None => Err(ssh.explain_failure(target, askpass.locked_key.as_deref())),
        }
    }

    fn start(target: &Target, folder: TempDir, askpass: &Askpass) -> Result<Self> {
        let (near, far) = std::os::unix::net::UnixStream::pair()?;
        // In a session of its own it has no terminal to ask at, and Ctrl-C does not cut the connection that
        // restoring needs.
        let mut ssh = Command::new("setsid");
        ssh.args(command_line(target, folder.path(), 0, None)).arg("sh");
        ssh.stdin(OwnedFd::from(far.try_clone()?)).stdout(OwnedFd::from(far));
        ssh.stderr(File::create(folder.path().join(ERRORS))?);
        if matches!(target.route, Route::Jump(_)) {
            // ssh gives our `ProxyCommand` to this shell.
            ssh.env("SHELL", "/bin/sh");
        }
        askpass.attach(&mut ssh);
        near.set_nonblocking(true)?;
        let stream = UnixStream::from_std(near)?;
        let process =
            ssh.spawn().map_err(|error| fatal(format!("cannot run ssh through setsid: {error}")))?;
        Ok(Self { stream, process, folder })
    }

    /// Answers questions until the host prints something. Returns false if `ssh` ends first.
    async fn await_shell(&mut self, askpass: &mut Askpass) -> Result<bool> {
        if self.stream.write_all(b"echo\n").await.is_err() {
            return Ok(false);
        }
        loop {
            tokio::select! {
                asker = askpass.next_question() => askpass.answer(asker?).await?,
                first_byte = self.stream.read_u8() => return Ok(first_byte.is_ok()),
            }
        }
    }

    /// Returns the error of the first hop that was not passed.
    fn explain_failure(&self, target: &Target, locked_key: Option<&str>) -> anyhow::Error {
        let log_of = |hop: usize| {
            let bytes = fs::read(log_file(self.folder.path(), hop)).unwrap_or_default();
            SshLog::new(&String::from_utf8_lossy(&bytes))
        };
        for (hop, jump) in target.hops().enumerate().skip(1).collect_vec().into_iter().rev() {
            let log = log_of(hop);
            if log.has_logged_in() {
                continue;
            }
            let error = log.failure(jump, locked_key);
            let message = format!("at the jump host {}: {error:#}", jump.host);
            let is_fatal = matches!(RunError::of(&error), Some(RunError::Fatal(_)));
            return if is_fatal { fatal(message) } else { RunError::NoRoute(message).into() };
        }
        let error = log_of(0).failure(target, locked_key);
        let errors = File::open(self.folder.path().join(ERRORS)).map(|file| text_file::excerpt(&file));
        match (&target.route, errors.unwrap_or_default()) {
            _ if RunError::of(&error).is_some() => error,
            (Route::Jump(jump), _) => anyhow!("through the jump host {}, {error:#}", jump.host),
            (_, said) if said.is_empty() => error,
            (Route::Command, said) => anyhow!("{error:#} (the ProxyCommand said: {said})"),
            (Route::Direct, said) => anyhow!("{error:#} ({said})"),
        }
    }
}

impl Drop for OpenSsh {
    /// Ends `ssh`, and the proxies that it started. It has not been waited for, so its id is still its own.
    fn drop(&mut self) {
        killpg(Pid::from_raw(self.process.id().cast_signed()), Signal::SIGKILL).ok();
        self.process.kill().and_then(|()| self.process.wait()).ok();
    }
}

fn log_file(folder: &Path, hop: usize) -> PathBuf {
    folder.join(format!("log-{hop}"))
}

/// Returns the `ssh` command that logs in to one hop, counted from the testbed's host. For a jump host,
/// `onward` is the hop that it leads to. `ProxyJump` would not pass the testbed file's key on to it.
fn command_line(target: &Target, folder: &Path, hop: usize, onward: Option<&Target>) -> Vec<String> {
    // OpenSSH would take a `%` for the start of a token.
    let literal = |text: &str| text.replace('%', "%%");
    let quoted = |file: &PathBuf| format!("\"{}\"", literal(&file.to_string_lossy()));
    let mut options = OPTIONS.map(String::from).to_vec();
    // A hop waits longer than those before it, so that the one which is silent gives up first.
    options.push(format!("ConnectTimeout={}", CONNECT_LIMIT.as_secs() * target.hops().count() as u64));
    if onward.is_none() {
        options.extend(LAST_HOP_OPTIONS.map(String::from));
    }
    if target.key_is_named && onward.is_none() {
        options.push("IdentitiesOnly=yes".into());
    }
    options.extend(target.own_key_files().map(|file| format!("IdentityFile={}", quoted(file))));
    if target.has_own_known_hosts {
        options.push(format!("UserKnownHostsFile={}", target.known_hosts.iter().map(quoted).join(" ")));
    }
    if let Route::Jump(jump) = &target.route {
        options.push(format!(
            "ProxyCommand={}",
            literal(&join(command_line(jump, folder, hop + 1, Some(target))))
        ));
    }

    let mut line = vec!["ssh".to_owned(), "-E".into(), log_file(folder, hop).to_string_lossy().into_owned()];
    line.extend(options.into_iter().flat_map(|option| ["-o".into(), option]));
    line.extend(onward.into_iter().flat_map(|next| ["-W".into(), format!("[{}]:{}", next.host, next.port)]));
    line.extend(target.destination.ssh_arguments());
    line
}
