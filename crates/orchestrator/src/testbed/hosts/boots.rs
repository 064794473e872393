//! One host's boots within a run: that they are safe, and that what a point asks for is what came up.

use std::time::Duration;

use anyhow::Result;
use indexmap::IndexMap;
use iommu_lab_types::{Settings, column};
use itertools::Itertools;

use super::boot_plan::BootPlanner;
use super::session::{HostSession, InitialState};
use crate::base::diagnostic::Diagnostic;
use crate::base::error::{fatal, unsupported};
use crate::collector::ProbeMode;
use crate::host::{Host, Machine, reboot, startup, switch};
use crate::plan::{Group, Plan};

/// Adds to `initial` how the host boots, if the plan reboots it, and refuses what is unsafe. Changes nothing.
/// A look that only reads does not mind what is going on there at the moment.
pub(super) async fn survey(
    host: &mut Host,
    initial: &mut InitialState,
    kernels: &IndexMap<String, String>,
    plan: &Plan,
    mode: ProbeMode,
) -> Result<()> {
    let role = host.role();
    if !plan.reboots_host(role) {
        return Ok(());
    }
    if mode == ProbeMode::Prepare {
        // An upgrade that is under way may yet change the kernels and the menu.
        reboot::wait_until_unblocked(host).await?;
    }
    let setup = host.inspect().boot_setup().await?;
    let loader = setup.loader.clone().map_err(|Diagnostic { problem, cure }| {
        fatal(format!(
            "a boot of the {role} cannot be made one-shot: {problem}; {cure}. To measure the mode that it runs now, add {}",
            plan.without_reboots(role)
        ))
    })?;
    if mode == ProbeMode::Prepare {
        reboot::fail_if_others_logged_in(host).await?;
    }
    initial.facts.insert(column::BOOT_METHOD.into(), loader.name().into());
    initial.boot_setup = Some(setup);

    let planner = BootPlanner { role, initial, kernels };
    let mut fingerprints = Vec::new();
    let one_point_per_kernel = plan.points.iter().unique_by(|point| planner.kernel_fact(point));
    for point in one_point_per_kernel {
        if let Some(fingerprint) = kernel_fingerprint(host, &planner, point).await? {
            fingerprints.push((planner.kernel_fact(point), fingerprint));
        }
        if let Some(kernel) = planner.installed(point) {
            fingerprints
                .push((format!("kernel_hashes.{}", kernel.record.release), kernel.record.describe_hashes()));
        }
    }
    initial.facts.extend(fingerprints);
    Ok(())
}

/// Boots the host for a group of trials, if the group reboots it. Either way, its lock is made to last for
/// `longest_absence`, which is how long either host may stay away.
pub(super) async fn boot(
    session: &mut HostSession<'_>,
    group: &Group,
    longest_absence: Duration,
) -> Result<()> {
    session.host.lock().hold(longest_absence).await?;
    if !group.reboots.contains(&session.role()) {
        return Ok(());
    }
    let planner = session.boot_planner();
    // The checksum is taken after an upgrade that is under way, which may replace the kernel.
    reboot::wait_until_unblocked(session.host).await?;
    refuse_rebuilt_kernel(session.host, &planner, &group.boot).await?;
    let entry = planner.entry(&group.boot).map_err(unsupported)?;
    reboot::boot_once(session.host, &entry).await?;

    session.host.lock().hold(longest_absence).await?;
    if let Some(reason) = session.host.machine.device().unusable_reason() {
        return Err(unsupported(reason));
    }
    // A manager that waits for a lease on the NIC holds the start-up back, so the NIC is taken first. A service
    // that starts later can undo that.
    session.refresh().await?;
    session.nic_setup().claim().await?;
    startup::wait_until_finished(session.host).await?;
    session.current.claim.forget();
    session.tuner().retune_after_boot().await?;
    switch::retune_disk(session.host).await?;
    session.refresh().await?;
    session.readback().check_iommu_mode(&group.boot).map_err(unsupported)?;
    session.tuner().check_parameters(&group.boot).await
}

/// Returns how many reboots it may take to restore a host. It returns to its default boot first, and if
/// that is not the boot that it was found in, a second reboot follows.
pub(super) fn reboots_to_restore(initial: &InitialState, now: &Machine) -> u32 {
    let Some(setup) = &initial.boot_setup else { return 0 };
    // A kernel that was installed during the run has probably become the default.
    let has_same_kernels = now.kernel_images == initial.machine.kernel_images;
    if setup.is_default(&initial.machine) && has_same_kernels { 1 } else { 2 }
}

/// Returns the release and the checksum of a point's kernel, as it is on the disk now.
async fn kernel_fingerprint(
    host: &mut Host,
    planner: &BootPlanner<'_>,
    point: &Settings,
) -> Result<Option<String>> {
    let Some(setup) = &planner.initial.boot_setup else { return Ok(None) };
    let release = planner.release(point);
    let driver = planner.initial.machine.device().driver();
    let checksum = host.inspect().kernel_checksum(setup, &release, driver).await?;
    Ok((!checksum.is_empty()).then(|| format!("{release} {checksum}")))
}

async fn refuse_rebuilt_kernel(host: &mut Host, planner: &BootPlanner<'_>, point: &Settings) -> Result<()> {
    let now = kernel_fingerprint(host, planner, point).await?;
    let then = planner.initial.facts.get(&planner.kernel_fact(point));
    match (then, now) {
        (Some(then), Some(now)) if now != *then => Err(fatal(format!(
            "the {}'s kernel or its NIC driver was replaced during the run: it was `{then}`, is `{now}`; put it back to resume, or start anew with --fresh",
            planner.role
        ))),
        _ => Ok(()),
    }
}
