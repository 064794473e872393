//! `iommu-lab vm`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};
use iommu_lab_types::Role;

use crate::base::{interrupt, ui};
use crate::cli::VmCommand;
use crate::testbed::vm::Guests;

pub async fn run(command: VmCommand) -> Result<()> {
    match command {
        VmCommand::Up => {
            interrupt::listen(true)?;
            let guests = Guests::up().await?;
            let lines = [
                ("use them", "iommu-lab run EXPERIMENT --testbed vm".to_owned()),
                ("look at them", "iommu-lab vm ssh dut|generator [COMMAND]".to_owned()),
                ("stop them", "iommu-lab vm down".to_owned()),
                ("their testbed file", guests.testbed_file().display().to_string()),
            ];
            ui::result(format_args!("the guests are up\n{}", ui::pairs(&lines)))
        }
        VmCommand::Down => ui::result(
            Guests::kept()?.map(Guests::down).map_or("no guests are running", |()| "the guests are down"),
        ),
        VmCommand::Ssh { guest, command } => {
            let config = Guests::kept()?
                .context("no guests are running; start them with `iommu-lab vm up`")?
                .config()?;
            let host = if guest == Role::Dut { config.dut } else { config.generator };
            let mut ssh = Command::new("ssh");
            ssh.args(["-F", "/dev/null", "-o", "IdentitiesOnly=yes", "-i"]).args(host.identity_file);
            ssh.args(host.known_hosts.map(|file| format!("-oUserKnownHostsFile=\"{}\"", file.display())));
            ssh.args(host.ssh.port.map(|port| format!("-p{port}"))).args([
                "-l",
                "root",
                "--",
                &host.ssh.host,
            ]);
            Err(ssh.args(command).exec()).context("cannot run ssh")
        }
    }
}
