//! Processes that run on a host in the background: traffic tools and collectors.

use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;

use super::Host;
use crate::shell::{Command, Sections, join, with_prelude};

const PATIENCE_STEP: Duration = Duration::from_millis(20);
/// While jobs run, a host hears from us at least this often.
pub const KEEPALIVE: Duration = Duration::from_secs(15);
/// After this long without a command, a host stops its jobs.
const SILENCE_LIMIT: Duration = Duration::from_secs(120);
/// How long `stop-jobs.sh` lets a signalled job take.
pub const STOP_GRACE: Duration = Duration::from_secs(5);
const START_SCRIPT: &str =
    concat!(include_str!("scripts/state-dir.sh"), include_str!("scripts/start-jobs.sh"));
const STOP_SCRIPT: &str = concat!(include_str!("scripts/state-dir.sh"), include_str!("scripts/stop-jobs.sh"));
const WATCH_SCRIPT: &str = concat!(include_str!("scripts/state-dir.sh"), include_str!("scripts/watch.sh"));
/// How `stop-jobs.sh` begins a text whose start it left out.
const CUT_NOTICE: &str = "[iommu-lab kept only the end of ";

/// Its command may take real-time priority 1: whatever stops it runs at 2, where the host allows that.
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

/// How a job with this exit status ended: `with status 1`, or `by SIGKILL`.
pub fn ending(status: &str) -> String {
    let signal = status.parse::<u8>().ok().and_then(|status| Signal::try_from(i32::from(status) - 128).ok());
    signal.map_or_else(|| format!("with status {status}"), |signal| format!("by {signal}"))
}

impl Host {
    pub fn jobs_dir(&self) -> String {
        format!("{}/jobs", self.config.state_dir)
    }

    pub async fn start_jobs(&mut self, jobs: &[Job], limit: Duration) -> Result<()> {
        if jobs.is_empty() {
            return Ok(());
        }
        if !self.has_watcher {
            let script = |text| ["sh".to_owned(), "-c".into(), with_prelude(text), "iommu-lab".into()];
            let arguments = [
                self.config.state_dir.clone(),
                SILENCE_LIMIT.as_secs().to_string(),
                with_prelude(STOP_SCRIPT),
            ];
            let argv = script(WATCH_SCRIPT).into_iter().chain(arguments).collect();
            // A limit of zero is none.
            self.launch(&[Job { name: "watcher".into(), argv, stop: StopSignal::Term }], Duration::ZERO)
                .await?;
            self.has_watcher = true;
        }
        self.launch(jobs, limit).await
    }

    async fn launch(&mut self, jobs: &[Job], limit: Duration) -> Result<()> {
        let signal = |job: &Job| if job.stop == StopSignal::Int { "INT" } else { "TERM" };
        let command =
            Command::new("start a tool", START_SCRIPT).arg(&self.config.state_dir).arg(limit.as_secs());
        self.run(
            command.args(jobs.iter().flat_map(|job| [job.name.clone(), join(&job.argv), signal(job).into()])),
        )
        .await
        .map(drop)
    }

    /// Tells `jobs` to end, and leaves the rest to `stop_jobs`.
    pub async fn dismiss_jobs(&mut self, jobs: &[Job]) -> Result<()> {
        if !jobs.is_empty() {
            self.run(self.stop_command(None).args(jobs.iter().map(|job| &job.name))).await?;
        }
        Ok(())
    }

    /// Ends `jobs`, after waiting up to `patience` for them to end by themselves.
    pub async fn stop_jobs(&mut self, jobs: &[Job], patience: Duration) -> Result<Vec<JobOutput>> {
        if jobs.is_empty() {
            return Ok(Vec::new());
        }
        let output =
            self.run(self.stop_command(Some(patience)).args(jobs.iter().map(|job| &job.name))).await?;
        let sections = Sections::of(&output);
        let output_of = |Job { name, .. }: &Job| {
            let [stdout, stderr, samples] =
                ["out", "err", "samples"].map(|file| sections.raw(&format!("{name}.{file}")).to_owned());
            let own_ending =
                Some(sections.get(&format!("{name}.ending")).to_owned()).filter(|status| !status.is_empty());
            JobOutput { stdout, stderr, samples, own_ending }
        };
        Ok(jobs.iter().map(output_of).collect())
    }

    /// Also those of a run that was killed.
    pub async fn stop_all_jobs(&mut self) -> Result<()> {
        self.has_watcher = false;
        self.run(self.stop_command(Some(Duration::ZERO))).await.map(drop)
    }

    /// Without a `patience`, it only signals.
    fn stop_command(&self, patience: Option<Duration>) -> Command {
        let steps = patience.map(|patience| patience.div_duration_f64(PATIENCE_STEP).round().to_string());
        let command = Command::new("stop the tools", STOP_SCRIPT).limit(Duration::from_secs(120));
        command.arg(&self.config.state_dir).arg(steps.as_deref().unwrap_or("none"))
    }
}
