//! The steps of one trial.

use std::time::Duration;

use anyhow::{Result, anyhow};
use iommu_lab_types::{Settings, Value, column};
use tokio::join;
use tokio::time::Instant;

use super::Pair;
use super::boots::BOOT_METHOD;
use super::metrics::Measurement;
use super::traffic::{CONNECT_LIMIT, REPORT_PATIENCE, Traffic, explained, keep};
use super::window::{COLLECTOR_START, Window, sample_interval};
use crate::config::Experiment;
use crate::factor::{RESET, Reset, Role};
use crate::host::Job;
use crate::testbed::Evidence;
use crate::trouble::both;

/// For reading the edges and stopping, on a host that is very busy.
const SLACK: Duration = Duration::from_secs(60);

impl Pair<'_> {
    pub(super) async fn trial(
        &mut self,
        point: &Settings,
        experiment: &Experiment,
        evidence: &mut Evidence,
    ) -> Result<()> {
        let limit = CONNECT_LIMIT + experiment.warmup() + COLLECTOR_START + experiment.duration() + SLACK;
        both(join!(self.dut.host.hold(limit), self.generator.host.hold(limit)))?;
        evidence.boot_id = Some(self.dut.host.machine.boot_id.clone());
        let configured = self.configure_with_reset(point).await;
        self.keep_settings(evidence);
        self.note_settings(point, configured?, evidence);

        let traffic = Traffic::plan(self, point, experiment.duration(), limit).await?;
        let interval = sample_interval(experiment.duration());
        let output = format!("{}/collector/samples", self.dut.host.jobs_dir());
        let collector =
            self.counters.iter().filter_map(|collector| collector.command(&output, interval, limit));
        let collector: Vec<Job> = collector.map(|argv| Job { name: "collector".into(), argv }).collect();
        let window = async {
            self.dut.host.start_jobs(&collector, limit).await?;
            traffic.start(self, limit, CONNECT_LIMIT).await?;
            self.idle_until(Instant::now() + experiment.warmup()).await?;
            Window::observe(
                self,
                &traffic,
                experiment.duration(),
                collector.first().map(|_| interval),
                evidence,
            )
            .await
        };
        let window = window.await;

        // The tools are stopped however the window ended.
        let stopped = async {
            let reports = traffic.stop(self, REPORT_PATIENCE, evidence).await?;
            anyhow::Ok((
                reports,
                self.dut.host.stop_jobs(&collector, Duration::ZERO).await?.pop().unwrap_or_default(),
            ))
        };
        let stopped = stopped.await;
        if let Ok((_, samples)) = &stopped {
            collector.iter().for_each(|job| keep(evidence, Role::Dut, job, samples));
        }
        let (window, (reports, samples)) = explained(window, stopped)?;

        // A network manager or another user may have changed something meanwhile.
        let before = [self.dut.observed(), self.generator.observed()];
        both(join!(self.dut.refresh(), self.generator.refresh()))?;
        for (bench, before) in [&self.dut, &self.generator].into_iter().zip(before) {
            let after = bench.observed();
            let moved = before.iter().find(|(name, value)| after.get(*name) != Some(value));
            let moved = moved.map_or(Ok(()), |(name, value)| {
                Err(format!("{name} on the {} is no longer {value}", bench.role()))
            });
            bench
                .check(point)
                .and(moved)
                .map_err(|mismatch| anyhow!("a setting changed during the trial: {mismatch}"))?;
        }
        Measurement { pair: self, traffic: &traffic, window: &window, reports: &reports, samples: &samples }
            .record(evidence)
    }

    pub(super) fn reset_for(&self, point: &Settings) -> Reset {
        point.get(RESET).and_then(Value::as_name).unwrap_or(*self.default_reset)
    }

    /// Returns the kind of reset that was made.
    async fn configure_with_reset(&mut self, point: &Settings) -> Result<Reset> {
        let reset = self.reset_for(point);
        *self.is_link_checked &= reset == Reset::None;
        self.dut.renew_buffers(reset).await?;
        self.configure(point).await.map(|()| reset)
    }

    fn keep_settings(&self, evidence: &mut Evidence) {
        for bench in [&self.dut, &self.generator] {
            let machine = &bench.host.machine;
            let boot = format!(
                "@@ kernel\n{}\n\n@@ cmdline\n{}\n\n@@ cpus_online\n{}\n",
                machine.kernel,
                machine.cmdline,
                machine.online_cpus.len()
            );
            evidence.raw.insert(format!("{}.settings.txt", bench.role()), boot + &bench.base.nic.raw);
        }
    }

    fn note_settings(&self, point: &Settings, reset: Reset, evidence: &mut Evidence) {
        evidence.observed.extend(self.dut.observed());
        evidence.observed.insert(RESET.into(), Value::text(reset));
        let on_generator =
            self.generator.observed().into_iter().map(|(name, value)| (Role::Generator.key(&name), value));
        evidence
            .observed
            .extend(on_generator.filter(|(key, _)| point.contains_key(key) || key == column::GENERATOR_MTU));
        evidence.details.insert(column::KERNEL_RELEASE.into(), self.dut.host.machine.kernel.clone());
        evidence.details.extend(
            self.dut.base.facts.get_key_value(BOOT_METHOD).map(|(name, how)| (name.clone(), how.clone())),
        );
        evidence.details.extend(
            self.generator.base.nic.iommu.map(|mode| (column::GENERATOR_IOMMU.into(), mode.to_string())),
        );
        evidence
            .warnings
            .extend([&self.dut, &self.generator].into_iter().filter_map(|bench| bench.side_effects(point)));
        let [dut, generator] = [&self.dut, &self.generator].map(|bench| bench.base.nic.settings.mtu);
        if generator < dut {
            evidence.warnings.push(format!("the generator's MTU is {generator}, so packets are smaller than the DUT's MTU of {dut} allows"));
        }
    }
}
