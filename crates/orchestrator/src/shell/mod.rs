//! Running commands on a host, as root.

mod askpass;
mod connection;
mod echo;
mod known_hosts;
mod local;
mod native;
mod openssh;
mod passwords;
mod sections;
mod ssh;
mod ssh_log;
mod sudo;
mod target;
#[cfg(test)]
pub mod testing;

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use itertools::Itertools;

pub use askpass::relay_question;
pub use sections::Sections;
pub use ssh::Ssh;
pub use target::{Destination, LoginSettings, RootAccess, expand_home};

/// Shell functions that every script may use.
const PRELUDE: &str = include_str!("prelude.sh");
const DEFAULT_LIMIT: Duration = Duration::from_secs(60);

#[async_trait(?Send)]
pub trait Shell {
    /// Drops any connection and makes a new one.
    async fn connect(&mut self) -> Result<()>;
    /// Runs a command. Fails only if the command's outcome is unknown, with `RunError::Disconnected`.
    async fn run(&mut self, command: &Command) -> Result<Output>;
}

/// A POSIX shell script. Text from users and hosts goes in `args`, never into the script.
#[derive(Debug, Clone)]
pub struct Command {
    /// What the command is for, in words that complete "cannot ...". Only messages use it.
    pub purpose: &'static str,
    script: &'static str,
    pub args: Vec<String>,
    pub limit: Duration,
}

#[derive(Debug, Clone, Default)]
pub struct Output {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    pub fn new(purpose: &'static str, script: &'static str) -> Self {
        Self { purpose, script, args: Vec::new(), limit: DEFAULT_LIMIT }
    }

    pub fn arg(self, arg: impl ToString) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl ToString>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.to_string()));
        self
    }

    pub fn limit(self, limit: Duration) -> Self {
        Self { limit, ..self }
    }

    #[cfg(test)]
    pub fn script(&self) -> &'static str {
        self.script
    }

    /// Returns it as one command line for `sh`, which the host itself ends at the time limit.
    fn line(&self) -> String {
        let script = quote(&with_prelude(self.script));
        format!("timeout -k 2 {} sh -c {script} iommu-lab {}", self.limit.as_secs().max(1), join(&self.args))
    }
}

pub fn with_prelude(script: &str) -> String {
    format!("{PRELUDE}{script}")
}

/// Returns `word` as one word for `sh`.
pub fn quote(word: &str) -> String {
    // Only NUL cannot be quoted.
    shlex::try_quote(&word.replace('\0', "")).unwrap_or_default().into_owned()
}

/// Returns `words` as a command line for `sh`, each quoted.
pub fn join(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    words.into_iter().map(|word| quote(word.as_ref())).join(" ")
}

/// Reads `text` as the output of `ssh -G`, as its log and as a `known_hosts` file, for the fuzzer. Returns
/// the algorithms of the keys on file.
#[cfg(any(test, feature = "fuzz"))]
pub fn read_ssh_files(text: &str, settings: &LoginSettings) -> Option<String> {
    let (target, _) = target::Target::parse(text, &"lab".parse().ok()?, settings, 0);
    _ = ssh_log::SshLog::new(text).failure(&target, None);
    known_hosts::KnownKeys::parse(text, &target, &ssh2::Session::new().ok()?).algorithms()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 48, ..crate::base::testing::seeded() })]

        #[test]
        fn any_argument_reaches_the_script_as_the_same_text(text in "[ a-c'\"`$()\\\\;&|<>*?!#~{}\n\té-]{0,24}") {
            let command = Command::new("test", r#"section text; printf %s "$1"; section end"#).arg(&text);
            let output = std::process::Command::new("sh").arg("-c").arg(command.line()).output().unwrap();
            let output = String::from_utf8(output.stdout).unwrap();
            prop_assert_eq!(Sections::of(&output).raw("text"), text);
        }
    }
}
