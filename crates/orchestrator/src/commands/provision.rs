//! `iommu-lab provision`.

use anyhow::Result;
use itertools::Itertools;

use crate::base::each_host::{in_order, on_each, try_on_each};
use crate::base::error::first_of;
use crate::base::ui;
use crate::cli::ProvisionArgs;
use crate::config::Experiment;
use crate::host::{Host, lasting};
use crate::provision::{self, Step};

pub async fn run(args: ProvisionArgs) -> Result<()> {
    let (experiment, lab) = super::purpose(args.purpose)?;
    let Some(lab) = lab else { return ui::result("nothing to do: the simulator has no hosts") };
    let experiment = experiment.as_ref();
    let (config, _guests) = lab.start(experiment).await?;
    let look = async |config| {
        let mut host = Host::over_ssh(config, provision::programs()).await?;
        let steps = provision::plan(&mut host, experiment).await?;
        Ok((host, steps))
    };
    let (mut dut, mut generator) = try_on_each(config.dut, config.generator, look).await?;
    let are_ready = if generator.is_some() { "both hosts are ready" } else { "the DUT is ready" };
    let plans = in_order((&dut, generator.as_ref()));
    let lines =
        plans.flat_map(|(host, steps)| steps.iter().map(|step| (host.role().to_string(), step.line())));
    let lines = lines.collect_vec();
    let check_tools =
        async |(host, _): &mut (Host, Vec<Step>)| provision::check_tools(host, experiment).await;
    if lines.is_empty() {
        first_of(in_order(on_each(&mut dut, generator.as_mut(), check_tools).await))?;
        return ui::result(format_args!("nothing to do: {are_ready}"));
    }
    ui::result(format_args!(
        "{}, as root:\n{}",
        if args.dry_run { "would run" } else { "will run" },
        ui::pairs(&lines)
    ))?;
    if args.dry_run {
        return Ok(());
    }
    let apply = async |(host, steps): &mut (Host, Vec<Step>)| apply_under_lock(host, steps, experiment).await;
    first_of(in_order(on_each(&mut dut, generator.as_mut(), apply).await))?;
    first_of(in_order(on_each(&mut dut, generator.as_mut(), check_tools).await))?;
    ui::result(format_args!("{are_ready}. Packages stay; modules and addresses last until a reboot"))
}

async fn apply_under_lock(host: &mut Host, steps: &[Step], experiment: Option<&Experiment>) -> Result<()> {
    if steps.is_empty() {
        return Ok(());
    }
    lasting::change(host, async |host| provision::apply(host, steps, experiment).await).await
}
