//! Tries the changes whose outcome a host does not tell beforehand.

use anyhow::Result;
use iommu_lab_types::{Reset, describe};
use itertools::Itertools;

use super::points::changes_kernel;
use super::subset;
use crate::base::error::RunError;
use crate::base::{interrupt, ui};
use crate::factor;
use crate::plan::Plan;
use crate::testbed::hosts::LabSession;

/// Trying more NIC configurations ahead of the first reboot would cost more than it can save.
const MAX_CONFIGURATIONS: usize = 32;

/// Tries `reset=queues`, and gives it up as the default if it fails. That is decided once, so that no run
/// resets before some of its trials and not before others.
pub(super) async fn try_queue_reset(lab: &mut LabSession<'_>) -> Result<()> {
    lab.link().mark_unchecked();
    let outcome = lab.dut.nic_setup().renew_buffers(Reset::Queues).await;
    match outcome {
        Err(error) if RunError::of(&error).is_none() => {
            ui::warn(format_args!(
                "reset=queues is not possible, so buffer pools carry over between trials: {error}"
            ));
            *lab.default_reset = Reset::None;
            Ok(())
        }
        outcome => outcome,
    }
}

/// Applies each distinct configuration once, since what a driver rounds or a switch drops shows only then.
pub(super) async fn try_configurations(
    lab: &mut LabSession<'_>,
    plan: &Plan,
    candidates: &[usize],
    reasons: &mut [Option<String>],
) -> Result<()> {
    let configuration = |index: usize| {
        subset(&plan.points[index], |key| factor::changes_nic(key) || factor::reach(key).is_some())
    };
    let by_configuration = candidates
        .iter()
        .copied()
        .filter(|index| reasons[*index].is_none() && !changes_kernel(lab, &plan.points[*index]))
        .into_group_map_by(|index| describe(&configuration(*index)));
    if by_configuration.len() > MAX_CONFIGURATIONS {
        return Ok(());
    }
    for indices in by_configuration.into_values().sorted() {
        interrupt::check()?;
        let Err(error) = lab.link().configure(&configuration(indices[0])).await else { continue };
        match RunError::of(&error) {
            Some(RunError::Unsupported(reason)) => {
                for index in indices {
                    reasons[index] = Some(reason.clone());
                }
            }
            Some(_) => return Err(error),
            // The trial will show whether this lasts, and keep its raw output.
            None => {}
        }
    }
    Ok(())
}
