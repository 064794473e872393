//! The DUT and its generator, with what they share during a run.

use anyhow::Result;
use iommu_lab_types::{ModeSwitch, Reset, Role, Settings, Value, column};

use super::link::Link;
use super::session::HostSession;
use crate::base::each_host::{OfEach, in_order, try_on_each};
use crate::collector::Counters;
use crate::factor;

pub(super) struct LabSession<'a> {
    pub dut: HostSession<'a>,
    /// A run that tests a disk has none.
    pub generator: Option<HostSession<'a>>,
    /// What counts the DUT's IOTLB misses in this boot, or why nothing does.
    pub counters: &'a mut Counters,
    /// How the DUT's buffers are renewed for a point that does not say.
    pub default_reset: &'a mut Reset,
    pub is_link_checked: &'a mut bool,
}

impl<'a> LabSession<'a> {
    /// Returns the DUT's session, and then the generator's.
    pub fn sessions(&self) -> impl Iterator<Item = &HostSession<'a>> {
        in_order((&self.dut, self.generator.as_ref()))
    }

    pub fn session(&mut self, role: Role) -> Option<&mut HostSession<'a>> {
        match role {
            Role::Dut => Some(&mut self.dut),
            Role::Generator => self.generator.as_mut(),
        }
    }

    pub fn link(&mut self) -> Link<'_, 'a> {
        Link { dut: &mut self.dut, generator: self.generator.as_mut(), is_checked: self.is_link_checked }
    }

    /// Does `work` on each host at once.
    pub async fn on_each<T>(
        &mut self,
        work: impl AsyncFn(&mut HostSession<'a>) -> Result<T>,
    ) -> Result<OfEach<T>> {
        try_on_each(&mut self.dut, self.generator.as_mut(), work).await
    }

    /// Returns the smaller of the two NICs' MTUs, as last read.
    pub fn path_mtu(&self) -> u32 {
        self.sessions().map(|session| session.nic().settings.mtu).min().unwrap_or_default()
    }

    /// Returns how the DUT's buffers are renewed before each trial of a point.
    pub fn reset_of(&self, point: &Settings) -> Reset {
        point.get(column::RESET).and_then(Value::as_name).unwrap_or(*self.default_reset)
    }

    /// Switches the DUT's mode if that is done live, renews its buffers, and applies the point to each host.
    /// Returns the kind of reset that was made.
    pub async fn configure_trial(&mut self, point: &Settings, switch: ModeSwitch) -> Result<Reset> {
        let reset = self.reset_of(point);
        let new_mode = factor::live_mode(point, switch).filter(|mode| self.dut.nic().iommu != Some(*mode));
        if reset != Reset::None || new_mode.is_some() {
            self.link().mark_unchecked();
        }
        if let Some(mode) = new_mode {
            self.dut.switch_to(mode).await?;
        }
        // This follows a switch too, so that every trial of a point has had the same reset.
        self.dut.nic_setup().renew_buffers(reset).await?;
        self.link().configure(point).await?;
        Ok(reset)
    }
}
