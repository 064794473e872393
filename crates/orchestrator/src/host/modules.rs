//! Kernel modules that a run loads, and unloads when it ends.

use anyhow::Result;
use itertools::Itertools;

use super::{Journal, scripts};
use crate::shell::Command;

pub struct Modules<'a> {
    pub(super) journal: Journal<'a>,
    /// Nothing is loaded on the machine that runs iommu-lab, unless the user allows host-wide changes to it.
    pub(super) may_load: bool,
}

impl Modules<'_> {
    pub async fn is_loaded(&mut self, name: &str) -> Result<bool> {
        let command = Command::new("look for a module", scripts::MODULE_IS_LOADED).arg(name);
        Ok(self.journal.remote.attempt(command).await?.status == 0)
    }

    /// Loads a module, if the host allows that and lacks it. `line` is its name and then its parameters.
    /// Returns true if loading was tried.
    pub async fn load(&mut self, line: &str) -> Result<bool> {
        let name = line.split(' ').next().unwrap_or_default();
        if !self.may_load || self.is_loaded(name).await? {
            return Ok(false);
        }
        // Its dependencies are journalled too, since unloading it would leave some of them behind.
        let command = Command::new("list a module's dependencies", scripts::LIST_MISSING_MODULES).arg(name);
        let missing = self.journal.remote.run(command).await?;
        self.journal
            .amend(|file| {
                file.modules =
                    file.modules.drain(..).chain(missing.lines().map(String::from)).unique().collect();
            })
            .await?;
        // If this fails, whatever needs the module gives the better message.
        let command = Command::new("load a module", scripts::LOAD_MODULE).args(line.split(' '));
        self.journal.remote.attempt(command).await?;
        Ok(true)
    }

    /// Unloads `modules`, the last first. One that something else has begun to use stays, as it should.
    pub(super) async fn unload(&mut self, modules: &[String]) -> Result<()> {
        for module in modules.iter().rev() {
            self.journal
                .remote
                .attempt(Command::new("unload a module", scripts::UNLOAD_MODULE).arg(module))
                .await?;
        }
        Ok(())
    }
}
