//! Readies a host. These changes are meant to last, so unlike a run's they are not journalled.

mod tools;

use std::time::Duration;

use anyhow::{Result, bail};
use itertools::Itertools;

use crate::base::ui;
use crate::config::Experiment;
use crate::host::{Host, manager};
use crate::shell::{Command, join};

pub use tools::{Manager, Need, basics, faulty, needed, programs};

const INSTALL_LIMIT: Duration = Duration::from_secs(30 * 60);
/// pcm-iio reads the CPU's counters through it.
const MSR: &str = "msr";

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Step {
    Install { manager: Manager, package: String, need: Need },
    LoadModule(&'static str),
    LinkUp { nic: String },
    AddAddress { nic: String, address: String },
}

impl Step {
    fn words(&self) -> Vec<String> {
        let words = match self {
            Self::Install { manager, package, .. } => {
                return vec![manager.to_string(), "install".into(), package.clone()];
            }
            Self::LoadModule(name) => vec!["modprobe", name],
            Self::LinkUp { nic } => vec!["ip", "link", "set", "dev", nic, "up"],
            Self::AddAddress { nic, address } => vec!["ip", "address", "add", address, "dev", nic],
        };
        words.into_iter().map(Into::into).collect()
    }

    /// Returns the command as one would type it.
    pub fn line(&self) -> String {
        join(self.words())
    }

    fn is_install(&self) -> bool {
        matches!(self, Self::Install { .. })
    }

    fn is_required(&self) -> bool {
        !matches!(self, Self::Install { need: Need::Useful, .. } | Self::LoadModule(_))
    }

    fn command(&self) -> Command {
        match self {
            Self::Install { manager, package, .. } => {
                Command::new("install a package", include_str!("install.sh"))
                    .arg(manager)
                    .arg(package)
                    .limit(INSTALL_LIMIT)
            }
            _ => Command::new("ready the host", r#"exec "$@""#).args(self.words()),
        }
    }
}

/// What the host still lacks. Changes nothing.
pub async fn plan(host: &mut Host, experiment: Option<&Experiment>) -> Result<Vec<Step>> {
    let (tools, role) = (needed(host, experiment), host.role());
    let mut steps = Vec::new();
    for (tool, need) in tools.iter().copied().filter(|(tool, _)| !tool.is_on(&host.machine)) {
        match Manager::of(&host.machine) {
            Some(manager) => {
                steps.push(Step::Install { manager, package: manager.package(tool, &host.machine), need })
            }
            None if need == Need::Useful => {}
            None => {
                bail!("the {role} lacks {}, and has neither apt nor dnf; install it by hand", tool.program)
            }
        }
    }
    steps.dedup();
    let uses_pcm = tools.iter().any(|(tool, _)| *tool == tools::PCM) && host.machine.intel_model.is_some();
    if uses_pcm && !host.modules().is_loaded(MSR).await? {
        steps.push(Step::LoadModule(MSR));
    }
    if !host.allows_host_wide_changes() {
        if let Some(step) = steps.iter().find(|step| step.is_required()) {
            bail!(
                "`{}` would change the {role}, which is the machine that iommu-lab runs on; run it yourself, or put allow_local_changes = true in the testbed file",
                step.line()
            );
        }
        steps.clear();
    }
    if let Some(fault) = host.machine.device().unusable_reason() {
        bail!("{fault}");
    }
    // Without ip it is not yet known which NIC carries SSH.
    if host.machine.tools.contains("ip") && !host.machine.interface.carries_ssh && !host.config.tests_a_disk()
    {
        let (found, nic) = (host.nic().read().await?, host.machine.interface.name.clone());
        steps.extend((!found.settings.up).then(|| Step::LinkUp { nic: nic.clone() }));
        match host.config.address.clone() {
            _ if !found.ipv4.is_empty() => {}
            // A network manager would soon remove the address. A run takes the NIC from it, and then sets it.
            Some(_) if manager::of_nic(host).await?.is_some() => {}
            Some(address) => steps.push(Step::AddAddress { nic, address }),
            None => ui::warn(format_args!(
                "{nic} on the {role} has no IPv4 address; add `address` to the testbed file"
            )),
        }
    }
    Ok(steps)
}

/// Fails if a tool that a run needs is there and does not work, which installing it would not change.
pub async fn check_tools(host: &mut Host, experiment: Option<&Experiment>) -> Result<()> {
    let required = needed(host, experiment).into_iter().filter(|(_, need)| *need == Need::Required);
    match faulty(host, required.map(|(tool, _)| tool).collect_vec()).await?.pop() {
        Some((_, fault)) => bail!(fault),
        None => Ok(()),
    }
}

/// Takes the steps, and checks that they had their effect.
pub async fn apply(host: &mut Host, steps: &[Step], experiment: Option<&Experiment>) -> Result<()> {
    take(host, steps.iter().filter(|step| step.is_install())).await?;
    // The new tools can show what the first look could not.
    host.survey().await?;
    let rest = plan(host, experiment).await?;
    take(host, rest.iter().filter(|step| !step.is_install())).await?;
    match plan(host, experiment).await?.iter().filter(|step| step.is_required()).map(Step::line).join("; ") {
        nothing if nothing.is_empty() => Ok(()),
        left => bail!("`{left}` had no effect on the {}; try it there by hand", host.role()),
    }
}

async fn take(host: &mut Host, steps: impl Iterator<Item = &Step>) -> Result<()> {
    for step in steps {
        let command = step.command();
        host.lock().hold(command.limit).await?;
        ui::note(format_args!("{}: {}", host.role(), step.line()));
        let Err(error) = host.run(command).await else {
            if matches!(step, Step::LinkUp { .. }) {
                host.nic().await_carrier().await?;
            }
            continue;
        };
        let hint = match step {
            Step::Install { manager: Manager::Dnf, .. } => {
                "; on RHEL and its derivatives, first run `sudo dnf install epel-release`"
            }
            _ => "",
        };
        if step.is_required() || crate::base::error::is_disconnection(&error) {
            bail!("{error:#} (`{}`){hint}", step.line());
        }
        ui::warn(format_args!("{error:#} (`{}`); runs can do without it", step.line()));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use iommu_lab_types::Role;

    use super::*;
    use crate::host::scripted::ScriptedHost;

    async fn lines(answers: &[(&'static str, &str)]) -> Result<Vec<String>> {
        let scripted = ScriptedHost::new(1);
        scripted.set("cpuinfo", "vendor_id : GenuineIntel\ncpu family : 6\nmodel : 106");
        answers.iter().for_each(|(section, text)| scripted.set(section, text));
        Ok(plan(&mut scripted.host(Role::Dut).await, None).await?.iter().map(Step::line).collect())
    }

    #[tokio::test]
    async fn each_family_has_its_own_packages() {
        let tools = ("tools", "apt-get dnf ethtool flock iperf iperf3 setsid taskset");
        let on_rhel = lines(&[tools, ("distributions", "rocky rhel fedora")]).await.unwrap();
        assert_eq!(on_rhel, ["iproute", "iputils", "pcm", "perf"].map(|name| format!("dnf install {name}")));
        let on_ubuntu = lines(&[tools, ("distributions", "ubuntu debian")]).await.unwrap();
        assert_eq!(
            on_ubuntu,
            ["iproute2", "iputils-ping", "pcm", "linux-tools-6.1.0"]
                .map(|name| format!("apt-get install {name}"))
        );
        assert!(lines(&[("tools", "ip")]).await.unwrap_err().to_string().contains("neither apt nor dnf"));
    }

    #[tokio::test]
    async fn our_own_machine_gets_no_package_and_the_nic_of_ssh_no_change() {
        let own = crate::base::process::boot_id().unwrap();
        let refusal = lines(&[("tools", "apt-get"), ("boot_id", &own)]).await.unwrap_err();
        assert!(refusal.to_string().contains("allow_local_changes"));
        let down = ("link", "2: ens1: <BROADCAST> mtu 1500");
        assert_eq!(lines(&[down]).await.unwrap(), ["ip link set dev ens1 up"]);
        assert_eq!(lines(&[down, ("ssh_nics", "ens1")]).await.unwrap(), [""; 0]);
    }
}
