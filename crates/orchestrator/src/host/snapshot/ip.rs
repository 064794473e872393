//! Turns what `ip` shows of an interface into entries that `ip` takes again.

use itertools::Itertools;

use super::entry::{Entry, Kind};

/// Options of `ip link set` that `ip -d link` shows under the same name.
const LINK_SIZES: [&str; 4] = ["gso_max_size", "gro_max_size", "gso_ipv4_max_size", "gro_ipv4_max_size"];
const ADDRESS_OPTIONS: [&str; 3] = ["brd", "metric", "scope"];
const ADDRESS_FLAGS: [&str; 5] = ["nodad", "noprefixroute", "home", "mngtmpaddr", "autojoin"];
/// Words of a route that tell its present state.
const ROUTE_STATES: [&str; 7] =
    ["linkdown", "dead", "offload", "trap", "rt_offload", "rt_trap", "rt_offload_failed"];

/// Returns the word that follows `name`.
fn after<'a>(words: &[&'a str], name: &str) -> Option<&'a str> {
    words.iter().skip_while(|word| **word != name).nth(1).copied()
}

/// Reads `ip -d -o link`. The NIC's own MTU and state are among its `NicSettings`, and so left out.
pub fn link(device: &str, nic: &str, text: &str) -> Vec<Entry> {
    let words = text.split_whitespace().collect_vec();
    let Some(flags) = words.get(2) else { return Vec::new() };
    let has_flag = |flag: &str| flags.split(['<', ',', '>']).contains(&flag);
    let option = |name: &str, value: &str| Entry::new(Kind::Link, device, name, value);
    let switch = |name: &str, flag: &str| option(name, if has_flag(flag) { "on" } else { "off" });

    let mut entries = Vec::new();
    if device == nic {
        entries.extend(after(&words, "link/ether").map(|mac| option("address", mac)));
        entries.extend([switch("promisc", "PROMISC"), switch("allmulticast", "ALLMULTI")]);
        entries.extend(LINK_SIZES.iter().filter_map(|name| Some(option(name, after(&words, name)?))));
        // `ip -o` puts a backslash where a line would have ended, and each of these has a line of its own.
        let names = text
            .split('\\')
            .map(str::trim)
            .filter(|line| line.starts_with("alias ") || line.starts_with("altname "));
        entries.extend(names.map(|name| Entry::new(Kind::Other, device, name, "")));
        if words.iter().any(|word| word.starts_with("prog/xdp")) {
            entries.push(Entry::new(Kind::Other, device, "XDP program", ""));
        }
        return entries;
    }
    entries.push(match (after(&words, "vlan"), after(&words, "protocol"), after(&words, "id")) {
        (Some("protocol"), Some(protocol), Some(id)) => {
            Entry::new(Kind::Vlan, device, nic, format!("protocol {protocol} id {id}"))
        }
        _ => Entry::new(Kind::Other, "", format!("interface {device}"), ""),
    });
    entries.extend(after(&words, "mtu").map(|mtu| option("mtu", mtu)));
    entries.push(option("state", if has_flag("UP") { "up" } else { "down" }));
    entries
}

/// Reads `ip -o address`. Leased addresses are left to whatever leased them.
pub fn addresses(device: &str, text: &str) -> Vec<Entry> {
    let address = |line: &str| {
        let words = line.split('\\').next()?.split_whitespace().skip(2).collect_vec();
        let [family, address, rest @ ..] = &words[..] else { return None };
        if !family.starts_with("inet") || rest.contains(&"dynamic") || rest.contains(&"temporary") {
            return None;
        }
        let key = match after(rest, "peer") {
            Some(peer) => format!("{address} peer {peer}"),
            None => (*address).to_owned(),
        };
        let mut options = Vec::new();
        for name in ADDRESS_OPTIONS {
            options.extend(after(rest, name).into_iter().flat_map(|value| [name, value]));
        }
        options.extend(ADDRESS_FLAGS.iter().filter(|flag| rest.contains(flag)));
        if rest.contains(&"deprecated") {
            options.extend(["preferred_lft", "0"]);
        }
        // An IPv4 address ends in its label, which is the interface's name unless it was given one.
        if let Some(label) = rest.last().filter(|label| *family == "inet" && **label != device) {
            options.extend(["label", label]);
        }
        Some(Entry::new(Kind::Address, device, key, options.join(" ")))
    };
    text.lines().filter_map(address).collect()
}

/// Reads the routes that were added by hand from `ip -o route`. The kernel's own routes come back with their
/// addresses, unless a network manager took that over; `with_prefix_routes` keeps them for that case.
pub fn routes(kind: Kind, device: &str, text: &str, with_prefix_routes: bool) -> Vec<Entry> {
    let route = |line: &str| {
        // `ip -o` puts a backslash where a line would have ended.
        let line = line.replace('\\', " ");
        let words = line.split_whitespace().filter(|word| !ROUTE_STATES.contains(word)).collect_vec();
        let is_kept = match after(&words, "proto") {
            None | Some("static" | "boot") => true,
            Some("kernel") => with_prefix_routes && !words.contains(&"table"),
            Some(_) => false,
        };
        if words.is_empty() || !is_kept || words.contains(&"expires") || words.contains(&"cache") {
            return None;
        }
        // A route by a next-hop object is shown in a form that `ip route add` does not take.
        if words.contains(&"nhid") {
            return Some(Entry::new(Kind::Other, "", format!("route {}", words.join(" ")), ""));
        }
        Some(Entry::new(kind, device, words.join(" "), ""))
    };
    // A route through a gateway needs the route to that gateway first.
    text.lines().filter_map(route).sorted_by_key(|route| route.key.contains(" via ")).collect()
}

/// Reads the permanent entries and the proxies from `ip neighbour`.
pub fn neighbours(device: &str, text: &str) -> Vec<Entry> {
    let neighbour = |line: &str| {
        let words = line.split_whitespace().collect_vec();
        let address = words.first()?;
        if words.contains(&"proxy") {
            return Some(Entry::new(Kind::Neighbour, device, format!("proxy {address}"), ""));
        }
        let router = if words.contains(&"router") { " router" } else { "" };
        let options = format!("lladdr {} nud permanent{router}", after(&words, "lladdr")?);
        Some(Entry::new(Kind::Neighbour, device, *address, options))
    };
    text.lines().filter_map(neighbour).collect()
}
