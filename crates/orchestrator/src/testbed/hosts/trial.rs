//! The steps of one trial.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_counters::monitor::NicChange;
use iommu_lab_types::{Metrics, Role, Settings, Value, column};
use tokio::join;

use super::boots::BOOT_METHOD;
use super::disturbance::{disturbed, flapped_link};
use super::metrics::Measurement;
use super::monitors::Changes;
use super::ports::SocketList;
use super::reports::{Reports, explained};
use super::session::HostSession;
use super::traffic::{REPORT_PATIENCE, Traffic};
use super::window::{COLLECTOR_START, Window, sample_interval};
use super::{LabSession, extras};
use crate::base::error::{RunError, both};
use crate::config::Experiment;
use crate::factor::tuning::CONGESTION;
use crate::factor::{self, RESET, Reset};
use crate::host::{Job, StopSignal};
use crate::testbed::TrialOutput;

/// For reading the edges and stopping, on a host that is very busy.
const SLACK: Duration = Duration::from_secs(60);
/// Settings that are recorded for every trial, and do not hold while DPDK has the NIC.
const KERNELS_OWN: [&str; 6] = ["lro", factor::HARDWARE_GRO, "gro", "tso", "pause", CONGESTION];

/// A host's settings, as read after a trial.
struct Reread {
    /// The factors as they were read before it.
    before: Settings,
    /// How a knob differs from what the point asks for.
    untuned: Option<String>,
    readings: String,
}

impl HostSession<'_> {
    async fn reread(&mut self, point: &Settings) -> Result<Reread> {
        let before = self.observed();
        self.refresh().await?;
        let (untuned, readings) = self.reread_tuning(point).await?;
        Ok(Reread { before, untuned, readings })
    }
}

impl LabSession<'_> {
    /// A failure is put down to a change of either NIC if there was one, and the trial is then tried again.
    pub(super) async fn trial(
        &mut self,
        point: &Settings,
        experiment: &Experiment,
        evidence: &mut TrialOutput,
    ) -> Result<()> {
        let mut changes = Changes::default();
        let Err(error) = self.measure(point, experiment, &mut changes, evidence).await else { return Ok(()) };
        if !matches!(RunError::of(&error), None | Some(RunError::Transient(_))) {
            return Err(error);
        }
        let found = match self.look_for_nic_change().await {
            Err(loss) if RunError::of(&loss).is_some() => return Err(loss),
            // A NIC that cannot be read says less than the failure itself.
            found => found.ok().flatten().filter(|_| changes.is_watched),
        };
        Err(changes.nic.or(found).map_or(error, |(role, change)| disturbed(role, change)))
    }

    async fn measure(
        &mut self,
        point: &Settings,
        experiment: &Experiment,
        changes: &mut Changes,
        evidence: &mut TrialOutput,
    ) -> Result<()> {
        let (patience, has_extras) = (experiment.start_timeout(), extras::are_wanted(experiment));
        let limit = patience * 3
            + experiment.trial_length()
            + COLLECTOR_START
            + SLACK
            + if has_extras { patience + extras::LIMIT } else { Duration::ZERO };
        both(join!(self.dut.host.keep_hold(limit), self.generator.host.keep_hold(limit)))?;
        evidence.boot_id = Some(self.dut.host.machine.boot_id.clone());
        let configured = self.configure_with_reset(point).await;
        self.keep_settings(evidence);
        self.note_settings(point, configured?, evidence);

        let traffic = Traffic::plan(self, point, experiment, limit).await?;
        note_traffic(&traffic, evidence);
        let interval = sample_interval(experiment.duration());
        let output = format!("{}/collector/samples", self.dut.host.jobs_dir());
        let collector =
            self.counters.iter().filter_map(|collector| collector.command(&output, interval, limit));
        let collector: Vec<Job> =
            collector.map(|argv| Job { name: "collector".into(), argv, stop: StopSignal::Term }).collect();
        let mut reports = Reports::default();
        let window = async {
            self.start_monitors(&traffic, &collector).await?;
            let before_traffic = self.edges_before(&traffic, evidence).await?;
            traffic.start(self, patience).await?;
            let warm = traffic.warm_up(self, experiment.warmup(), patience, &mut reports).await?;
            traffic.start_meters(self, patience).await?;
            let interval = collector.first().map(|_| interval);
            let mut window = Window::observe(self, &traffic, experiment, warm, interval, evidence).await?;
            window.before_traffic = before_traffic;
            anyhow::Ok(window)
        };
        let window = window.await;

        // The tools are stopped however the window ended.
        let (mut extra_figures, mut reread) = (Metrics::new(), None);
        let stopped = async {
            reports.meters.extend(traffic.stop_meters(self, window.is_ok(), evidence).await?);
            let samples = self.stop_monitors(&traffic, &collector, changes, evidence).await?;
            if let (Ok(window), true) = (&window, has_extras) {
                extra_figures = self.collect_extras(&traffic, window, experiment, evidence).await?;
            }
            if window.is_ok() && traffic.leaves_the_hosts_alone() {
                reread = Some(self.reread_while_clients_end(point, &traffic).await);
            }
            traffic.stop(self, REPORT_PATIENCE, &mut reports, evidence).await.map(|()| samples)
        };
        let stopped = stopped.await;
        let ended = both((window, stopped)).map_err(|error| explained(error, &reports));
        let (reread, (window, samples)) = both((reread.transpose(), ended))?;

        changes.nic = changes.nic.or(flapped_link(&window).map(|role| (role, NicChange::LinkDown)));
        if let Some((role, change)) = changes.nic {
            return Err(disturbed(role, change));
        }
        let reread = match reread {
            Some(reread) => reread,
            None => both(join!(self.dut.reread(point), self.generator.reread(point)))?,
        };
        self.refuse_changed_settings(point, &traffic, reread, evidence)?;
        let measurement = Measurement::new(self, &traffic, &window, &reports, &samples, changes.firewall);
        measurement.record(experiment, evidence).map_err(|error| explained(error, &reports))?;
        evidence.metrics.extend(extra_figures);
        Ok(())
    }

    /// iperf's clients take some 30 ms to end, in which the hosts would otherwise idle.
    async fn reread_while_clients_end(
        &mut self,
        point: &Settings,
        traffic: &Traffic,
    ) -> Result<(Reread, Reread)> {
        let read = async |session: &mut HostSession<'_>| {
            traffic.dismiss(session).await?;
            let reread = session.reread(point).await?;
            session.base.sockets = Some(SocketList::of(session.host).await?);
            Ok(reread)
        };
        both(join!(read(&mut self.dut), read(&mut self.generator)))
    }

    /// A network manager or another user may have changed something during the trial.
    fn refuse_changed_settings(
        &self,
        point: &Settings,
        traffic: &Traffic,
        (dut, generator): (Reread, Reread),
        evidence: &mut TrialOutput,
    ) -> Result<()> {
        for (session, Reread { before, untuned, readings }) in
            [(&self.dut, dut), (&self.generator, generator)]
        {
            let (role, after) = (session.role(), session.observed());
            evidence.raw.insert(format!("{role}.tuning.txt"), readings);
            let moved = before.iter().find(|(name, value)| after.get(*name) != Some(value));
            let moved = moved.map(|(name, value)| format!("{name} on the {role} is no longer {value}"));
            // A NIC that DPDK had comes back with its driver's defaults, and takes the peer's link down.
            let on_nic =
                session.check(point).err().or(moved).filter(|_| traffic.arrangement.bypassed.is_empty());
            if let Some(mismatch) = on_nic.or(untuned) {
                return Err(
                    RunError::Transient(format!("a setting changed during the trial: {mismatch}")).into()
                );
            }
        }
        Ok(())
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

    fn keep_settings(&self, evidence: &mut TrialOutput) {
        for session in [&self.dut, &self.generator] {
            let machine = &session.host.machine;
            let boot = format!(
                "@@ kernel\n{}\n\n@@ cmdline\n{}\n\n@@ cpus_online\n{}\n",
                machine.kernel,
                machine.cmdline,
                machine.online_cpus.len()
            );
            evidence.raw.insert(
                format!("{}.settings.txt", session.role()),
                boot + &machine.tunables.raw + &session.base.nic.raw,
            );
        }
    }

    fn note_settings(&self, point: &Settings, reset: Reset, evidence: &mut TrialOutput) {
        evidence.observed.extend(self.dut.observed());
        evidence.observed.insert(RESET.into(), Value::text(reset));
        let on_generator =
            self.generator.observed().into_iter().map(|(name, value)| (Role::Generator.key(&name), value));
        evidence
            .observed
            .extend(on_generator.filter(|(key, _)| point.contains_key(key) || key == column::GENERATOR_MTU));
        // It was read back when it was set, which is later than the host was surveyed.
        evidence
            .observed
            .extend(point.clone().into_iter().filter(|(key, _)| factor::plain(key) == CONGESTION));
        evidence.observed.extend(
            point.get("sysctl.net.ipv4.tcp_congestion_control").map(|name| (CONGESTION.into(), name.clone())),
        );
        evidence.details.insert(column::KERNEL_RELEASE.into(), self.dut.host.machine.kernel.clone());
        evidence.details.extend(
            self.dut.base.facts.get_key_value(BOOT_METHOD).map(|(name, how)| (name.clone(), how.clone())),
        );
        evidence.details.extend(
            self.generator.base.nic.iommu.map(|mode| (column::GENERATOR_IOMMU.into(), mode.to_string())),
        );
        evidence.warnings.extend(
            [&self.dut, &self.generator].into_iter().filter_map(|session| session.side_effects(point)),
        );
        evidence
            .warnings
            .extend([&self.dut, &self.generator].into_iter().filter_map(HostSession::lost_tuning));
        let [dut, generator] = [&self.dut, &self.generator].map(|session| session.base.nic.settings.mtu);
        if generator < dut {
            evidence.warnings.push(format!("the generator's MTU is {generator}, so packets are smaller than the DUT's MTU of {dut} allows"));
        }
    }
}

fn note_traffic(Traffic { arrangement, .. }: &Traffic, evidence: &mut TrialOutput) {
    if arrangement.bypassed.contains(&Role::Dut) {
        evidence.observed.retain(|name, _| !KERNELS_OWN.contains(&name.as_str()));
    }
    evidence.observed.extend(arrangement.chosen.clone());
    evidence.warnings.extend(arrangement.warnings.iter().cloned());
}
