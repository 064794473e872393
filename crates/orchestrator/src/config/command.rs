//! The `[command]` section: a workload of the user's own.

use anyhow::Result;
use iommu_lab_types::Role;
use serde::{Deserialize, Serialize};

use super::document::Entry;
use crate::base::diagnostic::Diagnostic;
use crate::factor::Kind;

const SERVER_ON: Kind = Kind::OneOf(&["dut", "generator"]);
/// Each with its kind, unless it is text, and its meaning.
pub(super) const KEYS: [(&str, Option<Kind>, &str); 5] = [
    ("server", None, "A shell script that serves until it is stopped"),
    ("client", None, "A shell script that makes the traffic, and prints a JSON object of metrics"),
    ("server_on", Some(SERVER_ON), "The server's host; the client runs on the other"),
    ("server_says", None, "What the server prints once it is ready"),
    ("client_says", None, "What the client prints once its traffic runs"),
];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnCommands {
    /// Shell scripts. Factors reach them as variables, never as part of their text.
    pub server: Option<String>,
    pub client: String,
    /// The client runs on the other host.
    pub server_on: Role,
    /// What each prints once it is ready, in place of listening on the port or connecting to it.
    pub server_says: Option<String>,
    pub client_says: Option<String>,
}

impl OwnCommands {
    pub(super) fn parse(section: &Entry<'_>) -> Result<Self> {
        let (server, client, server_says, client_says) = Default::default();
        let mut own = Self { server, client, server_on: Role::Dut, server_says, client_says };
        for entry in section.table()? {
            let text = || {
                anyhow::Ok(Some(entry.text()?.replace("\r\n", "\n")).filter(|text| !text.trim().is_empty()))
            };
            match entry.key.as_str() {
                "server" => own.server = text()?,
                "client" => own.client = text()?.unwrap_or_default(),
                "server_says" => own.server_says = text()?,
                "client_says" => own.client_says = text()?,
                "server_on" => {
                    let on_dut = entry.accept(SERVER_ON)?.as_str() == Some("dut");
                    own.server_on = if on_dut { Role::Dut } else { Role::Generator };
                }
                key => {
                    return Err(entry.bad_key(Diagnostic::unknown("key", key, &KEYS.map(|(name, ..)| name))));
                }
            }
        }
        let diagnostic = match &own {
            Self { client, .. } if client.is_empty() => {
                Diagnostic::new("[command] has no `client`", "add the command that makes the traffic")
            }
            Self { server: None, client_says: None, .. } => Diagnostic::new(
                "without a `server`, nothing shows when the client's traffic runs",
                "add `client_says`, with words that it then prints",
            ),
            _ => return Ok(own),
        };
        Err(section.bad_key(diagnostic))
    }
}
