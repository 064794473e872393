//! TCP payload bytes from two readings of `ss -Htin state established`, and the protocols' own counts.
//!
//! The kernel counts each byte of a stream once, when it arrives in order or is acknowledged. So two
//! readings on the DUT give the receiver's goodput in either direction, by the DUT's clock.

use std::collections::{BTreeMap, BTreeSet};

/// Sockets by their local and peer address.
#[derive(Debug, Clone, Default)]
pub struct Sockets {
    payloads: BTreeMap<(String, String), Payload>,
    /// The algorithms in use. Each is the first word of a socket's details.
    pub congestion_controls: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Payload {
    pub received: u64,
    /// The bytes that were sent, and confirmed by the receiver.
    pub acked: u64,
}

impl Payload {
    /// Returns the growth since `earlier`, or `None` if a count went back.
    pub fn since(self, earlier: Self) -> Option<Self> {
        Some(Self {
            received: self.received.checked_sub(earlier.received)?,
            acked: self.acked.checked_sub(earlier.acked)?,
        })
    }
}

/// What the sockets that lasted from one reading to the next moved between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Moved {
    pub payload: Payload,
    pub sockets: usize,
    /// The number of sockets that moved at least a byte.
    pub active: usize,
}

impl Sockets {
    pub fn parse(text: &str) -> Self {
        let mut sockets = BTreeMap::new();
        let mut congestion_controls = BTreeSet::new();
        let mut current = None;
        for line in text.lines() {
            let words = line.split_whitespace().collect::<Vec<_>>();
            if !line.starts_with([' ', '\t']) {
                current = match words[..] {
                    [_, _, local, peer, ..] => Some((local.to_owned(), peer.to_owned())),
                    _ => None,
                };
                // Without -i there is no second line.
                if let Some(addresses) = &current {
                    sockets.insert(addresses.clone(), Payload::default());
                }
            } else if let Some(addresses) = current.take() {
                congestion_controls.extend(words.first().map(ToString::to_string));
                // ss leaves out a count that is zero.
                let count =
                    |key| words.iter().find_map(|word| word.strip_prefix(key)?.parse().ok()).unwrap_or(0);
                sockets.insert(
                    addresses,
                    Payload { received: count("bytes_received:"), acked: count("bytes_acked:") },
                );
            }
        }
        Self { payloads: sockets, congestion_controls }
    }

    /// Returns what all sockets together have moved since `earlier`, or `None` if the sum has fallen
    /// because one has closed.
    pub fn total_since(&self, earlier: &Self) -> Option<Payload> {
        let grown = |count: fn(&Payload) -> u64| {
            let [now, then] = [self, earlier]
                .map(|sockets| sockets.payloads.values().map(count).fold(0, u64::saturating_add));
            now.checked_sub(then)
        };
        Some(Payload { received: grown(|payload| payload.received)?, acked: grown(|payload| payload.acked)? })
    }

    /// Returns what the sockets that are in both readings have moved.
    pub fn since(&self, earlier: &Self) -> Moved {
        let mut moved = Moved::default();
        for (addresses, after) in &self.payloads {
            let Some(before) = earlier.payloads.get(addresses) else { continue };
            let Some(Payload { received, acked }) = after.since(*before) else { continue };
            moved.payload.received = moved.payload.received.saturating_add(received);
            moved.payload.acked = moved.payload.acked.saturating_add(acked);
            moved.sockets += 1;
            moved.active += usize::from(received > 0 || acked > 0);
        }
        moved
    }
}

/// Returns the host's counters by name, from the two lines of `/proc/net/snmp` that begin with `heading`.
pub fn snmp_counters(snmp: &str, heading: &str) -> BTreeMap<String, u64> {
    let mut rows = snmp.lines().filter_map(|line| Some(line.strip_prefix(heading)?.split_whitespace()));
    let columns = rows.next().zip(rows.next()).into_iter().flat_map(|(names, counts)| names.zip(counts));
    columns.filter_map(|(name, count)| Some((name.to_owned(), count.parse().ok()?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sockets_in_both_readings_count() {
        let socket = |port: u16, info: &str| format!("0 0 10.0.0.1:5201 10.0.0.2:{port}\n\t cubic {info}\n");
        let before = socket(1, "bytes_received:100") + &socket(2, "rto:204") + &socket(3, "bytes_received:7");
        let after =
            socket(1, "bytes_acked:28 bytes_received:1100") + &socket(2, "") + &socket(4, "bytes_received:9");
        let moved = Sockets::parse(&after).since(&Sockets::parse(&before));
        assert_eq!(moved, Moved { payload: Payload { received: 1000, acked: 28 }, sockets: 2, active: 1 });
    }
}
