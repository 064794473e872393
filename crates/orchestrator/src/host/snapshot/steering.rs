//! Turns what ethtool shows of RSS and flow rules into entries that it takes again.

use iommu_lab_counters::ethtool::pairs;
use itertools::Itertools;

use super::entry::{Entry, Kind};
use crate::base::hash::short_hash;

/// No NIC has this many queues, and a list of weights is as long as the highest one.
const MAX_QUEUE: usize = 4096;
/// How each line of `ethtool -n NIC rx-flow-hash` begins, and its letter for `ethtool -N`.
const HASH_FIELDS: [(&str, char); 7] = [
    ("L2DA", 'm'),
    ("VLAN tag", 'v'),
    ("L3 proto", 't'),
    ("IP SA", 's'),
    ("IP DA", 'd'),
    ("L4 bytes 0", 'f'),
    ("L4 bytes 2", 'n'),
];
const FLOW_TYPES: [(&str, &str); 6] = [
    ("TCP over IPv4", "tcp4"),
    ("UDP over IPv4", "udp4"),
    ("Raw IPv4", "ip4"),
    ("TCP over IPv6", "tcp6"),
    ("UDP over IPv6", "udp6"),
    ("Raw IPv6", "ip6"),
];
/// Each field of a rule as it is shown and as it is given, with the masks under which it matches anything.
const RULE_FIELDS: [(&str, &str, &[&str]); 11] = [
    ("Src IP addr", "src-ip", ANY_ADDRESS),
    ("Dest IP addr", "dst-ip", ANY_ADDRESS),
    ("TOS", "tos", &["0xff"]),
    ("Traffic Class", "tclass", &["0xff"]),
    ("Src port", "src-port", &["0xffff"]),
    ("Dest port", "dst-port", &["0xffff"]),
    ("Protocol", "l4proto", &["0xff"]),
    ("L4 bytes", "l4data", &["0xffffffff"]),
    ("VLAN EtherType", "vlan-etype", &["0xffff"]),
    ("VLAN", "vlan", &["0xffff"]),
    ("User-defined", "user-def", &["0xffffffffffffffff"]),
];
const ANY_ADDRESS: &[&str] = &["255.255.255.255", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"];

/// Reads `ethtool -x`.
pub fn rss(device: &str, text: &str) -> Vec<Entry> {
    let (table, rest) = text.split_once("RSS hash key:").unwrap_or((text, ""));
    let queues = table.split_once(" with ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
    let rows = pairs(table).filter(|(index, _)| index.parse::<u32>().is_ok());
    let table = rows.flat_map(|(_, row)| row.split_whitespace()).filter_map(|queue| queue.parse().ok());
    let table = table.collect_vec();

    let mut entries = Vec::new();
    if !table.is_empty() {
        entries.push(match table_as_input(&table, queues) {
            Some(words) => Entry::new(Kind::RssTable, device, "", words),
            None => {
                Entry::new(Kind::Other, device, "irregular RSS table", short_hash(table.iter().join(" ")))
            }
        });
    }
    let key = rest.split_whitespace().next().filter(|key| key.contains(':'));
    entries.extend(key.map(|key| Entry::new(Kind::RssKey, device, "", key)));
    let (_, functions) = rest.split_once("RSS hash function:").unwrap_or_default();
    let mut functions = pairs(functions).take_while(|(_, state)| !state.is_empty());
    let function = functions.find(|(_, state)| *state == "on");
    entries.extend(function.map(|(name, _)| Entry::new(Kind::RssFunction, device, "", name)));
    entries
}

/// Returns the words with which `ethtool -X` sets this table, if there are any. It can deal the slots out in
/// turn, or give each queue one stretch of them, and nothing else.
fn table_as_input(table: &[usize], queues: Option<usize>) -> Option<String> {
    let first = *table.first()?;
    let last = *table.iter().max().filter(|last| **last < MAX_QUEUE)?;
    let count = last - first + 1;
    if table.iter().enumerate().all(|(slot, queue)| *queue == first + slot % count) {
        return Some(match first {
            // Unlike `equal`, this leaves the driver free to follow a new number of queues.
            0 if Some(count) == queues || count == table.len() => "default".into(),
            0 => format!("equal {count}"),
            _ => format!("start {first} equal {count}"),
        });
    }
    let weight = |queue| table.iter().filter(|slot| **slot == queue).count();
    table.is_sorted().then(|| format!("weight {}", (0..=last).map(weight).join(" ")))
}

/// Reads `ethtool -n NIC rx-flow-hash FLOW`.
pub fn hash_fields(device: &str, flow: &str, text: &str) -> Option<Entry> {
    let is_shown = |name: &str| text.lines().any(|line| line.starts_with(name));
    let letters: String =
        HASH_FIELDS.iter().filter(|(name, _)| is_shown(name)).map(|(_, letter)| letter).collect();
    (!letters.is_empty()).then(|| Entry::new(Kind::HashFields, device, flow, letters))
}

/// Reads `ethtool -n`.
pub fn flow_rules(device: &str, text: &str) -> Vec<Entry> {
    let rule = |block: &str| {
        let (location, fields) = block.split_once('\n')?;
        Some(match rule_as_input(fields) {
            Some(words) => Entry::new(Kind::FlowRule, device, location.trim(), words),
            None => {
                let name = format!("flow rule {}", location.trim());
                Entry::new(Kind::Other, device, name, fields.split_whitespace().join(" "))
            }
        })
    };
    text.split("Filter:").skip(1).filter_map(rule).collect()
}

/// Returns the words for `ethtool -N`, or `None` if any line is unknown, since a rule without that line would
/// match other packets.
fn rule_as_input(fields: &str) -> Option<String> {
    let mut words = Vec::new();
    for (name, shown) in pairs(fields) {
        match name {
            "Rule Type" => words.extend(["flow-type", FLOW_TYPES.iter().find(|(long, _)| *long == shown)?.1]),
            "Action" if shown == "Drop" => words.extend(["action", "-1"]),
            "Action" => words.extend(["action", shown.strip_prefix("Direct to queue ")?]),
            _ => {
                let (_, option, any) = RULE_FIELDS.iter().find(|(long, ..)| *long == name)?;
                let (value, mask) = shown.split_once(" mask: ")?;
                if !any.contains(&mask) {
                    words.extend([option, value, "m", mask]);
                }
            }
        }
    }
    (words.first() == Some(&"flow-type")).then(|| words.join(" "))
}
