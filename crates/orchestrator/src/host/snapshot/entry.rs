//! One piece of a host's state that is no plain file, and the command that sets it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::shell::{join, quote};

/// The kinds of entry. They are set in this order, since each can need those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The key is its parent, and the value its options.
    Vlan,
    /// The key is an option of `ip link set`.
    Link,
    /// The key is the address, and the value its options.
    Address,
    /// The key is the whole route.
    Route4,
    Route6,
    /// The key is the address, after `proxy` if it is one.
    Neighbour,
    /// The kind of qdisc that the kernel attached by itself.
    DefaultQdisc,
    /// The key is `root`, or `parent` and a class.
    Qdisc,
    /// The key is an option of `ethtool -C`.
    Moderation,
    /// The value is the words for `ethtool -X`.
    RssTable,
    RssKey,
    RssFunction,
    /// The key is a type of flow, such as `udp4`.
    HashFields,
    /// The key is its location, and the value the words for `ethtool -N`.
    FlowRule,
    /// It is compared, and never set. The key says what it is.
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    /// This is empty for what belongs to the whole host.
    pub device: String,
    pub key: String,
    pub value: String,
}

impl Entry {
    pub fn new(kind: Kind, device: &str, key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { kind, device: device.into(), key: key.into(), value: value.into() }
    }

    /// Returns what two readings of the same entry have in common.
    pub fn identity(&self) -> (Kind, &str, &str) {
        (self.kind, &self.device, &self.key)
    }

    pub fn is_ipv6(&self) -> bool {
        match self.kind {
            Kind::Address | Kind::Neighbour => self.key.contains(':'),
            kind => kind == Kind::Route6,
        }
    }

    pub fn is_link_local(&self) -> bool {
        self.kind == Kind::Address && self.key.starts_with("fe80:")
    }

    /// Whether somebody added it. The other kinds always have a value, which may be a kernel's default.
    pub fn is_added(&self) -> bool {
        use Kind::*;
        matches!(self.kind, Vlan | Address | Route4 | Route6 | Neighbour | Qdisc | FlowRule | Other)
    }

    /// Returns the shell command that sets it, if there is one.
    pub fn command(&self) -> Option<String> {
        let device = quote(&self.device);
        let key = join(self.key.split_whitespace());
        let value = join(self.value.split_whitespace());
        Some(match self.kind {
            Kind::Vlan => format!("ip link add link {key} name {device} type vlan {value}"),
            Kind::Link if self.key == "state" => format!("ip link set dev {device} {value}"),
            Kind::Link => format!("ip link set dev {device} {key} {value}"),
            // `ip address replace` would keep some of the options that it has now.
            Kind::Address => {
                format!("{} 2>/dev/null; ip address add {key} dev {device} {value}", self.removal())
            }
            Kind::Route4 | Kind::Route6 => {
                let family = if self.kind == Kind::Route4 { "-4" } else { "-6" };
                // Next hops on other interfaces may have kept a part of the route alive.
                let verb = if self.key.contains(" nexthop ") { "replace" } else { "add" };
                let route = format!("ip {family} route {verb} {key}");
                if self.is_ipv6() && self.key.contains(" src ") {
                    // No route can name an address as its source until duplicate detection has passed it.
                    let is_tentative = format!("ip -6 address show dev {device} tentative | grep -q inet6");
                    format!(
                        "{route} 2>/dev/null || {{ for _ in 1 2 3; do {is_tentative} && sleep 1; done; {route}; }}"
                    )
                } else {
                    route
                }
            }
            Kind::Neighbour => format!("ip neighbour replace {key} dev {device} {value}"),
            // The kernel attaches its present default when the root is deleted.
            Kind::DefaultQdisc => {
                format!("tc qdisc replace dev {device} root pfifo && tc qdisc del dev {device} root")
            }
            Kind::Qdisc => format!("tc qdisc replace dev {device} {key} {value}"),
            Kind::Moderation => format!("ethtool -C {device} {key} {value}"),
            Kind::RssTable => format!("ethtool -X {device} {value}"),
            Kind::RssKey => format!("ethtool -X {device} hkey {value}"),
            Kind::RssFunction => format!("ethtool -X {device} hfunc {value}"),
            Kind::HashFields => format!("ethtool -N {device} rx-flow-hash {key} {value}"),
            Kind::FlowRule => format!("ethtool -N {device} {value} loc {key}"),
            Kind::Other => return None,
        })
    }

    /// Returns the command that removes an address.
    pub fn removal(&self) -> String {
        format!("ip address del {} dev {}", join(self.key.split_whitespace()), quote(&self.device))
    }
}

/// Writes the entry's name, for messages.
impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, key, .. } = self;
        match self.kind {
            Kind::Vlan => write!(f, "VLAN {device}"),
            Kind::Address => write!(f, "address {key} of {device}"),
            Kind::Route4 | Kind::Route6 => write!(f, "route {key}"),
            Kind::Neighbour => write!(f, "neighbour {key} of {device}"),
            Kind::DefaultQdisc => write!(f, "default qdisc of {device}"),
            Kind::Qdisc => write!(f, "qdisc at {key} of {device}"),
            Kind::RssTable => write!(f, "RSS table of {device}"),
            Kind::RssKey => write!(f, "RSS key of {device}"),
            Kind::RssFunction => write!(f, "RSS function of {device}"),
            Kind::HashFields => write!(f, "RSS fields for {key} of {device}"),
            Kind::FlowRule => write!(f, "flow rule {key} of {device}"),
            Kind::Other if device.is_empty() => f.write_str(key),
            Kind::Link | Kind::Moderation | Kind::Other => write!(f, "{key} of {device}"),
        }
    }
}
