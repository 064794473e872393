//! What is collected after the window, in short ones of its own, because it slows the DUT.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use iommu_lab_types::{Direction, EventRate, Metrics, Role};
use tokio::time::Instant;

use super::LabSession;
use super::snapshot::{length, nic_counts};
use super::traffic::Traffic;
use super::window::Window;
use crate::base::error::{RunError, both};
use crate::collector::{Collected, profile, tracepoints};
use crate::config::{Experiment, Extra};
use crate::host::KEEPALIVE;
use crate::shell::Command;
use crate::testbed::TrialOutput;

/// For both, on a very slow host.
pub(super) const LIMIT: Duration = Duration::from_secs(240);
/// A collector that saw too little traffic is run again, until this time has passed or it has run this often.
const RETRY_TIME: Duration = Duration::from_secs(20);
const ATTEMPTS: usize = 3;
/// The figures that grow with the packet rate.
const PER_SECOND: [&str; 2] = ["maps_per_s", "unmaps_per_s"];

pub(super) fn are_wanted(experiment: &Experiment) -> bool {
    experiment.collect.iter().any(|extra| *extra != Extra::Series)
}

impl LabSession<'_> {
    /// The measurement stands whatever goes wrong here, short of losing a host.
    pub(super) async fn collect_extras(
        &mut self,
        traffic: &Traffic,
        window: &Window,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<Metrics> {
        let mut figures = Metrics::new();
        let usual = packet_rate(window, traffic.load.ways());
        for extra in experiment.collect.iter().filter(|extra| **extra != Extra::Series) {
            match self.collect_under_load(*extra, usual, traffic, experiment, evidence).await {
                Ok(collected) => figures.extend(collected),
                Err(error) if matches!(RunError::of(&error), None | Some(RunError::Transient(_))) => {
                    evidence.warnings.push(format!("the columns of `{extra}` are left empty: {error:#}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(figures)
    }

    /// Turning a collector on can stall the DUT, and TCP may then take seconds to recover.
    async fn collect_under_load(
        &mut self,
        extra: Extra,
        usual: Option<EventRate>,
        traffic: &Traffic,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<Metrics> {
        let began = Instant::now();
        for _ in (0..ATTEMPTS).take_while(|_| began.elapsed() < RETRY_TIME) {
            let collected = self.collect_once(extra, traffic, experiment, evidence).await;
            let stopped = traffic.stop_meters(self, false, &mut TrialOutput::default()).await;
            let (collected, _) = both((collected, stopped))?;
            if let Some(figures) = for_the_windows_load(collected, usual) {
                return Ok(figures);
            }
        }
        Err(anyhow!("each time that it was collected, the traffic fell by more than half"))
    }

    async fn collect_once(
        &mut self,
        extra: Extra,
        traffic: &Traffic,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<Collected> {
        // The generator stops its jobs if it hears nothing for long.
        self.generator.host.run(Command::new("keep the connection", "true").limit(KEEPALIVE)).await?;
        traffic.start_meters(self, experiment.start_timeout()).await?;
        let ways = traffic.load.ways();
        if extra == Extra::Tracepoints {
            return tracepoints::collect(self.dut.host, ways, evidence).await;
        }
        if traffic.arrangement.bypassed.contains(&Role::Dut) {
            bail!("the kernel does not count DPDK's packets");
        }
        profile::collect(self.dut.host, traffic.cpus_in_use(Role::Dut).as_deref(), ways, evidence).await
    }
}

fn packet_rate(window: &Window, ways: &[Direction]) -> Option<EventRate> {
    let (nic, seconds) = nic_counts(window.whole().dut).zip(length(window.whole().dut))?;
    Some(EventRate(nic.packets(ways) / seconds.0))
}

/// The figures share a row with those of the measured window, so rates are scaled to its `usual` packet
/// rate. Returns `None` if the load was too much lighter to stand for the window's.
fn for_the_windows_load(collected: Collected, usual: Option<EventRate>) -> Option<Metrics> {
    let mut figures = collected.figures;
    let Some((now, usual)) = collected.packets.zip(usual.filter(|usual| usual.0 > 0.0)) else {
        return Some(figures);
    };
    if now.0 < usual.0 / 2.0 {
        return None;
    }
    for name in PER_SECOND {
        if let Some(rate) = figures.get_mut(name) {
            *rate *= usual.0 / now.0;
        }
    }
    Some(figures)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures_at(packets: f64) -> Option<Vec<f64>> {
        let figures = Metrics::from([("maps_per_s".into(), packets * 2.0), ("maps_per_packet".into(), 2.0)]);
        let collected = Collected { figures, packets: Some(EventRate(packets)) };
        let figures = for_the_windows_load(collected, Some(EventRate(4000.0)))?;
        Some(vec![figures["maps_per_s"], figures["maps_per_packet"]])
    }

    #[test]
    fn a_lighter_load_gives_the_windows_rates_and_a_tenth_of_it_gives_nothing() {
        assert_eq!(figures_at(2500.0), Some(vec![8000.0, 2.0]));
        assert_eq!(figures_at(400.0), None);
    }
}
