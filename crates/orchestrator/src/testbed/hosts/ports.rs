//! Finds ports that no socket on either host uses, so that no other socket is mistaken for ours.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio::time::Instant;

use super::LabSession;
use crate::base::each_host::in_order;
use crate::host::{Host, PORTS};

/// A list that one trial left serves the next if it is no older than this.
const MAX_AGE: Duration = Duration::from_millis(500);

/// A host's sockets, as `ss` lists them.
pub(super) struct SocketList {
    text: String,
    taken: Instant,
}

impl SocketList {
    pub async fn of(host: &mut Host) -> Result<Self> {
        let taken = Instant::now();
        Ok(Self { text: host.inspect().sockets().await?, taken })
    }
}

/// Returns the first of `count` consecutive free ports. `reuses_ports` says that the workload's servers
/// can bind a port on which a closed connection is still in TIME-WAIT.
pub(super) async fn first_free_port(
    lab: &mut LabSession<'_>,
    count: usize,
    reuses_ports: bool,
) -> Result<u16> {
    let is_fresh = |list: &SocketList| list.taken.elapsed() < MAX_AGE;
    let remembered =
        lab.on_each(async |session| Ok(session.take_remembered_sockets().filter(is_fresh))).await?;
    // Such lists still have the last trial's own sockets, so they may show no room where there is some.
    if let Some(lists) = in_order(remembered).collect::<Option<Vec<_>>>()
        && let Some(port) = free_in(&lists.iter().map(|list| &list.text).join("\n"), count, reuses_ports)
    {
        return Ok(port);
    }
    let lists = lab.on_each(async |session| SocketList::of(session.host).await).await?;
    let sockets = in_order(lists).map(|list| list.text).join("\n");
    // If there is no other room, ports in TIME-WAIT are tried with any server.
    free_in(&sockets, count, reuses_ports).or_else(|| free_in(&sockets, count, true)).with_context(|| {
        format!("no {count} ports in a row are free from {} to {}", PORTS.start(), PORTS.end())
    })
}

fn free_in(sockets: &str, count: usize, reuses_ports: bool) -> Option<u16> {
    let used: HashSet<u16> = sockets
        .lines()
        .filter(|line| !(reuses_ports && line.contains("TIME-WAIT")))
        .flat_map(str::split_whitespace)
        .filter_map(|word| word.rsplit_once(':')?.1.parse().ok())
        .collect();
    let ports = PORTS.collect_vec();
    ports.windows(count.max(1)).find(|run| run.iter().all(|port| !used.contains(port)))?.first().copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_free_on_both_hosts_and_in_a_row() {
        let lists = "tcp LISTEN 0 5 [::]:5202 *:*\ntcp TIME-WAIT 0 0 10.0.0.2:40000 10.0.0.1:5204";
        assert_eq!(free_in(lists, 1, false), Some(5201));
        assert_eq!(free_in(lists, 2, false), Some(5205));
        assert_eq!(free_in(lists, 2, true), Some(5203));
        assert_eq!(free_in(lists, 511, true), None);
    }
}
