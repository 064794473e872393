//! Finds out, before the first reboot, which points this testbed cannot give. `run` and `doctor` share this,
//! and `doctor` lists the steps that it must leave out.

mod changes;
mod flows;
mod points;

use anyhow::Result;
use flows::Flow;
use iommu_lab_types::{ModeSwitch, Reset, Settings, column, describe};
use itertools::Itertools;

use super::{LabSession, disk_use};
use crate::base::each_host::in_order;
use crate::config::Experiment;
use crate::factor;
use crate::host::switch;
use crate::plan::Plan;

/// What the preflight may do to the hosts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    /// Any change that the journal records.
    Change,
    /// It may hold the lock for a moment, and send a flow.
    Send,
    Look,
}

/// What the preflight found.
#[derive(Debug, Default)]
pub struct Preflight {
    /// The unsupported reason of each point that has one.
    pub reasons: Vec<Option<String>>,
    /// A warning that names a baseline which the DUT can give, if the experiment has none.
    pub baseline_offer: Option<String>,
    /// What could not be judged without a change. Each completes the words "untested: ...".
    pub untested: Vec<String>,
}

/// Fills `found` in as it goes. An error means that no point could be measured.
pub(super) async fn run(
    lab: &mut LabSession<'_>,
    plan: &Plan,
    experiment: &Experiment,
    leave: Leave,
    found: &mut Preflight,
) -> Result<()> {
    disk_use::check(&mut lab.dut).await?;
    // A boot with another kernel or other parameters may have what the present one lacks.
    let boots_otherwise =
        |point: &Settings| [column::KERNEL, column::CMDLINE].iter().any(|key| point.contains_key(*key));
    if plan.switches_live() {
        let present = lab.dut.nic().iommu.filter(|_| !plan.points.iter().any(boots_otherwise));
        switch::check(lab.dut.host, present).await?;
    }
    let tunings = plan
        .points
        .iter()
        .map(|point| subset(point, |key| factor::reach(key).is_some()))
        .unique_by(|tuning| describe(tuning))
        .collect_vec();
    let unloaded = load_modules(lab, &tunings, leave).await?;
    found
        .untested
        .extend(unloaded.iter().map(|setting| format!("{setting}, which needs a module that a run loads")));
    let without_those = |point: &Settings| {
        let is_judged = |(key, value): &(String, _)| !unloaded.contains(&format!("{key}={value}"));
        point.clone().into_iter().filter(is_judged).collect()
    };
    let judged: Vec<Settings> = plan.points.iter().map(without_those).collect();
    found.reasons = points::judge(lab, &judged, experiment).await?;
    points::try_tools(lab, plan, &mut found.reasons).await?;
    found.baseline_offer = points::offer_baseline(lab, experiment);
    if plan.reboots() > 0
        && let Some(reason) = points::find_missing_parameter(lab, plan).await?
    {
        found.reasons.fill(Some(reason));
    }

    // The indices of the points that have trials to run and seem possible so far.
    let candidates = plan
        .trials()
        .map(|trial| trial.point)
        .unique()
        .filter(|index| found.reasons[*index].is_none())
        .collect_vec();
    if candidates.is_empty() {
        return Ok(());
    }
    let possible_points = || candidates.iter().map(|index| &plan.points[*index]);
    let flows = Flow::all_of(lab, possible_points());
    if leave != Leave::Change {
        found.untested.extend(settings_untested(lab, &possible_points().collect_vec(), plan.switch));
    }
    flows.iter().try_for_each(|flow| flow.check_firewalls(lab))?;
    if leave != Leave::Change {
        return send_without_changes(lab, &flows, experiment, leave, &mut found.untested).await;
    }
    lab.link().check_reachable().await?;

    // The knobs are journalled now, since the first reboot would forget values that were set by hand.
    for session in in_order((&mut lab.dut, lab.generator.as_mut())) {
        let possible = tunings.iter().filter_map(|tuning| session.targets().tuning(tuning).ok());
        let knobs = possible.flat_map(|tuning| tuning.knobs()).collect_vec();
        session.host.knobs().save(&knobs).await?;
    }
    for flow in &flows {
        flow.send(lab, experiment).await?;
    }

    if possible_points().any(|point| lab.reset_of(point) == Reset::Queues) {
        changes::try_queue_reset(lab).await?;
        for (point, reason) in plan.points.iter().zip(&mut found.reasons) {
            *reason = reason.take().or_else(|| points::check_reset(lab, point).err());
        }
    }
    if plan.reboots() > 0 {
        changes::try_configurations(lab, plan, &candidates, &mut found.reasons).await?;
    }
    Ok(())
}

/// Loads the modules without which the hosts would seem to lack some factors. Where it has no leave to, it
/// returns those settings, as `congestion=dctcp`.
async fn load_modules(lab: &mut LabSession<'_>, tunings: &[Settings], leave: Leave) -> Result<Vec<String>> {
    let mut unloaded = Vec::new();
    for tuning in tunings {
        if leave == Leave::Change {
            lab.on_each(async |session| session.tuner().load_modules(tuning).await).await?;
        } else {
            let awaited = lab.on_each(async |session| session.tuner().awaiting_modules(tuning).await).await?;
            unloaded.extend(in_order(awaited).flatten());
        }
    }
    Ok(unloaded.into_iter().unique().collect())
}

/// Names the settings that a host shows to have taken only once it has been given them.
fn settings_untested(lab: &LabSession<'_>, points: &[&Settings], switch: ModeSwitch) -> Vec<String> {
    let keys = |is_wanted: &dyn Fn(&str) -> bool| {
        points.iter().flat_map(|point| point.keys()).filter(|key| is_wanted(key)).unique().join(", ")
    };
    let set = keys(&|key| factor::changes_nic(key) || factor::reach(key).is_some());
    let booted =
        points.iter().flat_map(|point| factor::boot_settings(point, switch).into_keys()).unique().join(", ");
    let mut untested = Vec::new();
    if !set.is_empty() {
        let and_the_path =
            if set.contains(column::MTU) { ", and that the path carries each MTU" } else { "" };
        untested.push(format!("that each value of {set} reads back once it is set{and_the_path}"));
    }
    if !booted.is_empty() {
        untested.push(format!("that each boot comes up with its {booted}"));
    }
    if points.iter().any(|point| factor::live_mode(point, switch).is_some()) {
        untested.push("that the kernel takes each mode without a reboot".into());
    }
    if points.iter().any(|point| points::changes_kernel(lab, point)) {
        untested.push("what another kernel's driver and modules can do".into());
    }
    untested
}

/// Sends the flows that can go as the hosts are, and names the others.
async fn send_without_changes(
    lab: &mut LabSession<'_>,
    flows: &[Flow],
    experiment: &Experiment,
    leave: Leave,
    untested: &mut Vec<String>,
) -> Result<()> {
    let is_link_ready = lab
        .sessions()
        .all(|session| session.nic().has_carrier && session.nic().ipv4.contains(&session.initial().address));
    let is_opened_later = lab
        .sessions()
        .any(|session| session.host.config.open_firewall && !session.initial().firewalls.is_empty());
    for flow in flows {
        let cause = if is_opened_later {
            "a run first opens the firewall"
        } else if !is_link_ready {
            "a run first gives the NICs their link and their addresses"
        } else if leave == Leave::Look {
            "the hosts are not ready for one"
        } else if flow.probe.is_none() {
            "iperf is not on both hosts"
        } else {
            flow.send(lab, experiment).await?;
            continue;
        };
        let barriers = flow.barriers(lab);
        let mut text = format!("that a flow gets through, since {cause}");
        if !barriers.is_empty() {
            let places = barriers.iter().map(flows::Barrier::place).join(" or ");
            text += &format!(". If {places} does not let it, {}", flows::cure(&barriers));
        }
        if !untested.contains(&text) {
            untested.push(text);
        }
    }
    Ok(())
}

/// Returns the settings of `point` whose keys are to be kept.
fn subset(point: &Settings, keep: impl Fn(&str) -> bool) -> Settings {
    point.clone().into_iter().filter(|(key, _)| keep(key)).collect()
}
