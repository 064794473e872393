//! The text of a first testbed file.

mod ports;

use anyhow::{Context, Result};
use iommu_lab_types::Role;
use itertools::Itertools;
use tokio::join;

use crate::base::error::both;
use crate::base::ui;
use crate::host::{Host, HostConfig};
use crate::provision;
use crate::shell::Destination;
pub use ports::Inventory;
use ports::Port;

const TEMPLATE: &str = include_str!("testbed.toml");
const SSH_HELP: &str = "[user@]host[:port], or a Host of ~/.ssh/config; root, or with sudo";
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
    fill(&host(1), &host(2), "# stock = \"6.1.0-18-amd64\"")
}

/// Returns a file with the likeliest NICs. This looks at both hosts, and changes neither.
pub async fn proposed(dut: &Destination, generator: &Destination) -> Result<String> {
    let look = async |role, ssh: &Destination| {
        // No NIC is chosen yet, and every host has `lo`.
        let config = HostConfig::new(role, ssh.clone(), "lo".into());
        let mut host = Host::over_ssh(config, provision::programs()).await?;
        Inventory::of(&mut host).await
    };
    let (on_dut, on_generator) = both(join!(look(Role::Dut, dut), look(Role::Generator, generator)))?;
    let (dut_port, generator_port) =
        ports::likeliest(&on_dut, &on_generator).context("the hosts have no NICs to choose from")?;
    let both_lack_addresses = dut_port.addresses.is_empty() && generator_port.addresses.is_empty();
    let addresses = if both_lack_addresses { ports::free_addresses([&on_dut, &on_generator]) } else { None };
    if !both_lack_addresses && !dut_port.shares_subnet(generator_port) {
        ui::warn("the proposed NICs share no subnet; give each an `address`, or choose others");
    }
    let section = |role: Role, ssh: &Destination, host: &Inventory, port: &Port| {
        ui::note(format_args!("proposed for the {role}: {} ({})", port.name, port.describe()));
        let others = host.ports.iter().filter(|other| other.name != port.name);
        let address = addresses.map(|pair| line("address", &pair[role as usize].to_string(), ADDRESS_HELP));
        [line("ssh", &ssh.to_string(), SSH_HELP), line("nic", &port.name, &port.describe())]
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
        &section(Role::Dut, dut, &on_dut, dut_port),
        &section(Role::Generator, generator, &on_generator, generator_port),
        &kernels,
    ))
}

fn line(key: &str, value: &str, comment: &str) -> String {
    let setting = format!("{key} = {}", toml::Value::from(value));
    format!("{setting:31} # {}", comment.replace(char::is_control, ""))
}

fn fill(dut: &str, generator: &str, kernels: &str) -> String {
    let part = |line| match line {
        "@dut" => dut,
        "@generator" => generator,
        "@kernels" => kernels,
        _ => line,
    };
    TEMPLATE.lines().map(part).join("\n") + "\n"
}
