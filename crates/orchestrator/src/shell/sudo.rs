//! Turns a login's shell into root's.

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::passwords::{Account, Passwords};
use super::quote;
use super::target::{RootAccess, Target};
use crate::base::error::{RunError, SudoRefusal, fatal};
use crate::base::prompt;

/// Succeeds in the first 90 s of a boot that systemd has not finished.
const IS_BOOTING: &str = r#"{ IFS=. read -r uptime _ </proc/uptime && [ "$uptime" -lt 90 ] &&
    systemctl is-system-running | grep -qE '^(initializing|starting)'; }"#;

const TRY_PASSWORD: &str = include_str!("try-password.sh");

static PASSWORDS: Mutex<Passwords> = Mutex::const_new(Passwords::new());

impl Connection {
    pub(super) async fn become_root(&mut self, target: &Target) -> Result<()> {
        if self.exchange("id -u").await?.stdout.trim() == "0" {
            return Ok(());
        }
        let (option, password) = match self.find_way_to_root(target).await {
            Err(error) if target.root == RootAccess::IfOffered && RunError::of(&error).is_some() => {
                return Ok(());
            }
            outcome => outcome?,
        };

        // A shell reads ahead, so nothing is sent until the reader that it is meant for has announced
        // itself. So does sudo-rs, which loses whatever comes with the password. Root's shell skips to the
        // marker, so a password that sudo left unread is never run.
        let announce = self.announcement();
        let marker = self.marker.clone();
        let root = format!(
            r#"{announce}; while read -r line && [ "$line" != {marker} ]; do :; done; {announce}; exec sh"#
        );
        self.send(&format!(
            "{announce}; exec sudo {option} env SSH_CONNECTION=\"$SSH_CONNECTION\" sh -c {}\n",
            quote(&root)
        ))
        .await?;
        self.receive().await?;
        self.send(&password).await?;
        self.receive().await?;
        self.send(&format!("{marker}\n")).await?;
        self.receive().await?;
        Ok(())
    }

    /// Returns the options with which sudo gives a root shell, and what it is to be sent first.
    async fn find_way_to_root(&mut self, target: &Target) -> Result<(&'static str, String)> {
        // -k makes sudo ignore a password that it happens to remember, and would forget in a reboot.
        let unasked = self.exchange("LC_ALL=C sudo -n -k sh -c true").await?;
        // On this machine, a user who can do without root and wants it types sudo.
        let may_use_password = target.root == RootAccess::Required || !target.is_local;
        match unasked.status {
            0 => Ok(("-n", String::new())),
            _ if unasked.stderr.contains("required") && may_use_password => {
                Ok(("-S -k -p ''", self.find_password(target).await? + "\n"))
            }
            _ => Err(refusal(target, &unasked.stderr)),
        }
    }

    async fn find_password(&mut self, target: &Target) -> Result<String> {
        // There is only one try, and a directory server may be out of reach this early.
        if !target.may_ask && self.exchange(IS_BOOTING).await?.status == 0 {
            return Err(RunError::LoginRefused("the host is still booting".into()).into());
        }
        // The lock is held throughout, so that the other host waits for this answer and does not ask too.
        let mut passwords = PASSWORDS.lock().await;
        let account = Account { user: target.user.clone(), host: target.host.clone(), port: target.port };
        loop {
            let password = match passwords.known(&account) {
                Some(password) => password,
                None => {
                    let password = ask(&passwords, &account, target).await?;
                    // The connection may have ended while the user typed, which says nothing of the password.
                    self.exchange("true").await?;
                    password
                }
            };
            // printf is built into the shell, so the password is in no process's arguments.
            let check = format!("{{ printf '%s\\n' {} | sh -c {}; }}", quote(&password), quote(TRY_PASSWORD));
            passwords.note_sent(&account, &password);
            let answer = self.exchange(&check).await?;
            if answer.status == 0 {
                passwords.note_accepted(&account, &password);
                return Ok(password);
            }
            passwords.note_refused(&account, &password);
            if !["incorrect password", "try again"].iter().any(|words| answer.stderr.contains(words)) {
                return Err(refusal(target, &answer.stderr));
            }
        }
    }
}

/// Gets a password that sudo has not refused yet from the user.
async fn ask(passwords: &Passwords, account: &Account, target: &Target) -> Result<String> {
    let Account { user, host, .. } = account;
    let refused = || {
        fatal(format!(
            "sudo did not take {user}'s password, which is not sent again since that can lock the account; \
             run again with the right one, at a terminal or through SUDO_ASKPASS"
        ))
    };
    if !target.may_ask || !passwords.may_try_another(account) {
        return Err(refused());
    }
    let is_again = passwords.has_refusals(account);
    let question = if is_again {
        format!("That was wrong. sudo password for {user}@{host} (another wrong one may lock the account): ")
    } else {
        format!("sudo password for {user}@{host}: ")
    };
    match prompt::on_own_thread(move || prompt::secret(&question, "SUDO_ASKPASS")).await? {
        Some(password) if passwords.is_refused(&password) => Err(refused()),
        Some(password) => Ok(password),
        None if is_again => Err(refused()),
        None => Err(refusal(target, "it wants a password, and there is no terminal to ask at")),
    }
}

/// Returns the error for a sudo that gives no root shell, with the sudoers rule that would mend it.
fn refusal(target: &Target, stderr: &str) -> anyhow::Error {
    let user = &target.user;
    let said = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).join("; ");
    let (or, rule) = if said.contains("tty") {
        ("", format!("Defaults:{user} !requiretty"))
    } else {
        (
            " give the password at a terminal or through SUDO_ASKPASS,",
            format!("{user} ALL=(ALL) NOPASSWD: ALL"),
        )
    };
    let message = format!(
        "sudo does not give {user} a root shell: {said}; log in as root,{or} or as root there run `echo '{rule}' >>/etc/sudoers.d/iommu-lab`"
    );
    // A later login may be tried again: sudo worked before, and a directory server may be out of
    // reach early in a boot.
    SudoRefusal(if target.may_ask { RunError::Fatal(message) } else { RunError::LoginRefused(message) })
        .into()
}
