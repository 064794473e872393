//! Processes that run on a host in the background: traffic tools and collectors.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::{Remote, scripts};
use crate::shell::{Command, Sections, join, with_prelude};

/// How often `stop-jobs.sh` looks whether a job has ended.
const STOP_POLL: Duration = Duration::from_millis(20);
/// While jobs run, a host hears from us at least this often.
pub const KEEPALIVE: Duration = Duration::from_secs(15);
/// After this long without a command, a host stops its jobs.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How long `stop-jobs.sh` lets a signalled job take.
pub const STOP_GRACE: Duration = Duration::from_secs(5);
/// How `stop-jobs.sh` begins a text whose start it left out.
const CUT_NOTICE: &str = "[iommu-lab kept only the end of ";

/// A background process. Its command may take real-time priority 1, because whatever stops it
/// runs at 2, where the host allows that.
#[derive(Debug, Clone)]
pub struct Job {
    pub name: String,
    pub argv: Vec<String>,
    pub stop: StopSignal,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StopSignal {
    Term,
    Int,
    /// It ends by itself, and gets SIGTERM only if that takes too long.
    AfterItsEnd,
}

#[derive(Debug, Clone, Default)]
pub struct JobOutput {
    pub stdout: String,
    pub stderr: String,
    /// The file `samples` in the job's folder, which is where collectors write.
    pub samples: String,
    /// Its exit status, if it ended before we signalled it.
    pub own_ending: Option<String>,
}

impl JobOutput {
    /// Whether `stdout` was too long to keep whole. Its last lines are there, but not under their numbers.
    pub fn is_cut(&self) -> bool {
        self.stdout.starts_with(CUT_NOTICE)
    }
}

/// Says how a job with this exit status ended: `with status 1`, or `by SIGKILL`.
pub fn ending(status: &str) -> String {
    let signal = status.parse::<u8>().ok().and_then(|status| Signal::try_from(i32::from(status) - 128).ok());
    match signal {
        Some(signal) => format!("by {signal}"),
        None => format!("with status {status}"),
    }
}

pub struct Jobs<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) state_dir: &'a str,
    pub(super) has_watcher: &'a mut bool,
}

impl Jobs<'_> {
    /// Starts `jobs`. The host ends them after `limit`, or as soon as it loses our connection.
    pub async fn start(&mut self, jobs: &[Job], limit: Duration) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        if !*self.has_watcher {
            // A limit of zero means no limit.
            self.launch(&[self.watcher()], Duration::ZERO).await?;
            *self.has_watcher = true;
        }
        self.launch(jobs, limit).await
    }

    /// Signals `jobs` to end, without waiting for them. `stop` must follow.
    pub async fn dismiss(&mut self, jobs: &[Job]) -> Result<()> {
        if !jobs.is_empty() {
            let command = self.stop_command(None).args(jobs.iter().map(|job| &job.name));
            self.remote.run(command).await?;
        }
        Ok(())
    }

    /// Ends `jobs`, after waiting up to `patience` for them to end by themselves. Returns their outputs in
    /// the same order.
    pub async fn stop(&mut self, jobs: &[Job], patience: Duration) -> Result<Vec<JobOutput>> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let command = self.stop_command(Some(patience)).args(jobs.iter().map(|job| &job.name));
        let output = self.remote.run(command).await?;
        let sections = Sections::of(&output);
        let output_of = |Job { name, .. }: &Job| {
            let file = |file: &str| sections.raw(&format!("{name}.{file}")).to_owned();
            let status = sections.get(&format!("{name}.ending"));
            JobOutput {
                stdout: file("out"),
                stderr: file("err"),
                samples: file("samples"),
                own_ending: (!status.is_empty()).then(|| status.to_owned()),
            }
        };
        Ok(jobs.iter().map(output_of).collect())
    }

    /// Ends every job on the host, including those of a run that was killed.
    pub async fn stop_all(&mut self) -> Result<()> {
        *self.has_watcher = false;
        let command = self.stop_command(Some(Duration::ZERO));
        self.remote.run(command).await.map(drop)
    }

    /// Returns the job that stops all others when our connection ends or goes silent.
    fn watcher(&self) -> Job {
        let argv = vec![
            "sh".into(),
            "-c".into(),
            with_prelude(scripts::WATCH_CONNECTION),
            "iommu-lab".into(),
            self.state_dir.into(),
            SILENCE_LIMIT.as_secs().to_string(),
            with_prelude(scripts::STOP_JOBS),
        ];
        Job { name: "watcher".into(), argv, stop: StopSignal::Term }
    }

    async fn launch(&mut self, jobs: &[Job], limit: Duration) -> Result<()> {
        let mut command =
            Command::new("start a tool", scripts::START_JOBS).arg(self.state_dir).arg(limit.as_secs());
        for job in jobs {
            let signal = if job.stop == StopSignal::Int { "INT" } else { "TERM" };
            command = command.arg(&job.name).arg(join(&job.argv)).arg(signal);
        }
        self.remote.run(command).await.map(drop)
    }

    /// Without a `patience`, the command only sends the signals.
    fn stop_command(&self, patience: Option<Duration>) -> Command {
        let polls = patience.map(|patience| patience.div_duration_f64(STOP_POLL).round().to_string());
        Command::new("stop the tools", scripts::STOP_JOBS)
            .limit(Duration::from_secs(120))
            .arg(self.state_dir)
            .arg(polls.as_deref().unwrap_or("none"))
    }
}
