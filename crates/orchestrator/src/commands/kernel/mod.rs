//! `iommu-lab kernel`.

mod list;
mod target;

use std::path::PathBuf;

use anyhow::{Result, bail};
use indexmap::IndexMap;
use iommu_lab_types::{KernelVariant, did_you_mean};
use itertools::Itertools;
use strum::IntoEnumIterator;

use crate::base::error::bad_input;
use crate::base::{interrupt, prompt, ui};
use crate::cli::{BuildArgs, InstallArgs, KernelCommand};
use crate::host::{Host, lasting};
use crate::kernel::{self, Kernel, Packages, Recipe, is_package};
use target::Target;

const UNTRIED: &str = "the bundled kernels are iommu-lab's implementation of research designs, and have run only under QEMU. \
    On hardware they may crash, or corrupt memory and through that the dut's disks";

pub async fn run(command: KernelCommand) -> Result<()> {
    match command {
        KernelCommand::Build(args) => build(args).await,
        KernelCommand::Install(args) => install(args).await,
        KernelCommand::List { testbed, json } => list::run(&Target::of(testbed.testbed)?, json.json).await,
        KernelCommand::Remove { name, testbed } => remove(&name, &Target::of(testbed.testbed)?).await,
    }
}

async fn build(args: BuildArgs) -> Result<()> {
    let target = Target::of(args.testbed.testbed.clone())?;
    if !target.can_be_built_for() {
        return Err(bad_input(format!(
            "a kernel can be built only for x86-64 guests, on an x86-64 machine; install a package instead, with `iommu-lab kernel install FILE.deb{}`",
            target.option()
        )));
    }
    let recipe = Recipe::new(names(&args)?, args.source.as_deref(), &args.patches)?;
    if args.dry_run {
        recipe.check(&target.store()?)?;
        return ui::result(if recipe.has_patches() {
            "the patches apply"
        } else {
            "the source can be read, and there is no patch to check"
        });
    }
    let Kernel { record, .. } = recipe.build(&target.configuration().await?, &target.store()?)?;
    let lines = [
        ("serves as", record.names.keys().join(", ")),
        ("made from", record.describe_hashes()),
        ("next", format!("iommu-lab kernel install {}{}", args.name, target.option())),
    ];
    ui::result(format_args!("built {}\n{}", record.release, ui::pairs(&lines)))
}

/// Returns the values of the `kernel` factor that a build is to give.
fn names(args: &BuildArgs) -> Result<IndexMap<String, Option<KernelVariant>>> {
    let name = &args.name;
    let bundled = KernelVariant::iter().map(|variant| (variant.to_string(), Some(variant)));
    let bundled: IndexMap<_, _> = bundled.collect();
    if bundled.contains_key(name) {
        if args.from.is_some() {
            return Err(bad_input(format!(
                "{name} is a bundled kernel; give the one that you make with --from a name of its own"
            )));
        }
        if !args.patches.is_empty() {
            ui::note(format_args!(
                "your patches go into all five bundled kernels; to keep those, give yours a name of its own, and --from {name}"
            ));
        }
        return Ok(bundled);
    }
    // A slip of the finger would otherwise build plain Linux under a paper's name.
    let is_plain_linux = args.source.is_none() && args.patches.is_empty() && args.from.is_none();
    if let Some(meant) = did_you_mean(name, bundled.keys().map(String::as_str)).filter(|_| is_plain_linux) {
        return Err(bad_input(format!(
            "`{name}` is no bundled kernel, and has no --source or --patch; did you mean `{meant}`?"
        )));
    }
    if is_plain_linux {
        ui::note(format_args!(
            "{name} is no bundled kernel, so it will be the distribution's source as it is"
        ));
    }
    Ok([(name.clone(), args.from)].into())
}

async fn install(args: InstallArgs) -> Result<()> {
    let target = Target::of(args.testbed.testbed)?;
    let (files, names): (Vec<_>, Vec<_>) = args.what.iter().partition(|word| is_package(word));
    let name = names.into_iter().at_most_one().map_err(|_| bad_input("install one kernel at a time"))?;
    let packages;
    let kernel = match name {
        Some(name) if files.is_empty() => built(name, &target)?,
        Some(name) if name.parse::<KernelVariant>().is_ok() => {
            return Err(bad_input(format!("{name} is a bundled kernel; give the package another name")));
        }
        _ => {
            packages = Packages::unpack(
                &files.into_iter().map(PathBuf::from).collect_vec(),
                name.map(String::as_str),
            )?;
            packages.kernel.clone()
        }
    };
    let record = &kernel.record;
    if record.names.values().any(Option::is_some) && target.guests().is_none() {
        ui::warn(UNTRIED);
        if !args.yes && !prompt::confirm("Install them all the same?") {
            bail!("nothing was installed; answer yes at a terminal, or add --yes");
        }
    }

    interrupt::listen(true)?;
    let (mut dut, named) = target.start().await?;
    under_lock(&mut dut, async |dut| kernel::install(dut, &kernel).await).await?;
    for (name, release) in named.iter().filter(|(name, _)| record.names.contains_key(*name)) {
        ui::warn(format_args!("kernel={name} still means {release}, as the testbed file's [kernels] says"));
    }
    let names = record.names.keys().filter(|name| !named.contains_key(*name)).join(", ");
    let release = &record.release;
    ui::result(format_args!(
        "installed {release} on the dut, whose default boot is as it was; `kernel` can now be {}",
        if names.is_empty() { release } else { &names }
    ))
}

fn built(name: &str, target: &Target) -> Result<Kernel> {
    let builds = target.store()?.named()?;
    if let Some(kernel) = builds.iter().find(|kernel| kernel.record.names.contains_key(name)) {
        return Ok(kernel.clone());
    }
    let bundled = KernelVariant::iter().map(|variant| variant.to_string()).collect_vec();
    let known = bundled.iter().chain(builds.iter().flat_map(|kernel| kernel.record.names.keys()));
    let cure = match did_you_mean(name, known.map(String::as_str)) {
        _ if bundled.iter().any(|known| known == name) => {
            format!("run `iommu-lab kernel build {name}{}`", target.option())
        }
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "build it first, with its --source or --patch".into(),
    };
    Err(bad_input(format!("no kernel `{name}` is built for this testbed; {cure}")))
}

async fn remove(name: &str, target: &Target) -> Result<()> {
    let Some((mut dut, _)) = target.connect().await? else {
        return ui::result(
            "no guests are running, and new ones have no installed kernels; nothing to remove",
        );
    };
    let record = under_lock(&mut dut, async |dut| kernel::remove(dut, name).await).await?;
    ui::result(format_args!(
        "removed {} from the dut, which was {}",
        record.release,
        record.names.keys().join(", ")
    ))
}

/// A run must not have a kernel taken from under it, nor its figures disturbed by an installation.
async fn under_lock<T>(dut: &mut Host, work: impl AsyncFnOnce(&mut Host) -> Result<T>) -> Result<T> {
    if dut.is_local() {
        return Err(bad_input(
            "the dut is the machine that iommu-lab runs on, which it never reboots; do this from another",
        ));
    }
    lasting::change(dut, work).await
}
