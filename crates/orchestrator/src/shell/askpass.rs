//! Answers OpenSSH's questions. It runs this program as its `SSH_ASKPASS`, and that copy passes the question
//! over a socket to the one that started the login.

use std::collections::{BTreeMap, HashMap};
use std::env;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::Mutex;

use super::target::Target;
use crate::base::error::fatal;
use crate::base::prompt;

const SOCKET_VARIABLE: &str = "IOMMU_LAB_ASKPASS_SOCKET";

/// The answer to each question for a passphrase or a PIN. It is kept, since each reboot takes a new login.
static SECRETS: Mutex<BTreeMap<String, String>> = Mutex::const_new(BTreeMap::new());

/// If OpenSSH has started this process to ask a question, passes that on and prints the answer.
pub fn relay_question() -> Option<ExitCode> {
    let socket = env::var_os(SOCKET_VARIABLE)?;
    let relay = || -> io::Result<()> {
        let mut stream = std::os::unix::net::UnixStream::connect(&socket)?;
        stream.write_all(env::args_os().nth(1).unwrap_or_default().as_encoded_bytes())?;
        stream.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        stream.read_to_end(&mut answer)?;
        if answer.is_empty() { Err(io::ErrorKind::NotFound.into()) } else { io::stdout().write_all(&answer) }
    };
    Some(if relay().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The answering side, for one login.
pub(super) struct Askpass {
    listener: UnixListener,
    socket: PathBuf,
    /// Whether the user is there to be asked.
    may_ask: bool,
    /// The file to which OpenSSH adds a host key that the user accepts.
    known_hosts: Option<PathBuf>,
    /// What each question was last answered with. One that comes again had a wrong answer.
    given: HashMap<String, String>,
    /// The key file whose passphrase could not be had.
    pub locked_key: Option<String>,
    /// A question that must stay open until OpenSSH has been ended. It would take a refusal for an empty
    /// password, and send that.
    unanswered: Option<UnixStream>,
}

impl Askpass {
    /// Listens in `folder`, which only this user may enter.
    pub fn new(folder: &Path, target: &Target) -> Result<Self> {
        let socket = folder.join("askpass");
        Ok(Self {
            listener: UnixListener::bind(&socket)?,
            socket,
            may_ask: target.may_ask_about_keys,
            known_hosts: target.known_hosts.first().cloned(),
            given: HashMap::new(),
            locked_key: None,
            unanswered: None,
        })
    }

    /// Makes `ssh`, and any that it starts, ask here.
    pub fn attach(&self, ssh: &mut Command) {
        // This path still leads to the program when an upgrade has replaced its file.
        ssh.env("SSH_ASKPASS", format!("/proc/{}/exe", std::process::id()));
        ssh.env("SSH_ASKPASS_REQUIRE", "force").env(SOCKET_VARIABLE, &self.socket);
        // Releases before 8.4 ask a program only if they have no terminal, and a display.
        ssh.env("DISPLAY", env::var_os("DISPLAY").unwrap_or("none".into()));
    }

    pub async fn next_question(&self) -> io::Result<UnixStream> {
        Ok(self.listener.accept().await?.0)
    }

    /// Fails on a question that nobody could answer for the logins that follow a reboot.
    pub async fn answer(&mut self, mut asker: UnixStream) -> Result<()> {
        let mut question = Vec::new();
        asker.read_to_end(&mut question).await?;
        let question = String::from_utf8_lossy(&question).trim().to_owned();
        let answer = if let Some((about_host_key, _)) = question.split_once(" (yes/no") {
            let about_host_key = about_host_key.to_owned();
            let is_trusted =
                self.may_ask && prompt::on_own_thread(move || prompt::confirm(&about_host_key)).await?;
            if is_trusted && let Some(file) = &self.known_hosts {
                // OpenSSH reports a file that it cannot write.
                end_last_line(file).ok();
            }
            Some(if is_trusted { "yes" } else { "no" }.to_owned())
        } else if question.starts_with("Enter passphrase for ") || question.starts_with("Enter PIN for ") {
            self.secret(question).await?
        } else if question.starts_with("Confirm user presence") {
            // This only tells the user to touch a security key.
            crate::base::ui::alert(question);
            None
        } else {
            self.unanswered = Some(asker);
            return Err(fatal(format!(
                "SSH asks `{question}`, which nobody would be there to answer after a reboot; use a key, or for a jump host log in beforehand with `ControlMaster auto`, a `ControlPath` and `ControlPersist yes`"
            )));
        };
        // OpenSSH may have given up meanwhile, which its own end will show.
        asker.write_all(answer.map(|answer| answer + "\n").unwrap_or_default().as_bytes()).await.ok();
        Ok(())
    }

    async fn secret(&mut self, question: String) -> Result<Option<String>> {
        // The lock is held throughout, so that the other host waits for this answer and does not ask too.
        let mut secrets = SECRETS.lock().await;
        let wrong = self.given.get(&question);
        if wrong.is_some() && secrets.get(&question) == wrong {
            secrets.remove(&question);
        }
        let key_file =
            question.strip_prefix("Enter passphrase for key '").and_then(|rest| rest.strip_suffix("':"));
        if self.may_ask && !secrets.contains_key(&question) {
            let again = if wrong.is_some() { "That was wrong. " } else { "" };
            let shown = match key_file {
                Some(file) => format!("{again}Passphrase for {file}: "),
                None => format!("{again}{question} "),
            };
            let typed = prompt::on_own_thread(move || prompt::secret(&shown, "SSH_ASKPASS")).await?;
            secrets.extend(typed.map(|secret| (question.clone(), secret)));
        }
        let secret = secrets.get(&question).cloned();
        if secret.is_none() || wrong.is_some() {
            self.locked_key = key_file.map(String::from);
        }
        self.given.extend(secret.clone().map(|secret| (question, secret)));
        Ok(secret)
    }
}

/// Ends the file's last line, to which OpenSSH 9.2 would join the new key.
fn end_last_line(file: &Path) -> io::Result<()> {
    if fs::read(file)?.last().is_some_and(|byte| *byte != b'\n') {
        OpenOptions::new().append(true).open(file)?.write_all(b"\n")?;
    }
    Ok(())
}
