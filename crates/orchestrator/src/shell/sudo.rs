//! Turns a login's shell into root's.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;
use tokio::sync::Mutex;

use super::connection::Connection;
use super::quote;
use super::target::Target;
use crate::prompt;
use crate::trouble::Trouble;

/// After a password that was refused unattended, since quick failures can lock the account.
const RETRY_PAUSE: Duration = Duration::from_secs(20);

/// Passwords that sudo has taken. Kept in memory, since each reboot takes a new login.
static PASSWORDS: Mutex<Vec<Accepted>> = Mutex::const_new(Vec::new());

struct Accepted {
    user: String,
    place: (String, u16),
    password: String,
}

impl Connection {
    pub(super) async fn become_root(&mut self, target: &Target) -> Result<()> {
        if self.exchange("id -u").await?.stdout.trim() == "0" {
            return Ok(());
        }
        // -k, so that a password which sudo happens to remember is not missed after a reboot.
        let unasked = self.exchange("LC_ALL=C sudo -n -k sh -c true").await?;
        let (option, password) = match unasked.status {
            0 => ("-n", String::new()),
            _ if unasked.stderr.contains("required") => ("-S -k -p ''", self.find_password(target).await?),
            _ => return Err(refusal(target, &unasked.stderr)),
        };
        // A shell reads ahead, so nothing is sent until the reader that it is meant for has announced
        // itself. Root's shell skips to the marker, so a password that sudo left unread is never run.
        let (announce, marker) = (self.announcement(), self.marker.clone());
        let root =
            format!(r#"while read -r line && [ "$line" != {marker} ]; do :; done; {announce}; exec sh"#);
        self.send(&format!(
            "{announce}; exec sudo {option} env SSH_CONNECTION=\"$SSH_CONNECTION\" sh -c {}\n",
            quote(&root)
        ))
        .await?;
        self.receive().await?;
        self.send(&format!("{password}\n{marker}\n")).await?;
        self.receive().await?;
        Ok(())
    }

    async fn find_password(&mut self, target: &Target) -> Result<String> {
        // Held throughout, so that the other host waits for this answer and does not ask too.
        let mut accepted = PASSWORDS.lock().await;
        let place = (target.host.clone(), target.port);
        let own = accepted.iter().filter(|known| known.user == target.user);
        let mut guess = own.max_by_key(|known| known.place == place).map(|known| known.password.clone());
        let (mut said, mut asked) = ("it wants a password, and there is no terminal to ask at".to_owned(), 0);
        loop {
            if guess.is_none() && target.may_ask && asked < prompt::MAX_TRIES {
                let again = if asked > 0 { "That was wrong. " } else { "" };
                let question = format!("{again}sudo password for {}@{}: ", target.user, target.host);
                guess = prompt::aside(move || prompt::secret(&question, "SUDO_ASKPASS")).await?;
                asked += 1;
            }
            let Some(password) = guess.take() else { return Err(refusal(target, &said)) };
            // printf is built into the shell, so the password is in no process's arguments.
            let check =
                format!("{{ printf '%s\\n' {} | LC_ALL=C sudo -S -k -p '' sh -c true; }}", quote(&password));
            let answer = self.exchange(&check).await?;
            if answer.status == 0 {
                accepted.retain(|known| (&known.user, &known.place) != (&target.user, &place));
                accepted.push(Accepted { user: target.user.clone(), place, password: password.clone() });
                return Ok(password);
            }
            if !["incorrect password", "try again"].iter().any(|words| answer.stderr.contains(words)) {
                return Err(refusal(target, &answer.stderr));
            }
            said = "it did not take the password".into();
            if !target.may_ask {
                drop(accepted);
                tokio::time::sleep(RETRY_PAUSE).await;
                return Err(refusal(target, &said));
            }
        }
    }
}

fn refusal(target: &Target, said: &str) -> anyhow::Error {
    let (user, said) = (&target.user, said.lines().map(str::trim).filter(|line| !line.is_empty()).join("; "));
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
    // It worked before, and a directory server may not be in reach this early in a boot.
    if target.may_ask { Trouble::Fatal(message) } else { Trouble::LoginRefused(message) }.into()
}
