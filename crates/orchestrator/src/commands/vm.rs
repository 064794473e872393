//! `iommu-lab vm`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::base::{interrupt, ui};
use crate::cli::VmCommand;
use crate::testbed::vm::Guests;

pub async fn run(command: VmCommand) -> Result<()> {
    match command {
        VmCommand::Up { guests: kind } => {
            interrupt::listen(true)?;
            let guests = Guests::up(kind).await?;
            let lines = [
                ("use them", format!("iommu-lab run EXPERIMENT --testbed {kind}")),
                ("look at them", "iommu-lab vm ssh dut|generator [COMMAND]".to_owned()),
                ("stop them", "iommu-lab vm down".to_owned()),
                ("their testbed file", guests.testbed_file().display().to_string()),
            ];
            ui::result(format_args!("the guests are up\n{}", ui::pairs(&lines)))
        }
        VmCommand::Down => match Guests::kept()? {
            Some(guests) => {
                guests.down();
                ui::result("the guests are down")
            }
            None => ui::result("no guests are running"),
        },
        VmCommand::Ssh { guest, command } => {
            let config = Guests::kept()?
                .context("no guests are running; start them with `iommu-lab vm up`")?
                .config()?;
            let host = config.hosts().find(|host| host.role == guest);
            let login = host.context("the guests' testbed file has lost that guest")?.login.clone();
            let mut ssh = Command::new("ssh");
            ssh.args(["-F", "/dev/null", "-o", "IdentitiesOnly=yes", "-i"]).args(login.identity_file);
            // A guest that reboots closes no connection.
            ssh.args(["-o", "ConnectTimeout=60", "-o", "ServerAliveInterval=20"]);
            if let Some(file) = login.known_hosts {
                ssh.arg(format!("-oUserKnownHostsFile=\"{}\"", file.display()));
            }
            if let Some(port) = login.destination.port {
                ssh.arg(format!("-p{port}"));
            }
            ssh.args(["-l", "root", "--", &login.destination.host]).args(command);
            // `exec` returns only if it fails.
            Err(ssh.exec()).context("cannot run ssh")
        }
    }
}
