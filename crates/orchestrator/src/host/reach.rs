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
    /// Makes the kernel forget the path MTUs that it has learnt. Those of a point with a small MTU would
    /// otherwise hold for ten minutes, whatever the NIC's MTU is by then. It has no way to forget just one.
    pub async fn forget_path_mtus(&mut self) -> Result<()> {
        // Where this is refused, the check of the link still shows what crosses it.
        self.attempt(Command::new("forget the path MTUs", "ip -4 route flush cache")).await.map(drop)
    }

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
