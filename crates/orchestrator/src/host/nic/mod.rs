//! Reads and changes a host's NIC.

mod converge;
mod reading;

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use iommu_lab_counters::ethtool;
use itertools::Itertools;

use super::journal::JournalFile;
use super::{HostConfig, Journal, Knobs, Machine, Remote, scripts};
use crate::shell::{Command, Output, join};

pub use reading::{IPV6_MIN_MTU, Lease, Nic, NicSettings};

/// One change can block or undo another, as a new queue count does to interrupts. So `converge` repeats.
const MAX_PASSES: usize = 3;

/// The NIC's settings as found are journalled whole before a run's first change. So the journal is
/// amended here only for interrupts.
pub struct NicControl<'a> {
    pub(super) remote: &'a mut Remote,
    pub(super) config: &'a HostConfig,
    pub(super) machine: &'a Machine,
    pub(super) journal: &'a mut Option<JournalFile>,
}

pub struct Converged {
    /// The NIC as it was read back. The tools' exit statuses prove nothing, so callers judge by this.
    pub nic: Nic,
    pub changed: bool,
    /// The tools' error messages from the last attempt.
    pub errors: String,
}

/// Whether pings from the NIC reach its peer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Reachability {
    Ok,
    /// Small packets cross, and those of the full MTU do not.
    SmallOnly,
    /// The route to the peer leaves by another NIC, or there is none.
    Unrouted,
    Silent,
}

impl<'a> NicControl<'a> {
    fn name(&self) -> &'a str {
        &self.machine.interface.name
    }

    pub async fn read(&mut self) -> Result<Nic> {
        let command = Command::new("read the NIC's settings", scripts::READ_NIC)
            .arg(self.name())
            .arg(&self.config.sysfs_root)
            .args(self.machine.tested_disk().map(|disk| &disk.pci.folder));
        let output = self.remote.run(command).await?;
        Nic::parse(&output, self.machine)
            .with_context(|| format!("cannot read the MTU of the {}'s NIC", self.config.role))
    }

    /// Brings the NIC to `wanted`, which is how a point is applied and also how the host is restored. Sends
    /// only what differs from `nic`, which must be a current reading.
    pub async fn converge(&mut self, nic: Nic, wanted: &NicSettings) -> Result<Converged> {
        let mut state = Converged { nic, changed: false, errors: String::new() };
        for _ in 0..MAX_PASSES {
            let mut steps = converge::steps(self.name(), &state.nic.settings, wanted);
            if self.config.allows_host_wide_changes(self.machine) {
                if wanted.pinned_to.is_some() {
                    self.save_interrupts(&state.nic, wanted).await?;
                }
                steps.extend(converge::interrupt_steps(&state.nic, wanted));
            }
            if steps.is_empty() {
                break;
            }
            let name = self.name();
            let errors = run_steps(self.remote, name, &steps).await?;
            let nic = self.read().await?;
            let has_moved = nic.settings != state.nic.settings;
            state = Converged { nic, changed: state.changed || has_moved, errors };
            if !has_moved {
                break;
            }
        }
        Ok(state)
    }

    /// Journals the CPUs of the interrupts that `wanted` moves.
    async fn save_interrupts(&mut self, nic: &Nic, wanted: &NicSettings) -> Result<()> {
        let irqs = nic.misplaced_irqs(wanted).into_iter().map(|(irq, _)| irq).collect_vec();
        let name = self.name();
        let journal = Journal { remote: self.remote, state_dir: &self.config.state_dir, file: self.journal };
        Knobs { journal }.save_interrupts(&irqs, name, &self.machine.boot_id).await
    }

    /// Fails unless `state` shows the NIC with its `original` settings.
    pub(super) fn check_restored(&self, state: &Converged, original: &NicSettings) -> Result<()> {
        let mut now = state.nic.settings.clone();
        let negotiates_pause = |settings: &NicSettings| settings.pause.get("autonegotiate") == Some(&true);
        if negotiates_pause(&now) && negotiates_pause(original) {
            // Some drivers then show what the peer agreed to, which is not ours to put back.
            now.pause.clear();
        }
        let mut steps_left = converge::steps(self.name(), &now, original);
        if self.config.allows_host_wide_changes(self.machine) {
            steps_left.extend(converge::interrupt_steps(&state.nic, original));
        }
        if !steps_left.is_empty() {
            bail!(
                "the {}'s NIC is not as it was: `{}` had no effect ({})",
                self.config.role,
                steps_left.join("; "),
                state.errors
            );
        }
        Ok(())
    }

    /// Gives the NIC the addresses and the routes of a lease, without an end. They go with the last address,
    /// which `converge` removes like any other that the NIC was not found with.
    pub async fn keep_lease(&mut self, lease: &Lease) -> Result<()> {
        if lease.addresses.is_empty() {
            return Ok(());
        }
        let name = self.name();
        let mut steps = vec![join(["ip", "link", "set", "dev", name, "up"])];
        steps.extend(
            lease.addresses.iter().map(|address| join(["ip", "address", "replace", address, "dev", name])),
        );
        // A route through a gateway needs the route to that gateway first.
        for route in lease.routes.iter().sorted_by_key(|route| route.contains(" via ")) {
            steps.push(join(
                ["ip", "route", "append"].into_iter().chain(route.split(' ')).chain(["dev", name]),
            ));
        }
        run_steps(self.remote, name, &steps).await.map(drop)
    }

    /// Gives a link that was just brought up the time to get its carrier.
    pub async fn await_carrier(&mut self) -> Result<()> {
        let command = change_command(self.name());
        self.remote.run(command).await.map(drop)
    }

    /// Asks for a receive ring of `new_size`, and returns the size that the driver made of it. Fails if
    /// that is still `old_size`.
    pub async fn resize_rx_ring(&mut self, old_size: u32, new_size: u32) -> Result<u32> {
        let command =
            Command::new("resize the rings", scripts::RESIZE_RX_RING).arg(self.name()).arg(new_size);
        let output = self.remote.attempt(command).await?;
        match ethtool::sizes(&output.stdout).current.get("rx") {
            Some(&size) if size != old_size => Ok(size),
            _ => bail!("the driver did not resize its rings ({})", output.stderr.trim()),
        }
    }

    /// Detaches the driver and attaches it again. Whatever the exit status, the NIC may be a new interface
    /// afterwards, so the host must be surveyed again.
    pub async fn rebind_driver(&mut self) -> Result<Output> {
        let command = Command::new("rebind the driver", scripts::REBIND_DRIVER)
            .limit(Duration::from_secs(180))
            .arg(&self.config.sysfs_root)
            .arg(self.name());
        self.remote.attempt(command).await
    }

    /// Makes the kernel forget the path MTUs that it has learnt. Those of a point with a small MTU would
    /// otherwise hold for ten minutes, whatever the NIC's MTU is by then. It has no way to forget just one.
    pub async fn forget_path_mtus(&mut self) -> Result<()> {
        // Where this is refused, the check of the link still shows what crosses it.
        self.remote.attempt(Command::new("forget the path MTUs", scripts::FORGET_PATH_MTUS)).await.map(drop)
    }

    /// Pings `peer` with packets of `mtu` bytes, for up to `patience`.
    pub async fn ping(&mut self, peer: Ipv4Addr, mtu: u32, patience: Duration) -> Result<Reachability> {
        // An IPv4 packet cannot be longer.
        let size = mtu.min(u16::MAX.into());
        let command = Command::new("check the link", scripts::CHECK_LINK)
            .limit(patience + Duration::from_secs(30))
            .arg(self.name())
            .arg(peer)
            .arg(size)
            .arg(patience.as_secs());
        let answer = self.remote.run(command).await?;
        Ok(answer.trim().parse().unwrap_or(Reachability::Silent))
    }
}

/// Runs shell commands that change the NIC, and returns their error messages.
pub(super) async fn run_steps(remote: &mut Remote, nic: &str, steps: &[String]) -> Result<String> {
    let output = remote.attempt(change_command(nic).args(steps)).await?;
    Ok(output.stderr.lines().map(str::trim).unique().join("; "))
}

fn change_command(nic: &str) -> Command {
    Command::new("change the NIC's settings", scripts::CHANGE_NIC).arg(nic)
}
