//! Questions to the user. Nobody is there to answer overnight, so callers ask only at first contact.

use std::env;
use std::io::{self, IsTerminal};
use std::pin::pin;
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::oneshot;

use crate::base::ui;

const TICK: Duration = Duration::from_millis(250);

/// This is locked while a question is open, so that two hosts do not ask at once.
static OPEN_QUESTION: Mutex<()> = Mutex::new(());
static ANSWERS: AtomicUsize = AtomicUsize::new(0);

/// Reads a secret from the terminal without an echo. With no terminal, it asks the program that the
/// environment variable `askpass` names.
pub fn secret(question: &str, askpass: &str) -> Option<String> {
    let answer = ask(|| {
        if io::stdin().is_terminal() {
            return rpassword::prompt_password(ui::printable(question)).ok();
        }
        let output = Command::new(env::var_os(askpass)?).arg(question).stdin(Stdio::null()).output().ok()?;
        let text = String::from_utf8(output.stdout).ok().filter(|_| output.status.success())?;
        text.lines().next().map(Into::into)
    });
    answer.filter(|answer| !answer.is_empty())
}

/// Returns true only if the user, at a terminal, says yes.
pub fn confirm(question: &str) -> bool {
    let answer = ask(|| {
        if !io::stdin().is_terminal() {
            return None;
        }
        ui::alert(format_args!("{question} [yes/no]"));
        io::stdin().lines().next()?.ok()
    });
    answer.is_some_and(|answer| ["yes", "y"].contains(&answer.trim().to_lowercase().as_str()))
}

fn ask(read: impl FnOnce() -> Option<String>) -> Option<String> {
    let _open_question = OPEN_QUESTION.lock();
    read().inspect(|_| _ = ANSWERS.fetch_add(1, Ordering::Relaxed))
}

pub fn answers_so_far() -> usize {
    ANSWERS.load(Ordering::Relaxed)
}

/// Returns `None` if `work` takes longer than `limit`, not counting the time that a question is open.
pub async fn timeout_without_questions<T>(mut limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(outcome) => return Some(outcome),
            Err(_) if OPEN_QUESTION.try_lock().is_ok() => limit = limit.checked_sub(TICK)?,
            Err(_) => {}
        }
    }
}

/// Runs blocking work on a thread that, unlike tokio's, the program need not wait for when it ends.
pub async fn on_own_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()).ok())?;
    Ok(outcome.await?)
}
