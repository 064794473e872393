//! What is collected after the window, in short ones of its own, because it slows the DUT.

use std::time::Duration;

use anyhow::{Result, bail};
use iommu_lab_types::{Direction, EventRate, Metrics};

use super::Pair;
use super::edge::{length, nic_counts};
use super::traffic::Traffic;
use super::window::Window;
use crate::collector::{profile, tracepoints};
use crate::config::{Experiment, Extra};
use crate::factor::Role;
use crate::host::KEEPALIVE;
use crate::shell::Command;
use crate::testbed::Evidence;
use crate::trouble::{Trouble, both};

/// For both, on a very slow host.
pub(super) const LIMIT: Duration = Duration::from_secs(200);

pub(super) fn are_wanted(experiment: &Experiment) -> bool {
    experiment.collect.iter().any(|extra| *extra != Extra::Series)
}

impl Pair<'_> {
    /// The measurement stands whatever goes wrong here, short of losing a host.
    pub(super) async fn collect_extras(
        &mut self,
        traffic: &Traffic,
        window: &Window,
        experiment: &Experiment,
        evidence: &mut Evidence,
    ) -> Result<Metrics> {
        let mut figures = Metrics::new();
        for extra in experiment.collect.iter().filter(|extra| **extra != Extra::Series) {
            let collected = async {
                // The generator stops its jobs if it hears nothing for long.
                self.generator.host.run(Command::new("keep the connection", "true").limit(KEEPALIVE)).await?;
                traffic.start_meters(self, experiment.start_timeout()).await?;
                match extra {
                    Extra::Tracepoints => {
                        tracepoints::collect(self.dut.host, traffic.load.ways(), evidence).await
                    }
                    _ if traffic.arrangement.bypassed.contains(&Role::Dut) => {
                        bail!("the kernel does not count DPDK's packets")
                    }
                    _ => {
                        profile::collect(
                            self.dut.host,
                            traffic.cpus_in_use(Role::Dut).as_deref(),
                            traffic.load.ways(),
                            evidence,
                        )
                        .await
                    }
                }
            };
            let collected = collected.await;
            match both((collected, traffic.stop_meters(self, false, &mut Evidence::default()).await)) {
                Ok((collected, _)) => {
                    let usual = packet_rate(window, traffic.load.ways());
                    evidence.warnings.extend(
                        collected.packets.zip(usual).and_then(|(now, usual)| slowdown(*extra, now, usual)),
                    );
                    figures.extend(collected.figures);
                }
                Err(error) if matches!(Trouble::of(&error), None | Some(Trouble::Passing(_))) => {
                    evidence.warnings.push(format!("the columns of `{extra}` are left empty: {error:#}"));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(figures)
    }
}

fn packet_rate(window: &Window, ways: &[Direction]) -> Option<EventRate> {
    let (nic, seconds) = nic_counts(window.whole().dut).zip(length(window.whole().dut))?;
    Some(EventRate(nic.packets(ways) / seconds.0))
}

/// Turning a collector on can stall the DUT, and TCP may then take seconds to recover.
fn slowdown(extra: Extra, now: EventRate, usual: EventRate) -> Option<String> {
    (now.0 < usual.0 / 2.0).then(|| {
        format!("the traffic fell by more than half while `{extra}` was collected, so those columns are of a lighter load")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_collector_that_saw_a_tenth_of_the_traffic_is_named() {
        let warning = |packets| slowdown(Extra::Tracepoints, EventRate(packets), EventRate(4000.0));
        assert!(warning(400.0).unwrap().contains("`tracepoints`") && warning(3000.0).is_none());
    }
}
