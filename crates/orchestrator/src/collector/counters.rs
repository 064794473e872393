//! Chooses the collector that counts the IOMMU's misses.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;

use super::{COLLECTORS, ChosenBy, ProbeContext, ProbeMode, Probed, probe};
use crate::host::device::PciDevice;
use crate::host::{CounterChoice, Host};

/// The IOMMU counters of a run.
pub struct Counters {
    /// What counts in this boot, or why nothing does.
    pub chosen: Probed,
    /// The collectors that have printed only zeros under load. They are tried last.
    dead: Vec<&'static str>,
}

impl Default for Counters {
    fn default() -> Self {
        Self { chosen: Err(String::new()), dead: Vec::new() }
    }
}

impl Counters {
    /// `qemu_trace` is the pipe on which QEMU reports a guest's misses.
    pub async fn choose(&mut self, dut: &mut Host, qemu_trace: Option<&Path>) -> Result<()> {
        // The old collector is dropped first, so that two never read one trace.
        self.chosen = Err(String::new());
        let mut context = ProbeContext { qemu_trace, ..ProbeContext::new(dut, ProbeMode::Prepare) };
        self.chosen = first_that_works(&mut context, &self.dead).await?;
        Ok(())
    }

    /// Looks for another collector, since the present one has printed only zeros. An idle host gives zeros too,
    /// so no probe can tell that. If there is another, it says what has changed.
    pub async fn replace_dead(&mut self, dut: &mut Host) -> Result<Option<String>> {
        let name = self.chosen.as_ref().ok().map(|ready| ready.name());
        let Some(dead) = name.filter(|name| !self.dead.contains(name)) else { return Ok(None) };
        self.dead.push(dead);
        self.choose(dut, None).await?;
        let other = self.chosen.as_ref().ok().map(|ready| ready.name()).filter(|name| *name != dead);
        Ok(other.map(|other| format!("{dead} counted nothing, so {other} takes its place")))
    }
}

/// Finds IOMMU counters that work on the DUT itself, among those that its testbed file allows.
pub async fn on_host(dut: &mut Host, mode: ProbeMode) -> Result<Probed> {
    first_that_works(&mut ProbeContext::new(dut, mode), &[]).await
}

/// The same for another device than the one under test. It changes nothing that lasts.
pub async fn of_device(host: &mut Host, device: PciDevice) -> Result<Probed> {
    first_that_works(&mut ProbeContext { device, ..ProbeContext::new(host, ProbeMode::ReadOnly) }, &[]).await
}

async fn first_that_works(context: &mut ProbeContext<'_>, tried_last: &[&str]) -> Result<Probed> {
    let allowed = context.dut.config.counters;
    let is_traced = context.qemu_trace.is_some();
    if allowed == CounterChoice::None && !is_traced {
        return Ok(Err("the testbed file says counters = \"none\"".into()));
    }
    let candidates = COLLECTORS.iter().filter(|collector| match collector.chosen_by() {
        ChosenBy::Counters(choice) => !is_traced && [choice, CounterChoice::Auto].contains(&allowed),
        ChosenBy::Guests => is_traced,
        ChosenBy::Collect(_) | ChosenBy::NewBoot => false,
    });
    let mut causes = Vec::new();
    for collector in candidates.sorted_by_key(|collector| tried_last.contains(&collector.name())) {
        match probe(*collector, context).await? {
            Ok(ready) => return Ok(Ok(ready)),
            Err(cause) => causes.push(cause),
        }
    }
    Ok(Err(causes.join(". ")))
}
