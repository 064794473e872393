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

/// How often a mistyped secret is asked for.
pub const MAX_TRIES: usize = 3;
const TICK: Duration = Duration::from_millis(250);

/// Held while a question is open, so that two hosts do not ask at once.
static FLOOR: Mutex<()> = Mutex::new(());
static ANSWERS: AtomicUsize = AtomicUsize::new(0);

/// Read without an echo or, with no terminal, from the program that the variable `askpass` names.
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

/// False unless the user, at a terminal, says yes.
pub fn confirm(question: &str) -> bool {
    let answer = ask(|| {
        io::stdin().is_terminal().then(|| ui::alert(format_args!("{question} [yes/no]")))?;
        io::stdin().lines().next()?.ok()
    });
    answer.is_some_and(|answer| ["yes", "y"].contains(&answer.trim().to_lowercase().as_str()))
}

fn ask(read: impl FnOnce() -> Option<String>) -> Option<String> {
    let _floor = FLOOR.lock();
    read().inspect(|_| _ = ANSWERS.fetch_add(1, Ordering::Relaxed))
}

pub fn answers_so_far() -> usize {
    ANSWERS.load(Ordering::Relaxed)
}

/// `None` if `work` takes longer than `limit`, not counting the time that a question is open.
pub async fn within<T>(mut limit: Duration, work: impl Future<Output = T>) -> Option<T> {
    let mut work = pin!(work);
    loop {
        match tokio::time::timeout(TICK, &mut work).await {
            Ok(outcome) => return Some(outcome),
            Err(_) if FLOOR.try_lock().is_ok() => limit = limit.checked_sub(TICK)?,
            Err(_) => {}
        }
    }
}

/// Runs blocking work on a thread that, unlike tokio's, the program need not wait for when it ends.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || sender.send(work()).ok())?;
    Ok(outcome.await?)
}
