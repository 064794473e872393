//! Whether a host can boot once and come back.

use anyhow::Result;
use iommu_lab_types::{Role, column};
use itertools::Itertools;

use super::{Finding, Purpose};
use crate::host::boot::{BootSetup, Fallback, how_to_get_kernel};
use crate::host::{BootChoice, Host};
use crate::shell::Sections;

pub(super) async fn one_shot(host: &mut Host, purpose: &Purpose<'_>) -> Result<Vec<Finding>> {
    let setup = host.inspect().boot_setup().await?;
    let role = host.role();
    let may_reboot = purpose.may_reboot(host);
    let level = purpose.level_if_not_rebootable(role);
    let with_its_alias = |name: &String| {
        let aliases = purpose.kernels.iter().filter(|(_, release)| *release == name);
        match aliases.map(|(alias, _)| alias).join(", ") {
            aliases if aliases.is_empty() => name.clone(),
            aliases => format!("{aliases} ({name})"),
        }
    };
    let installed = setup.names().map(with_its_alias).join(", ");
    let loader = match &setup.loader {
        _ if host.is_local() => Err((
            "it is the machine that iommu-lab runs on",
            "run iommu-lab on another, or add --unset iommu",
        )),
        Err(diagnostic) => Err((diagnostic.problem.as_str(), diagnostic.cure.as_str())),
        Ok(loader) => Ok(loader.name()),
    };
    let mut findings = vec![match loader {
        Ok(name) => Finding::ok("boot", format!("one-shot with {name}, into {installed}")),
        Err((problem, cure)) if may_reboot => {
            Finding::new(level, "boot", format!("it cannot be rebooted safely: {problem}"), cure)
        }
        Err((problem, _)) => {
            Finding::ok("boot", format!("no reboot is needed; none would be safe, since {problem}"))
        }
    }];
    let fallback = fallback(&setup, &host.machine.kernel);
    if (may_reboot && loader.is_ok()) || !fallback.is_problem() {
        findings.push(fallback);
    }
    if may_reboot && loader.is_ok() {
        let asked = purpose.experiment.map(|experiment| experiment.factors.get(&role.key(column::KERNEL)));
        let names = match asked {
            Some(values) => values.into_iter().flatten().map(ToString::to_string).collect_vec(),
            None => purpose.kernels.keys().cloned().collect(),
        };
        let absent = names.iter().filter(|name| !setup.can_boot(setup.release_of(name, purpose.kernels)));
        findings.extend(absent.map(|name| {
            Finding::warning(
                "boot",
                format!("kernel={name} cannot be booted"),
                how_to_get_kernel(name, purpose.kernels, setup.names()),
            )
        }));
    }
    Ok(findings)
}

/// Checks that a reset brings the running kernel back.
pub fn fallback(setup: &BootSetup, running: &str) -> Finding {
    let message = match &setup.fallback {
        Fallback::Kernel(kernel) if kernel == running => {
            return Finding::ok("fallback", format!("a reset boots kernel {kernel}"));
        }
        Fallback::Kernel(kernel) => format!("a reset boots kernel {kernel}, and the host runs {running}"),
        Fallback::OtherSystem | Fallback::Unknown => "it is not known that a reset boots this system".into(),
    };
    Finding::warning("fallback", message, "run `sudo reboot` while you can watch, to see what comes up")
}

pub(super) fn lockdown(host: &Host, health: &Sections<'_>) -> Finding {
    let chosen = health.words("lockdown").find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
    match chosen.filter(|mode| *mode != "none") {
        None => Finding::ok("lockdown", "off"),
        Some(mode) if host.role() == Role::Generator && host.config.boot == BootChoice::Auto => {
            Finding::ok("lockdown", format!("{mode}, which a generator can work under"))
        }
        Some(mode) => Finding::warning(
            "lockdown",
            format!(
                "the kernel is locked down ({mode}): pcm-iio cannot write MSRs, and unsigned kernels do not boot"
            ),
            "turn Secure Boot off in the firmware, or run `sudo mokutil --disable-validation` and confirm at the console",
        ),
    }
}
