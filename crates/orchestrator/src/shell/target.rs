//! From `[user@]host[:port]` and the user's SSH configuration to an address and keys.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::str::FromStr;
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result};
use nix::unistd::{Uid, User};
use tokio::process::Command;

use crate::base::diagnostic::Diagnostic;
use crate::base::error::fatal;

/// A longer chain can only come from a jump host that is configured to be reached through itself.
const MAX_HOPS: usize = 8;
/// How long a host may take to accept a connection, and again to greet us.
pub(super) const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// sshd can wait this long for a name server that is down.
pub(super) const LOGIN_LIMIT: Duration = Duration::from_secs(30);
/// Options that ssh2 would pass over. `ssh -G` prints them only if they are set.
const OPTIONS_FOR_OPENSSH: [&str; 8] = [
    "bindaddress",
    "bindinterface",
    "certificatefile",
    "identityagent",
    "pkcs11provider",
    "proxycommand",
    "proxyjump",
    "revokedhostkeys",
];

/// The `ssh` key of a testbed file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Destination {
    pub user: Option<String>,
    pub host: String,
    pub port: Option<u16>,
}

/// What the testbed file says about logging in to a host. The rest comes from SSH's own configuration.
#[derive(Debug, Clone, Default)]
pub struct LoginSettings {
    pub destination: Destination,
    /// The hosts to go through, the nearest first. If there are none, SSH's configuration decides.
    pub jump: Vec<Destination>,
    pub identity_file: Option<PathBuf>,
    pub known_hosts: Option<PathBuf>,
    /// Whether the host is this machine, whose shell is started without SSH.
    pub is_local: bool,
    pub root: RootAccess,
}

/// Whether a login's shell is to become root's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum RootAccess {
    #[default]
    Required,
    /// The shell stays the account's own if sudo refuses.
    IfOffered,
}

impl LoginSettings {
    pub fn local() -> Self {
        let destination = Destination { host: "localhost".into(), ..Destination::default() };
        Self { destination, is_local: true, ..Self::default() }
    }
}

/// Everything that is needed to log in.
#[derive(Debug, Clone)]
pub(super) struct Target {
    /// The host as the user has named it, by which OpenSSH finds its configuration.
    pub destination: Destination,
    pub user: String,
    pub host: String,
    pub port: u16,
    pub host_key_alias: Option<String>,
    pub key_files: Vec<PathBuf>,
    /// Whether the testbed file named the key, which is then tried before the agent's.
    pub key_is_named: bool,
    pub identities_only: bool,
    pub known_hosts: Vec<PathBuf>,
    /// Whether those differ from the files that OpenSSH would read by itself.
    pub has_own_known_hosts: bool,
    pub route: Route,
    /// Whether it is known that ssh2 cannot log in.
    pub needs_openssh: bool,
    /// Whether the user may be asked for a key's passphrase, or about a host key.
    pub may_ask_about_keys: bool,
    /// Whether this is the first login, for which the user is there.
    pub may_ask: bool,
    pub is_local: bool,
    pub root: RootAccess,
}

#[derive(Debug, Clone)]
pub(super) enum Route {
    Direct,
    Jump(Box<Target>),
    /// A `ProxyCommand` of the user's configuration.
    Command,
}

impl FromStr for Destination {
    type Err = Diagnostic;

    fn from_str(text: &str) -> Result<Self, Diagnostic> {
        let text = text.trim().trim_start_matches("ssh://");
        let invalid = || {
            Diagnostic::new(
                format!("`{text}` is no SSH destination"),
                "write [user@]host[:port], or a Host of ~/.ssh/config",
            )
        };
        let (user, place) = text.rsplit_once('@').map_or((None, text), |(user, place)| (Some(user), place));
        let (host, port) = match place.rsplit_once(':') {
            Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
                (host, Some(port.parse().ok().filter(|port| *port > 0).ok_or_else(invalid)?))
            }
            _ => (place, None),
        };
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let is_plain = |word: &str| {
            !word.is_empty()
                && !word.starts_with('-')
                && word.chars().all(|c| c.is_alphanumeric() || "._-:%@+".contains(c))
        };
        if !is_plain(host) || !user.is_none_or(is_plain) {
            return Err(invalid());
        }
        Ok(Self { user: user.map(Into::into), host: host.into(), port })
    }
}

impl Destination {
    /// Reads a list of jump hosts in the form of `ProxyJump`.
    pub fn chain(text: &str) -> Result<Vec<Self>, Diagnostic> {
        text.split(',').map(str::parse).collect()
    }

    /// Returns the arguments that end a command line of `ssh` for this host.
    pub(super) fn ssh_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::new();
        if let Some((_, home)) = moved_home() {
            let file = home.join(".ssh/config");
            let file = if file.exists() { file } else { "/dev/null".into() };
            arguments.extend(["-F".into(), file.to_string_lossy().into_owned()]);
        }
        if let Some(user) = &self.user {
            arguments.extend(["-l".into(), user.clone()]);
        }
        if let Some(port) = self.port {
            arguments.extend(["-p".into(), port.to_string()]);
        }
        arguments.push(self.host.clone());
        arguments
    }

    /// Returns `[user@]host`, without the port.
    pub fn user_and_host(&self) -> String {
        match &self.user {
            Some(user) => format!("{user}@{}", self.host),
            None => self.host.clone(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(user) = &self.user {
            write!(f, "{user}@")?;
        }
        if self.host.contains(':') {
            write!(f, "[{}]", self.host)?
        } else {
            f.write_str(&self.host)?
        }
        if let Some(port) = self.port {
            write!(f, ":{port}")?;
        }
        Ok(())
    }
}

pub fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix("~/"), env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// Returns the account's home folder and HOME, if they differ. OpenSSH takes the first, and every other
/// tool the second.
fn moved_home() -> Option<(PathBuf, PathBuf)> {
    let account = User::from_uid(Uid::current()).ok().flatten()?;
    Some((account.dir, env::home_dir()?)).filter(|(own, home)| own != home)
}

impl Target {
    pub async fn resolve(settings: &LoginSettings) -> Result<Self> {
        if settings.is_local {
            let account = User::from_uid(Uid::current()).ok().flatten();
            let (target, _) = Self::parse("", &settings.destination, settings, 0);
            return Ok(Self { user: account.map(|account| account.name).unwrap_or_default(), ..target });
        }
        Self::at(&settings.destination, &settings.jump, settings, 0).await
    }

    /// Returns the target for the logins that follow a reboot, when nobody is there to answer a question.
    pub fn unattended(self) -> Self {
        Self { may_ask: false, ..self.without_questions_about_keys() }
    }

    pub fn without_questions_about_keys(self) -> Self {
        Self { may_ask_about_keys: false, ..self }
    }

    /// Returns this host and then its jump hosts, the one nearest to it first.
    pub fn hops(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |hop| match &hop.route {
            Route::Jump(jump) => Some(jump),
            Route::Direct | Route::Command => None,
        })
    }

    /// Returns the key files that OpenSSH must be told of, since it would not find them by itself.
    pub fn own_key_files(&self) -> impl Iterator<Item = &PathBuf> {
        let has_own = self.key_is_named || moved_home().is_some();
        self.key_files.iter().filter(move |file| has_own && file.exists())
    }

    /// Asks `ssh -G`, which contacts no host, so that `Include`, `Match` and tokens mean what they
    /// mean to OpenSSH. `hops` is how many jumps lie between this target and the testbed's host.
    async fn at(
        place: &Destination,
        jumps: &[Destination],
        settings: &LoginSettings,
        hops: usize,
    ) -> Result<Self> {
        let host = &place.host;
        if hops > MAX_HOPS {
            return Err(fatal(format!(
                "the jump host {host} is reached through itself; give it `ProxyJump none` in ~/.ssh/config"
            )));
        }
        let mut ssh = Command::new("ssh");
        ssh.arg("-G").args(place.ssh_arguments()).stdin(Stdio::null()).kill_on_drop(true);
        let output = tokio::time::timeout(Duration::from_secs(30), ssh.output())
            .await
            .context("`ssh -G` did not end")?;
        let output = output.map_err(|error| fatal(format!("cannot run ssh to read ~/.ssh/config ({error}); install it: sudo apt-get install openssh-client")))?;
        if !output.status.success() {
            return Err(fatal(format!(
                "`ssh -G {host}` failed: {}",
                String::from_utf8_lossy(&output.stderr).trim()
            )));
        }

        let (mut target, configured) =
            Self::parse(&String::from_utf8_lossy(&output.stdout), place, settings, hops);
        let jumps = match configured {
            Some(list) if jumps.is_empty() => {
                Destination::chain(&list).map_err(|bad| fatal(format!("ProxyJump: {}", bad.problem)))?
            }
            _ => jumps.to_vec(),
        };
        if let Some((last, before)) = jumps.split_last() {
            target.needs_openssh = true;
            target.route = Route::Jump(Box::new(Box::pin(Self::at(last, before, settings, hops + 1)).await?));
        }
        Ok(target)
    }

    /// Reads what `ssh -G` printed for `place`. Its `ProxyJump` is returned beside it, and is not yet in the route.
    pub fn parse(
        text: &str,
        place: &Destination,
        settings: &LoginSettings,
        hops: usize,
    ) -> (Self, Option<String>) {
        let moved_home = moved_home();
        let all = |key: &'static str| {
            text.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix(' '))
        };
        let first = |key| all(key).next().filter(|value| *value != "none");
        let file = |path: &str| match &moved_home {
            Some((own, home)) if !Path::new(path).starts_with(home) => Path::new(path)
                .strip_prefix(own.join(".ssh"))
                .map_or_else(|_| expand_home(path), |rest| home.join(".ssh").join(rest)),
            _ => expand_home(path),
        };
        let known_hosts =
            all("userknownhostsfile").chain(all("globalknownhostsfile")).flat_map(str::split_whitespace);
        let user = first("user").unwrap_or("root");
        let host = first("hostname").unwrap_or(&place.host);
        // `ssh -G` leaves the tokens in these paths as they are.
        let key_file = |path: &str| file(&path.replace("%d", "~").replace("%h", host).replace("%r", user));
        let port = first("port").and_then(|port| port.parse().ok()).unwrap_or(22);
        // The testbed's own files replace the configured ones for its host, and join them for a jump host.
        let files = |named: &Option<PathBuf>, configured: Vec<PathBuf>| {
            let is_replaced = named.is_some() && hops == 0;
            named.iter().cloned().chain(configured.into_iter().filter(|_| !is_replaced)).collect()
        };
        let key_files: Vec<PathBuf> =
            files(&settings.identity_file, all("identityfile").map(key_file).collect());
        let has_certificate = |key: &PathBuf| Path::new(&format!("{}-cert.pub", key.display())).exists();
        let target = Self {
            destination: place.clone(),
            needs_openssh: OPTIONS_FOR_OPENSSH.into_iter().any(|option| first(option).is_some())
                || key_files.iter().any(has_certificate),
            user: user.into(),
            host: host.into(),
            port,
            host_key_alias: first("hostkeyalias").map(Into::into),
            key_files,
            key_is_named: settings.identity_file.is_some(),
            identities_only: first("identitiesonly") == Some("yes"),
            known_hosts: files(&settings.known_hosts, known_hosts.map(file).collect()),
            has_own_known_hosts: settings.known_hosts.is_some() || moved_home.is_some(),
            route: if first("proxycommand").is_some() { Route::Command } else { Route::Direct },
            may_ask_about_keys: true,
            may_ask: true,
            is_local: settings.is_local,
            root: settings.root,
        };
        (target, first("proxyjump").map(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn destinations_take_ports_and_ipv6_but_no_options() {
        let parts =
            |text: &str| text.parse::<Destination>().ok().map(|found| (found.user, found.host, found.port));
        assert_eq!(parts("ada@lab:2222"), Some((Some("ada".into()), "lab".into(), Some(2222))));
        assert_eq!(parts("[::1]:22"), Some((None, "::1".into(), Some(22))));
        assert_eq!(parts("::1"), Some((None, "::1".into(), None)));
        for bad in ["", "ada@", "lab:port", "-oProxyCommand=x", "ssh ada@lab"] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
