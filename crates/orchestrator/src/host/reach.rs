//! Whether a host's NIC reaches its peer.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;

use super::Host;
use crate::shell::Command;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Reach {
    Ok,
    /// Small packets cross, and those of the full MTU do not.
    SmallOnly,
    /// The route to the peer leaves by another NIC, or there is none.
    Unrouted,
    Silent,
}

impl Host {
    pub async fn reach(&mut self, peer: Ipv4Addr, mtu: u32, patience: Duration) -> Result<Reach> {
        let command = Command::new("check the link", include_str!("scripts/check-link.sh"))
            .limit(patience + Duration::from_secs(30));
        // An IPv4 packet cannot be longer.
        let size = mtu.min(u16::MAX.into());
        let verdict =
            self.run(command.arg(&self.machine.nic).arg(peer).arg(size).arg(patience.as_secs())).await?;
        Ok(verdict.trim().parse().unwrap_or(Reach::Silent))
    }
}
