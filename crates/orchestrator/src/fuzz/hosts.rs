//! The readers of what a host says of itself and of its boot loader.

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_types::{IommuMode, Role};

use crate::base::deadline::Deadline;
use crate::commands::init::hosts::Inventory;
use crate::config::HostConfig;
use crate::host::boot::{BootEntry, Scheme, cmdline};
use crate::host::{Claim, Host, IommuVendor, holder_of};
use crate::shell::{Command, Destination, Output, Shell};

/// Runs nothing, and gives every command the same answer.
struct Parrot(String);

#[async_trait(?Send)]
impl Shell for Parrot {
    async fn connect(&mut self) -> Result<()> {
        Ok(())
    }

    async fn run(&mut self, _: &Command) -> Result<Output> {
        Ok(Output { stdout: self.0.clone(), ..Output::default() })
    }
}

pub fn read(text: &str) -> Option<()> {
    let first_line = text.lines().next().unwrap_or_default();
    let mut redactor = iommu_lab_analysis::Redactor::default();
    _ = (redactor.setting("cmdline", first_line), redactor.setting("reason", text));
    _ = (Destination::chain(first_line), first_line.parse::<Deadline>(), cmdline::accept(first_line));
    _ = holder_of(Claim::parse(first_line).text);
    tokio::runtime::Builder::new_current_thread().build().ok()?.block_on(ask(text)).ok()
}

pub fn config() -> HostConfig {
    HostConfig::new(Role::Dut, Destination::default(), "ens1".into())
}

async fn ask(text: &str) -> Result<()> {
    let mut host = Host::connect(config(), Box::new(Parrot(text.into()))).await?;
    _ = (host.read_nic().await, host.other_users().await, Inventory::of(&mut host).await);
    _ = host.take_snapshot().await;
    _ = host.reboot_blockers().await;
    let Scheme { loader, .. } = Scheme::of(&mut host).await?;
    let (kernel, own) = (host.machine.kernel.clone(), cmdline::split(&host.machine.cmdline));
    let spelling = host.machine.spelling_for(&kernel);
    let parameters = cmdline::with_mode(&own, IommuMode::Strict, IommuVendor::Intel, spelling).unwrap_or(own);
    let loader = loader.map_err(|diagnostic| anyhow::Error::msg(diagnostic.problem))?;
    loader.arm(&mut host, &BootEntry { kernel, parameters }).await
}
