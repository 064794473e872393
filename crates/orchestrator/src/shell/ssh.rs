//! A host reached over SSH, or this machine: one connection at a time, and a time limit on everything.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_types::Role;
use tokio::time::timeout;

use super::connection::Connection;
use super::echo::Echo;
use super::target::Target;
use super::{Command, LoginSettings, Output, Shell};
use crate::base::error::{RunError, SudoRefusal, ends_the_run};
use crate::base::prompt;

/// How long past a command's own limit a silent host is waited for.
const GRACE: Duration = Duration::from_secs(10);

pub struct Ssh {
    role: Role,
    settings: LoginSettings,
    /// The target of the first login. Later ones reuse it, and ask nothing.
    target: Option<Target>,
    connection: Option<Connection>,
}

impl Ssh {
    pub fn new(role: Role, settings: &LoginSettings) -> Self {
        Self { role, settings: settings.clone(), target: None, connection: None }
    }

    async fn open(&mut self) -> Result<Connection> {
        if let Some(target) = &self.target {
            return Connection::as_root(target).await;
        }
        let target = Target::resolve(&self.settings).await?;
        let answers = prompt::answers_so_far();
        let connection = match Connection::as_root(&target).await {
            // sshd hangs up on a login that waits too long for the user.
            Err(error) if !ends_the_run(&error) && prompt::answers_so_far() > answers => {
                Connection::as_root(&target.clone().without_questions_about_keys()).await
            }
            outcome => outcome,
        }?;
        // sshd holds each failed attempt against the client, so ssh2 does not try again what it could not do.
        self.target = Some(Target { needs_openssh: connection.uses_openssh(), ..target.unattended() });
        Ok(connection)
    }

    async fn exchange(&mut self, command: &Command) -> Result<Output> {
        let lost = |cause: &dyn std::fmt::Display| {
            RunError::Disconnected(format!("cannot {} on the {}: {cause}", command.purpose, self.role))
        };
        // The connection is put back only after a whole answer, so that no later command reads this one's rest.
        let mut connection = self.connection.take().ok_or_else(|| lost(&"the connection is lost"))?;
        let limit = command.limit + GRACE;
        let answer = timeout(limit, connection.exchange(&command.line())).await;
        let answer = answer.map_err(|_| lost(&format!("no answer in {} s", limit.as_secs())))?;
        let output = answer.map_err(|error| lost(&format!("the connection broke ({error})")))?;
        self.connection = Some(connection);
        Ok(output)
    }
}

#[async_trait(?Send)]
impl Shell for Ssh {
    async fn connect(&mut self) -> Result<()> {
        self.connection = None;
        let connection = self.open().await.map_err(|error| {
            let message =
                format!("cannot log in to the {} ({}): {error:#}", self.role, self.settings.destination);
            let failure = match RunError::of(&error) {
                None => RunError::Disconnected(message),
                Some(RunError::NoRoute(_)) => RunError::NoRoute(message),
                Some(RunError::LoginRefused(_)) => RunError::LoginRefused(message),
                Some(_) => RunError::Fatal(message),
            };
            if error.is::<SudoRefusal>() { anyhow::Error::new(SudoRefusal(failure)) } else { failure.into() }
        })?;
        self.connection = Some(connection);
        Ok(())
    }

    async fn run(&mut self, command: &Command) -> Result<Output> {
        let echo = Echo::of(self.role, command);
        let outcome = self.exchange(command).await;
        if let Some(echo) = echo {
            echo.end(&outcome);
        }
        outcome
    }
}
