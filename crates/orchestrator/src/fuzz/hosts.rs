//! The readers of what a host says of itself and of its boot loader.

use anyhow::Result;
use async_trait::async_trait;
use iommu_lab_types::{IommuMode, Role};

use crate::base::deadline::Deadline;
use crate::commands::init::hosts::Inventory;
use crate::host::boot::{BootEntry, cmdline};
use crate::host::{Host, HostConfig, IommuVendor, LockAnswer, describe_holder, inventory, switch};
use crate::shell::{Command, Destination, LoginSettings, Output, Shell};

/// Runs nothing, and gives every command the same answer.
struct FixedAnswer(String);

#[async_trait(?Send)]
impl Shell for FixedAnswer {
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
    if let LockAnswer::HeldByOther(lock) = LockAnswer::parse(first_line) {
        describe_holder(lock.text);
    }
    tokio::runtime::Builder::new_current_thread().build().ok()?.block_on(ask(text)).ok()
}

pub fn config() -> LoginSettings {
    LoginSettings::default()
}

async fn ask(text: &str) -> Result<()> {
    let config = HostConfig::new(Role::Dut, Destination::default(), "ens1".into());
    let config = HostConfig { disk: Some("serial".into()), ..config };
    let mut host = Host::connect(config, Box::new(FixedAnswer(text.into())), []).await?;
    _ = host.nic().read().await;
    _ = host.inspect().other_users().await;
    _ = host.inspect().firewalls().await;
    _ = Inventory::of(&mut host).await;
    for listed in inventory::Inventory::of(&mut host).await?.devices.iter().take(2) {
        _ = inventory::describe(&mut host, listed).await;
    }
    _ = switch::check(&mut host, None).await;
    _ = host.snapshots().take().await;
    _ = host.inspect().reboot_blockers().await;
    let loader = host.inspect().boot_setup().await?.loader;
    let kernel = host.machine.kernel.clone();
    let running = host.machine.cmdline.clone();
    let own = cmdline::split(&running);
    let spelling = host.machine.spelling_for(&kernel);
    let parameters = cmdline::with_mode(&own, IommuMode::Strict, IommuVendor::Intel, spelling).unwrap_or(own);
    let loader = loader.map_err(|diagnostic| anyhow::Error::msg(diagnostic.problem))?;
    loader.arm(host.remote(), &BootEntry { kernel, parameters, files: None }, &running).await
}
