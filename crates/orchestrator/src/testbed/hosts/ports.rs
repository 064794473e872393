//! Finds ports that no socket on either host uses, so that none is mistaken for ours.

use std::collections::HashSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::LabSession;
use super::session::HostSession;
use crate::base::error::both;
use crate::host::Host;
use crate::shell::Command;

/// What a firewall must let through between the two NICs.
pub(super) const PORTS: RangeInclusive<u16> = 5201..=5712;
/// How long a list that one trial left serves the next.
const FRESH: Duration = Duration::from_millis(500);

pub(super) struct SocketList {
    text: String,
    taken: Instant,
}

impl SocketList {
    pub async fn of(host: &mut Host) -> Result<Self> {
        let taken = Instant::now();
        Ok(Self { text: host.run(Command::new("list the sockets", "exec ss -Htuan")).await?, taken })
    }
}

/// Of `count` in a row.
pub(super) async fn first_free_port(
    pair: &mut LabSession<'_>,
    count: usize,
    reuses_ports: bool,
) -> Result<u16> {
    let left = |session: &mut HostSession<'_>| {
        session.base.sockets.take().filter(|list| list.taken.elapsed() < FRESH)
    };
    // Such a list still has that trial's own sockets, so it may show no room where there is some.
    let lists = left(&mut pair.dut).zip(left(&mut pair.generator));
    if let Some(port) = lists.and_then(|lists| free_in(&lists.into(), count, reuses_ports)) {
        return Ok(port);
    }
    let lists = both(join!(SocketList::of(pair.dut.host), SocketList::of(pair.generator.host)))?.into();
    // Not every server can bind a port that a closed connection still waits on, so those come second.
    free_in(&lists, count, reuses_ports).or_else(|| free_in(&lists, count, true)).with_context(|| {
        format!("no {count} ports in a row are free from {} to {}", PORTS.start(), PORTS.end())
    })
}

fn free_in(lists: &[SocketList; 2], count: usize, reuses_ports: bool) -> Option<u16> {
    let lines = lists.iter().flat_map(|list| list.text.lines());
    let words =
        lines.filter(|line| !(reuses_ports && line.contains("TIME-WAIT"))).flat_map(str::split_whitespace);
    let used: HashSet<u16> = words.filter_map(|word| word.rsplit_once(':')?.1.parse().ok()).collect();
    let ports = PORTS.collect_vec();
    ports.windows(count.max(1)).find(|run| run.iter().all(|port| !used.contains(port)))?.first().copied()
}
