//! `iommu-lab provision`.

use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;
use tokio::join;

use crate::base::error::{both, first_of};
use crate::base::ui;
use crate::cli::ProvisionArgs;
use crate::config::Experiment;
use crate::host::Host;
use crate::provision::{self, Step};

pub async fn run(args: ProvisionArgs) -> Result<()> {
    let (experiment, lab) = super::purpose(args.purpose)?;
    let Some(lab) = lab else { return ui::result("nothing to do: the simulator has no hosts") };
    let experiment = experiment.as_ref();
    let (config, _guests) = lab.start().await?;
    let (mut dut, mut generator) = both(join!(
        Host::over_ssh(config.dut, provision::programs()),
        Host::over_ssh(config.generator, provision::programs())
    ))?;
    let (for_dut, for_generator) =
        both(join!(provision::plan(&mut dut, experiment), provision::plan(&mut generator, experiment)))?;
    let plans = [(dut.role(), &for_dut), (generator.role(), &for_generator)];
    let lines =
        plans.iter().flat_map(|(role, steps)| steps.iter().map(move |step| (role.to_string(), step.line())));
    let lines = lines.collect_vec();
    if lines.is_empty() {
        check_tools(&mut dut, &mut generator, experiment).await?;
        return ui::result("nothing to do: both hosts are ready");
    }
    ui::result(format_args!(
        "{}, as root:\n{}",
        if args.dry_run { "would run" } else { "will run" },
        ui::pairs(&lines)
    ))?;
    if args.dry_run {
        return Ok(());
    }
    let (on_dut, on_generator) = join!(
        apply_under_lock(&mut dut, &for_dut, experiment),
        apply_under_lock(&mut generator, &for_generator, experiment)
    );
    first_of([on_dut, on_generator])?;
    check_tools(&mut dut, &mut generator, experiment).await?;
    ui::result("both hosts are ready. Packages stay; modules and addresses last until a reboot")
}

async fn check_tools(dut: &mut Host, generator: &mut Host, experiment: Option<&Experiment>) -> Result<()> {
    let (on_dut, on_generator) =
        join!(provision::check_tools(dut, experiment), provision::check_tools(generator, experiment));
    first_of([on_dut, on_generator])
}

async fn apply_under_lock(host: &mut Host, steps: &[Step], experiment: Option<&Experiment>) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    host.lock().hold(Duration::ZERO).await?;
    let applied = apply_unless_journalled(host, steps, experiment).await;
    let released = host.lock().release().await;
    applied.and(released)
}

async fn apply_unless_journalled(
    host: &mut Host,
    steps: &[Step],
    experiment: Option<&Experiment>,
) -> Result<()> {
    // Restoring would later undo our changes along with that run's.
    if host.journal().exists().await? {
        bail!("an earlier run left the {} changed; run `iommu-lab restore` first", host.role());
    }
    provision::apply(host, steps, experiment).await
}
