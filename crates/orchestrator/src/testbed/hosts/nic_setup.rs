//! Applies a point's settings to one host's NIC, and renews the NIC's buffers between trials.

use anyhow::{Result, bail, ensure};
use iommu_lab_types::{Reset, Settings, column};

use super::readback::check_nic;
use super::session::{CurrentState, InitialState};
use super::targets::Targets;
use crate::base::error::unsupported;
use crate::host::{Host, NicSettings};

/// The smallest ring that common drivers take.
const MIN_RING: u32 = 64;

pub(super) struct NicSetup<'a> {
    pub host: &'a mut Host,
    pub initial: &'a InitialState,
    pub current: &'a mut CurrentState,
}

/// What has come of the changes to a NIC so far.
struct Progress {
    has_changed: bool,
    /// The tools' error messages from the last attempt.
    errors: String,
}

impl NicSetup<'_> {
    /// Applies the point's settings, and reads them back. Returns true if anything changed.
    pub async fn apply(&mut self, point: &Settings) -> Result<bool> {
        let has_changed = self.claim().await?;
        if !self.initial.may_change_nic() {
            return Ok(false);
        }
        let mut wanted = self.targets().nic_settings(point).map_err(unsupported)?;
        if self.current.claim.has_taken_nic {
            wanted.addresses.extend(self.initial.nic.lease.addresses.iter().cloned());
        }
        let mut progress = Progress { has_changed, errors: String::new() };
        let found_channels = &self.initial.nic.settings.channels;
        let is_new_interface = self.current.retuning.is_new_interface(&self.host.machine, &self.current.nic);
        if is_new_interface && wanted.channels != *found_channels {
            // An RSS table or a flow rule fits the queues that it was made for. So it is set again with
            // the queues that the NIC was found with, before the point's.
            let with_found_queues = NicSettings { channels: found_channels.clone(), ..wanted.clone() };
            self.converge(&with_found_queues, &mut progress).await?;
            self.retune(point).await?;
        }
        self.converge(&wanted, &mut progress).await?;
        if self.retune(point).await? {
            progress.has_changed = true;
            self.converge(&wanted, &mut progress).await?;
        }
        match check_nic(self.targets(), point) {
            Ok(()) => Ok(progress.has_changed),
            Err(mismatch) if progress.errors.is_empty() => Err(unsupported(mismatch)),
            Err(mismatch) => {
                let cure =
                    cure_for(&mismatch, &progress.errors).map(|cure| format!("; {cure}")).unwrap_or_default();
                Err(unsupported(format!("{mismatch} ({}){cure}", progress.errors)))
            }
        }
    }

    /// Makes sure that the host's own services leave the NIC to us. Returns true if that has changed the NIC.
    pub async fn claim(&mut self) -> Result<bool> {
        let CurrentState { claim, nic, .. } = &mut *self.current;
        claim.make(self.host, self.initial, nic).await
    }

    /// Makes the driver free its buffers. Their pools stay shuffled after drops, which would raise the next
    /// trial's misses. `apply` must follow, and brings new ones.
    pub async fn renew_buffers(&mut self, reset: Reset) -> Result<()> {
        match reset {
            Reset::None => Ok(()),
            Reset::Queues => self.resize_rx_ring().await,
            Reset::Driver => self.rebind_driver().await,
        }
    }

    /// Makes the kernel forget its path MTUs, if the NIC's MTU has changed since it last did.
    pub async fn forget_stale_path_mtus(&mut self) -> Result<()> {
        if std::mem::take(&mut self.current.has_changed_mtu) {
            self.host.nic().forget_path_mtus().await?;
        }
        Ok(())
    }

    fn targets(&self) -> Targets<'_> {
        Targets { host: self.host, initial: self.initial, nic: &self.current.nic }
    }

    async fn converge(&mut self, wanted: &NicSettings, progress: &mut Progress) -> Result<()> {
        self.current.has_changed_mtu |= self.current.nic.settings.mtu != wanted.mtu;
        let converged = self.host.nic().converge(self.current.nic.clone(), wanted).await?;
        self.current.nic = converged.nic;
        progress.has_changed |= converged.changed;
        progress.errors = converged.errors;
        Ok(())
    }

    /// Sets again what the NIC may have lost. Returns true if anything was set.
    async fn retune(&mut self, point: &Settings) -> Result<bool> {
        // A point that cannot be tuned is refused later, when that is tried.
        let own_knobs = self.targets().tuning(point).unwrap_or_default().knobs();
        let CurrentState { retuning, nic, .. } = &mut *self.current;
        retuning.retune_nic(self.host, nic, &own_knobs).await
    }

    async fn resize_rx_ring(&mut self) -> Result<()> {
        let Some(size) = self.current.nic.settings.rings.get_mut("rx") else {
            bail!("the driver has no rings to resize")
        };
        let other_size = if *size / 2 >= MIN_RING { *size / 2 } else { *size * 2 };
        *size = self.host.nic().resize_rx_ring(*size, other_size).await?;
        Ok(())
    }

    async fn rebind_driver(&mut self) -> Result<()> {
        let output = self.host.nic().rebind_driver().await?;
        self.host.survey().await?;
        self.current.nic = self.host.nic().read().await?;
        ensure!(output.status == 0, "cannot rebind the driver: {}", output.stderr.trim());
        Ok(())
    }
}

/// Returns the cure for a setting that the driver has refused with these messages, if one is known.
fn cure_for(mismatch: &str, errors: &str) -> Option<&'static str> {
    if errors.contains("when RDMA is active") {
        Some(
            "run `sudo modprobe -r irdma` there, and for a run that reboots also `echo blacklist irdma | sudo tee /etc/modprobe.d/no-irdma.conf`",
        )
    } else if mismatch.starts_with(&format!("{}=", column::PAUSE)) {
        Some(
            "a virtual function cannot change its port's pause frames, so set them on the physical function, and add --unset pause",
        )
    } else {
        None
    }
}
