//! Both hosts, with what they share during a run.

use anyhow::Result;
use iommu_lab_types::{Reset, Role, Settings, Value, column};
use tokio::join;

use super::link::Link;
use super::session::HostSession;
use crate::base::error::both;
use crate::collector::Counters;

pub(super) struct LabSession<'a> {
    pub dut: HostSession<'a>,
    pub generator: HostSession<'a>,
    /// What counts the DUT's IOTLB misses in this boot, or why nothing does.
    pub counters: &'a mut Counters,
    /// How the DUT's buffers are renewed for a point that does not say.
    pub default_reset: &'a mut Reset,
    pub is_link_checked: &'a mut bool,
}

impl<'a> LabSession<'a> {
    pub fn session(&mut self, role: Role) -> &mut HostSession<'a> {
        match role {
            Role::Dut => &mut self.dut,
            Role::Generator => &mut self.generator,
        }
    }

    pub fn link(&mut self) -> Link<'_, 'a> {
        Link { dut: &mut self.dut, generator: &mut self.generator, is_checked: self.is_link_checked }
    }

    /// Does `work` on both hosts at once, and returns the DUT's result and the generator's.
    pub async fn on_both<T>(
        &mut self,
        work: impl AsyncFn(&mut HostSession<'a>) -> Result<T>,
    ) -> Result<(T, T)> {
        on_both(&mut self.dut, &mut self.generator, work).await
    }

    /// Returns the smaller of the two NICs' MTUs, as last read.
    pub fn path_mtu(&self) -> u32 {
        path_mtu(&self.dut, &self.generator)
    }

    /// Returns how the DUT's buffers are renewed before each trial of a point.
    pub fn reset_of(&self, point: &Settings) -> Reset {
        point.get(column::RESET).and_then(Value::as_name).unwrap_or(*self.default_reset)
    }

    /// Renews the DUT's buffers and applies the point to both hosts. Returns the kind of reset that was made.
    pub async fn configure_trial(&mut self, point: &Settings) -> Result<Reset> {
        let reset = self.reset_of(point);
        if reset != Reset::None {
            self.link().mark_unchecked();
        }
        self.dut.nic_setup().renew_buffers(reset).await?;
        self.link().configure(point).await?;
        Ok(reset)
    }
}

/// Does `work` on both hosts at once. Each runs to its end even if the other fails, so that no command is
/// dropped halfway.
pub(super) async fn on_both<'a, T>(
    dut: &mut HostSession<'a>,
    generator: &mut HostSession<'a>,
    work: impl AsyncFn(&mut HostSession<'a>) -> Result<T>,
) -> Result<(T, T)> {
    both(join!(work(dut), work(generator)))
}

pub(super) fn path_mtu(dut: &HostSession<'_>, generator: &HostSession<'_>) -> u32 {
    dut.nic().settings.mtu.min(generator.nic().settings.mtu)
}
