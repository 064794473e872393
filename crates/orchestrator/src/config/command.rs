//! The `[command]` section: a workload of the user's own.

use anyhow::Result;
use iommu_lab_types::Role;
use iommu_lab_types::catalogue::Kind;
use serde::{Deserialize, Serialize};

use super::document::Entry;
use crate::base::diagnostic::Diagnostic;

const SERVER_ON: Kind = Kind::OneOf(&["dut", "generator"]);
/// Each key's name, its kind (`None` for any text) and its meaning.
pub(super) const KEYS: [(&str, Option<Kind>, &str); 5] = [
    ("server", None, "A shell script that serves until it is stopped"),
    ("client", None, "A shell script that makes the traffic, and prints a JSON object of metrics"),
    ("server_on", Some(SERVER_ON), "The server's host; the client runs on the other"),
    ("server_says", None, "What the server prints once it is ready"),
    ("client_says", None, "What the client prints once its traffic runs"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnCommands {
    /// This and `client` are shell scripts. Factors reach them as variables, never as part of their text.
    pub server: Option<String>,
    pub client: String,
    /// The client runs on the other host.
    pub server_on: Role,
    /// What each prints once it is ready. Without these, ready means listening on the port, and connected to it.
    pub server_says: Option<String>,
    pub client_says: Option<String>,
}

impl OwnCommands {
    pub(super) fn parse(section: &Entry<'_>) -> Result<Self> {
        let mut commands = Self {
            server: None,
            client: String::new(),
            server_on: Role::Dut,
            server_says: None,
            client_says: None,
        };
        for entry in section.table()? {
            let text = || {
                anyhow::Ok(Some(entry.text()?.replace("\r\n", "\n")).filter(|text| !text.trim().is_empty()))
            };
            match entry.key.as_str() {
                "server" => commands.server = text()?,
                "client" => commands.client = text()?.unwrap_or_default(),
                "server_says" => commands.server_says = text()?,
                "client_says" => commands.client_says = text()?,
                "server_on" => {
                    commands.server_on = entry.accept(SERVER_ON)?.as_name().unwrap_or(commands.server_on)
                }
                key => {
                    return Err(entry.bad_key(Diagnostic::unknown("key", key, &KEYS.map(|(name, ..)| name))));
                }
            }
        }
        if commands.client.is_empty() {
            let cure = "add the command that makes the traffic";
            return Err(section.bad_key(Diagnostic::new("[command] has no `client`", cure)));
        }
        if commands.server.is_none() && commands.client_says.is_none() {
            return Err(section.bad_key(Diagnostic::new(
                "without a `server`, nothing shows when the client's traffic runs",
                "add `client_says`, with words that it then prints",
            )));
        }
        Ok(commands)
    }
}
