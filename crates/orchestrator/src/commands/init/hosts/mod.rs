//! The text of a first testbed file.

mod disks;
mod ports;

use anyhow::{Context, Result, bail};
use iommu_lab_types::Role;
use itertools::Itertools;
use tokio::join;

use crate::base::error::both;
use crate::base::ui;
use crate::host::{Host, HostConfig, NO_NIC};
use crate::provision;
use crate::shell::LoginSettings;
pub use ports::Inventory;
use ports::Port;

const TEMPLATE: &str = include_str!("testbed.toml");
const SSH_HELP: &str = "[user@]host[:port], or a Host of ~/.ssh/config; root, or with sudo";
const KERNEL_EXAMPLE: &str = "# stock = \"6.1.0-18-amd64\"";
const GENERATOR_HEADING: &str =
    "[generator]                     # the other end of the link; takes the same keys";
const ADDRESS_HELP: &str = "set on the NIC if it has no address";

/// Returns a file whose hosts are empty, so that nothing is contacted until the user has named them.
pub fn blank() -> String {
    let host = |number| {
        let address = format!(
            "# {}",
            line("address", &format!("10.200.0.{number}/24"), ADDRESS_HELP).replacen("  #", "#", 1)
        );
        [
            line("ssh", "", SSH_HELP),
            line("nic", "", "the port under test; not the one that carries SSH"),
            address,
        ]
        .join("\n")
    };
    let disk =
        line("# disk", "SERIAL", "beside `nic`, or in place of it and of [generator]; it is only read");
    fill(&format!("{}\n{disk}", host(1)), Some(&host(2)), KERNEL_EXAMPLE)
}

/// Returns a file with the likeliest NICs. This looks at both hosts, and changes neither.
pub async fn proposed(dut: &LoginSettings, generator: &LoginSettings) -> Result<String> {
    let (mut dut_host, mut generator_host) =
        both(join!(connect(Role::Dut, dut), connect(Role::Generator, generator)))?;
    let (on_dut, on_generator) =
        both(join!(Inventory::of(&mut dut_host), Inventory::of(&mut generator_host)))?;
    let disks = disks::offers(&mut dut_host).await?;
    let (dut_port, generator_port) =
        ports::likeliest(&on_dut, &on_generator).context("the hosts have no NICs to choose from")?;
    let both_lack_addresses = dut_port.addresses.is_empty() && generator_port.addresses.is_empty();
    let addresses = if both_lack_addresses { ports::free_addresses([&on_dut, &on_generator]) } else { None };
    if !both_lack_addresses && !dut_port.shares_subnet(generator_port) {
        ui::warn("the proposed NICs share no subnet; give each an `address`, or choose others");
    }
    let section = |role: Role, login: &LoginSettings, host: &Inventory, port: &Port| {
        ui::note(format_args!("proposed for the {role}: {} ({})", port.name, port.describe()));
        let others = host.ports.iter().filter(|other| other.name != port.name);
        let address = addresses.map(|pair| line("address", &pair[role as usize].to_string(), ADDRESS_HELP));
        [login_line(login), line("nic", &port.name, &port.describe())]
            .into_iter()
            .chain(others.map(|other| line("# nic", &other.name, &other.describe())))
            .chain(address)
            .join("\n")
    };
    let kernels = on_dut
        .kernels
        .iter()
        .map(|release| format!("# NAME = {}", toml::Value::from(release.as_str())))
        .join("\n");
    Ok(fill(
        &[section(Role::Dut, dut, &on_dut, dut_port)].into_iter().chain(disks::lines(&disks)).join("\n"),
        Some(&section(Role::Generator, generator, &on_generator, generator_port)),
        &kernels,
    ))
}

/// Returns a file for one host, with the likeliest disk. This looks at the host, and does not change it.
pub async fn proposed_for_a_disk(dut: &LoginSettings) -> Result<String> {
    let disks = disks::offers(&mut connect(Role::Dut, dut).await?).await?;
    if disks.is_empty() {
        bail!(
            "the dut has no disk with a serial number; to test its NIC, name the other end with --generator"
        );
    }
    let mut lines = disks::lines(&disks);
    if !disks.iter().any(disks::Offer::is_free) {
        ui::warn("every disk of the dut is in use; choose one in the file, and see allow_busy_disk there");
        lines.insert(0, line("disk", "", "one of the serial numbers below"));
        lines.push("# allow_busy_disk = true        # our reads then slow its users down".into());
    }
    Ok(fill(&[login_line(dut)].into_iter().chain(lines).join("\n"), None, KERNEL_EXAMPLE))
}

async fn connect(role: Role, login: &LoginSettings) -> Result<Host> {
    // No NIC is chosen yet.
    let config = HostConfig::new(role, login.destination.clone(), NO_NIC.into());
    Host::over_ssh(HostConfig { login: login.clone(), ..config }, provision::programs()).await
}

fn login_line(login: &LoginSettings) -> String {
    if login.is_local {
        return format!("{:31} # this machine, which is never rebooted", "local = true");
    }
    line("ssh", &login.destination.to_string(), SSH_HELP)
}

fn line(key: &str, value: &str, comment: &str) -> String {
    let setting = format!("{key} = {}", toml::Value::from(value));
    format!("{setting:31} # {}", comment.replace(char::is_control, ""))
}

fn fill(dut: &str, generator: Option<&str>, kernels: &str) -> String {
    let generator = match generator {
        Some(keys) => &format!("{GENERATOR_HEADING}\n{keys}"),
        None => "# To test a NIC too, add `nic` above, and a [generator] section with `ssh` and `nic`.",
    };
    let part = |line| match line {
        "@dut" => dut,
        "@generator" => generator,
        "@kernels" => kernels,
        _ => line,
    };
    TEMPLATE.lines().map(part).join("\n") + "\n"
}
