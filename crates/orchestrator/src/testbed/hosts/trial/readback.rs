//! Records the settings that are in force for a trial, and checks afterwards that they held.

use anyhow::Result;
use iommu_lab_counters::monitor::NicChange;
use iommu_lab_types::{
    Implementation, IommuMode, ModeSwitch, Reset, Role, Settings, Value, catalogue, column,
};

use super::LabSession;
use super::traffic::Traffic;
use crate::base::each_host::{OfEach, in_order};
use crate::base::error::RunError;
use crate::base::raw_files::RawFiles;
use crate::factor;
use crate::measure::file_names;
use crate::testbed::TrialOutput;
use crate::testbed::hosts::session::HostSession;

/// The settings that are recorded for every trial, but do not hold while DPDK has the NIC.
const KERNEL_ONLY_SETTINGS: [&str; 6] =
    [column::LRO, factor::HARDWARE_GRO, column::GRO, column::TSO, column::PAUSE, column::CONGESTION];
/// Another way to choose the congestion control.
const CONGESTION_SYSCTL: &str = "sysctl.net.ipv4.tcp_congestion_control";

/// A host's settings, as read back after a trial.
pub(super) struct Readback {
    /// The factors as they had been read before the trial.
    before: Settings,
    /// How a knob now differs from what the point asks for.
    knob_mismatch: Option<String>,
    /// The knobs' values, for the raw files.
    knob_values: String,
}

impl Readback {
    pub async fn take(session: &mut HostSession<'_>, point: &Settings) -> Result<Self> {
        let before = session.readback().observed();
        session.refresh().await?;
        let (knob_mismatch, knob_values) = session.tuner().reread(point).await?;
        Ok(Self { before, knob_mismatch, knob_values })
    }
}

/// Has the trial tried again if a network manager or another user changed a setting while it ran.
pub(super) fn check_unchanged(
    lab: &LabSession<'_>,
    point: &Settings,
    traffic: &Traffic,
    readbacks: OfEach<Readback>,
    files: &mut RawFiles,
) -> Result<()> {
    for (session, readback) in lab.sessions().zip(in_order(readbacks)) {
        files.insert(file_names::tuning(session.role()), readback.knob_values);
        // A NIC that DPDK had comes back with its driver's defaults, and takes the peer's link down.
        let nic_mismatch = if traffic.plan.bypassed.is_empty() {
            changed_setting(session, point, &readback.before)
        } else {
            None
        };
        if let Some(mismatch) = nic_mismatch.or(readback.knob_mismatch) {
            return Err(RunError::Transient(format!("a setting changed during the trial: {mismatch}")).into());
        }
    }
    Ok(())
}

/// Describes a setting that is no longer what the point asks for, or what it was `before`.
fn changed_setting(session: &HostSession<'_>, point: &Settings, before: &Settings) -> Option<String> {
    if let Err(mismatch) = session.readback().check(point) {
        return Some(mismatch);
    }
    let now = session.readback().observed();
    let (name, value) = before.iter().find(|(name, value)| now.get(*name) != Some(value))?;
    Some(format!("{name} on the {} is no longer {value}", session.role()))
}

/// Reads both NICs after a failure, so that the next trial sets up whatever they have lost. Returns a
/// change since the last reading, which no monitor sees if it came between two trials.
pub(super) async fn look_for_nic_change(lab: &mut LabSession<'_>) -> Result<Option<(Role, NicChange)>> {
    lab.link().mark_unchecked();
    let look = async |session: &mut HostSession<'_>| {
        session.current.claim.forget();
        let before = session.nic().clone();
        session.refresh().await?;
        let now = session.nic();
        let address = &session.initial().address;
        let change = if before.has_carrier && !now.has_carrier {
            NicChange::LinkDown
        } else if before.ipv4.contains(address) && !now.ipv4.contains(address) {
            NicChange::AddressRemoved
        } else if before.settings.mtu != now.settings.mtu {
            NicChange::Mtu(now.settings.mtu)
        } else {
            return Ok(None);
        };
        Ok(Some((session.role(), change)))
    };
    let (on_dut, on_generator) = lab.on_each(look).await?;
    Ok(on_dut.or(on_generator.flatten()))
}

/// Stores each host's boot and its NIC's settings among the raw files.
pub(super) fn store_raw_settings(lab: &LabSession<'_>, files: &mut RawFiles) {
    for session in lab.sessions() {
        let machine = &session.host.machine;
        let boot = format!(
            "@@ kernel\n{}\n\n@@ cmdline\n{}\n\n@@ cpus_online\n{}\n\n@@ mitigations\n{}\n",
            machine.kernel,
            machine.cmdline,
            machine.online_cpus.len(),
            machine.facts.get("mitigations").map_or("", String::as_str)
        );
        files.insert(file_names::settings(session.role()), boot + &machine.tunables.raw + &session.nic().raw);
    }
}

/// Records the factors in force, the details of the boot, and any warnings about the hosts' state.
pub(super) fn record_settings(
    lab: &LabSession<'_>,
    point: &Settings,
    reset: Reset,
    switch: ModeSwitch,
    output: &mut TrialOutput,
) {
    let TrialOutput { observed, details, warnings, .. } = output;
    observed.extend(lab.dut.readback().observed());
    if !lab.dut.host.config.tests_a_disk() {
        observed.insert(column::RESET.into(), Value::text(reset));
    }
    for (name, value) in lab.generator.iter().flat_map(|generator| generator.readback().observed()) {
        let key = Role::Generator.key(&name);
        if point.contains_key(&key) || key == column::GENERATOR_MTU {
            observed.insert(key, value);
        }
    }
    // The congestion control was read back when it was set, which is later than the hosts were surveyed.
    for (key, value) in point.iter().filter(|(key, _)| catalogue::without_host(key) == column::CONGESTION) {
        observed.insert(key.clone(), value.clone());
    }
    if let Some(algorithm) = point.get(CONGESTION_SYSCTL) {
        observed.insert(column::CONGESTION.into(), algorithm.clone());
    }

    details.insert(column::KERNEL_RELEASE.into(), lab.dut.host.machine.kernel.clone());
    let planner = lab.dut.boot_planner();
    if let Some(kernel) = planner.variant(point).and(planner.installed(point)) {
        let whose =
            if kernel.record.has_own_patches { Implementation::Patched } else { Implementation::IommuLab };
        details.insert(column::KERNEL_IMPLEMENTATION.into(), whose.to_string());
    }
    if point.contains_key(column::IOMMU) {
        let used =
            if factor::live_mode(point, switch).is_some() { ModeSwitch::Live } else { ModeSwitch::Boot };
        details.insert(column::SWITCH.into(), used.to_string());
    }
    if let Some(method) = lab.dut.initial().facts.get(column::BOOT_METHOD) {
        details.insert(column::BOOT_METHOD.into(), method.clone());
    }
    if lab.dut.nic().iommu.is_some_and(IommuMode::translates)
        && let Some(stage) = lab.dut.host.machine.iommu_traits.stage
    {
        details.insert(column::PAGE_TABLE_STAGE.into(), stage.to_string());
    }
    if let Some(mode) = lab.generator.as_ref().and_then(|generator| generator.nic().iommu) {
        details.insert(column::GENERATOR_IOMMU.into(), mode.to_string());
    }

    warnings.extend(lab.sessions().filter_map(|session| session.readback().side_effects(point)));
    warnings.extend(lab.sessions().filter_map(|session| session.readback().lost_tuning()));
    let dut_mtu = lab.dut.nic().settings.mtu;
    let generator_mtu = lab.path_mtu();
    if generator_mtu < dut_mtu {
        warnings.push(format!(
            "the generator's MTU is {generator_mtu}, so packets are smaller than the DUT's MTU of {dut_mtu} allows"
        ));
    }
}

/// Records what the workload chose for these hosts, and drops the settings that it makes meaningless.
pub(super) fn record_traffic(traffic: &Traffic, output: &mut TrialOutput) {
    if traffic.plan.bypassed.contains(&Role::Dut) {
        output.observed.retain(|name, _| !KERNEL_ONLY_SETTINGS.contains(&name.as_str()));
    }
    output.observed.extend(traffic.plan.chosen.clone());
    output.warnings.extend(traffic.plan.warnings.iter().cloned());
}
