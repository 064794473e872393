//! What `--verbose` shows of the remote commands.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use anyhow::Result;
use iommu_lab_types::Role;
use itertools::Itertools;

use super::{Command, Output, PRELUDE, join};
use crate::base::ui::{self, Verbosity};

/// A longer argument is a piece of a file, which no one wants to read.
const LONGEST_ARGUMENT: usize = 64 << 10;

/// A command that has been shown, and has not ended.
pub(super) struct Echo {
    role: Role,
    began: Instant,
}

impl Echo {
    /// Before it runs, so that one which hangs is seen. A script is shown the first time only.
    pub fn of(role: Role, command: &Command) -> Option<Self> {
        static SHOWN: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        if ui::verbosity() != Verbosity::Verbose {
            return None;
        }
        let is_new =
            |script: &&'static str| SHOWN.lock().unwrap_or_else(PoisonError::into_inner).insert(script);
        let scripts = [PRELUDE, command.script].into_iter().filter(is_new);
        let text = scripts.flat_map(str::lines).map(|line| format!("\n    | {line}")).join("");
        let args = command.args.iter().map(|arg| if arg.len() > LONGEST_ARGUMENT { "..." } else { arg });
        ui::note(format_args!("{role}> {}: {}{text}", command.purpose, join(args)));
        Some(Self { role, began: Instant::now() })
    }

    pub fn end(self, outcome: &Result<Output>) {
        let (role, ms) = (self.role, self.began.elapsed().as_secs_f64() * 1e3);
        match outcome {
            Ok(Output { status, stderr, .. }) => {
                let said = stderr.lines().map(|line| format!("\n    ! {line}")).join("");
                ui::note(format_args!("{role}< status {status} after {ms:.1} ms{said}"));
            }
            Err(_) => ui::note(format_args!("{role}< no answer after {ms:.1} ms")),
        }
    }
}
