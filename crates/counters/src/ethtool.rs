//! ethtool's text output. Its JSON covers too few queries in the releases that servers have.

use std::collections::BTreeMap;

use indexmap::IndexMap;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Feature {
    pub on: bool,
    pub fixed: bool,
    /// Differs from `on` when another feature holds this one off.
    pub requested: bool,
    /// A heading such as `tcp-segmentation-offload`, which sums up the indented lines below it.
    pub is_group: bool,
    /// One of the indented lines below such a heading.
    pub is_member: bool,
}

/// Features with several names: as `ethtool -k` lists them, as `ethtool -K` takes them, and the kernel's.
const NAMES: [(&str, &str, &str); 12] = [
    ("rx-checksumming", "rx", "rx-checksum"),
    ("tx-checksumming", "tx", "tx"),
    ("scatter-gather", "sg", "sg"),
    ("tcp-segmentation-offload", "tso", "tso"),
    ("udp-fragmentation-offload", "ufo", "ufo"),
    ("generic-segmentation-offload", "gso", "tx-generic-segmentation"),
    ("generic-receive-offload", "gro", "rx-gro"),
    ("large-receive-offload", "lro", "rx-lro"),
    ("rx-vlan-offload", "rxvlan", "rx-vlan-hw-parse"),
    ("tx-vlan-offload", "txvlan", "tx-vlan-hw-insert"),
    ("ntuple-filters", "ntuple", "rx-ntuple-filter"),
    ("receive-hashing", "rxhash", "rx-hashing"),
];

/// Returns a feature's name in `ethtool -k`, given any of its names.
pub fn listed_name(name: &str) -> &str {
    NAMES
        .iter()
        .find(|(_, option, kernel)| [*option, *kernel].contains(&name))
        .map_or(name, |(listed, ..)| listed)
}

/// Returns a feature's name in `ethtool -K`, given its name in `ethtool -k`.
pub fn option_name(listed: &str) -> &str {
    NAMES.iter().find(|(name, ..)| *name == listed).map_or(listed, |(_, option, _)| option)
}

/// Reads `ethtool -k` into its features by name.
pub fn features(text: &str) -> IndexMap<String, Feature> {
    let mut features: IndexMap<String, Feature> = IndexMap::new();
    let mut heading = 0;
    for line in text.lines() {
        let Some((name, state)) = line.split_once(':') else { continue };
        let Some(on) = on_or_off(state) else { continue };
        let is_member = line.starts_with([' ', '\t']);
        if !is_member {
            heading = features.len();
        } else if let Some((_, group)) = features.get_index_mut(heading) {
            group.is_group = true;
        }
        let requested =
            state.split_once("[requested").and_then(|(_, rest)| on_or_off(rest.trim_end_matches(']')));
        let feature = Feature {
            on,
            fixed: state.contains("[fixed]"),
            requested: requested.unwrap_or(on),
            is_group: false,
            is_member,
        };
        features.insert(name.trim().to_owned(), feature);
    }
    features
}

/// Rings or channels, by their name in lower case. One that reads `n/a` is absent.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Sizes {
    pub max: BTreeMap<String, u32>,
    pub current: BTreeMap<String, u32>,
}

/// Reads `ethtool -g` or `-l`, which list the same names twice, the maximums first.
pub fn sizes(text: &str) -> Sizes {
    let (max, current) = text.split_once("Current hardware settings").unwrap_or_default();
    let numbers = |part| {
        pairs(part).filter_map(|(name, value)| Some((name.to_lowercase(), value.parse().ok()?))).collect()
    };
    Sizes { max: numbers(max), current: numbers(current) }
}

/// Returns the link's speed from plain `ethtool`.
pub fn megabits(text: &str) -> Option<u32> {
    let (_, speed) = pairs(text).find(|(name, _)| *name == "Speed")?;
    speed.strip_suffix("Mb/s")?.parse().ok().filter(|megabits| *megabits > 0)
}

/// Returns the link modes that plain `ethtool` lists as supported, each with its speed in megabits.
pub fn link_modes(text: &str) -> impl Iterator<Item = (u32, &str)> {
    let (_, rest) = text.split_once("Supported link modes:").unwrap_or_default();
    rest.split_whitespace().map_while(|mode| Some((mode.split_once("base")?.0.parse().ok()?, mode)))
}

/// Returns the speed of the fastest link mode that plain `ethtool` lists as supported.
pub fn top_megabits(text: &str) -> Option<u32> {
    link_modes(text).map(|(megabits, _)| megabits).max()
}

/// Reads `ethtool -a` into `autonegotiate`, `rx` and `tx`. The result is empty for a NIC without pause frames.
pub fn pause(text: &str) -> BTreeMap<String, bool> {
    pairs(text).filter_map(|(name, state)| Some((name.to_lowercase(), on_or_off(state)?))).collect()
}

/// Reads `ethtool --show-priv-flags`.
pub fn private_flags(text: &str) -> BTreeMap<String, bool> {
    pairs(text).filter_map(|(name, state)| Some((name.to_owned(), on_or_off(state)?))).collect()
}

/// Reads `ethtool -c` into options of `ethtool -C`. Where moderation is adaptive, its figures are the driver's
/// to change, and are left out.
pub fn moderation(text: &str) -> BTreeMap<String, String> {
    let value = |key: &str| pairs(text).find(|(name, _)| *name == key).map(|(_, value)| value);
    let adaptive = value("Adaptive RX").and_then(|both| both.split_once("TX:")).unwrap_or_default();
    let mut options = BTreeMap::new();
    for (direction, state) in [("rx", adaptive.0), ("tx", adaptive.1)] {
        let is_adaptive = on_or_off(state);
        if is_adaptive.is_some() {
            options.insert(format!("adaptive-{direction}"), state.trim().to_owned());
        }
        if is_adaptive == Some(true) {
            continue;
        }
        for name in [format!("{direction}-usecs"), format!("{direction}-frames")] {
            if let Some(figure) = value(&name).filter(|figure| figure.parse::<u32>().is_ok()) {
                options.insert(name, figure.to_owned());
            }
        }
    }
    options
}

/// Reads `ethtool -S` into its counters by name.
pub fn statistics(text: &str) -> IndexMap<String, u64> {
    let counter = |line: &str| {
        // A name can hold a colon itself, as in `[0]: rx_discards`.
        let (name, value) = line.rsplit_once(':')?;
        Some((name.trim().to_owned(), value.trim().parse().ok()?))
    };
    text.lines().filter_map(counter).collect()
}

/// Returns the `name: value` lines of any query, such as `ethtool -i`.
pub fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.trim(), value.trim()))
}

fn on_or_off(state: &str) -> Option<bool> {
    match state.split_whitespace().next()? {
        "on" => Some(true),
        "off" => Some(false),
        _ => None,
    }
}

/// Each driver's counters of received packets that the NIC dropped; `*` stands for a queue's number.
/// The kernel's generic `rx_dropped` means something else in each driver, so it is not a fallback.
const DROP_COUNTERS: &[(&str, &[&str])] = &[
    ("mlx5_core", &["rx_out_of_buffer", "rx_discards_phy"]),
    ("ice", &["rx_dropped", "rx_dropped.nic"]),
    ("iavf", &["rx_discards"]),
    ("mlx4_en", &["rx_dropped", "rx_fifo_errors"]),
    ("i40e", &["rx_missed_errors", "rx_dropped", "port.rx_discards"]),
    ("ixgbe", &["rx_missed_errors", "rx_no_dma_resources"]),
    ("bnxt_en", &["[*]: rx_discards", "rx_stat_discard"]),
    ("igb", &["rx_missed_errors", "rx_fifo_errors"]),
    ("e1000e", &["rx_missed_errors"]),
    ("virtio_net", &["rx_queue_*_drops"]),
    ("veth", &["rx_queue_*_drops"]),
];

/// Says why [`dropped_packets`] has no count for a driver.
pub fn why_no_drops(driver: &str) -> String {
    match driver {
        "ena" | "idpf" => format!("{driver} does not show its NIC's drops in `ethtool -S`"),
        "gve" => "gve learns of its NIC's drops only every 20 s, which no window lines up with".into(),
        _ if DROP_COUNTERS.iter().any(|(known, _)| *known == driver) => {
            format!("`ethtool -S` lacks {driver}'s counters of drops")
        }
        _ => format!("it is not known which of {driver}'s counters are its NIC's drops"),
    }
}

/// Returns the packets dropped so far, or `None` for a driver whose counters are unknown or absent.
pub fn dropped_packets(driver: &str, statistics: &IndexMap<String, u64>) -> Option<u64> {
    let (_, patterns) = DROP_COUNTERS.iter().find(|(known, _)| *known == driver)?;
    let fits = |name: &str, pattern: &str| match pattern.split_once('*') {
        None => name == pattern,
        Some((head, tail)) => name
            .strip_prefix(head)
            .and_then(|rest| rest.strip_suffix(tail))
            .is_some_and(|queue| queue.parse::<u32>().is_ok()),
    };
    let counts = statistics.iter().filter(|(name, _)| patterns.iter().any(|pattern| fits(name, pattern)));
    counts.map(|(_, count)| *count).reduce(u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_feature_held_off_keeps_its_request() {
        let parsed = features(
            "Features for x:\ntcp-segmentation-offload: off\n\ttx-tcp-segmentation: off [requested on]\nrx-all: off [fixed]\n",
        );
        assert!(parsed["tcp-segmentation-offload"].is_group);
        assert_eq!(
            parsed["tx-tcp-segmentation"],
            Feature { on: false, fixed: false, requested: true, is_group: false, is_member: true }
        );
        assert_eq!(
            parsed["rx-all"],
            Feature { on: false, fixed: true, requested: false, is_group: false, is_member: false }
        );
    }

    #[test]
    fn a_link_that_is_down_has_no_speed_but_a_top_one() {
        let text = "\tSupported link modes:   1000baseKX/Full\n\t   100000baseCR4/Full 25000baseCR/Full\n\tSupported pause frame use: No\n\
                    \tLink partner advertised link modes: 200000baseCR4/Full\n\tSpeed: Unknown!\n";
        assert_eq!((megabits(text), top_megabits(text)), (None, Some(100_000)));
    }

    #[test]
    fn adaptive_moderation_keeps_its_figures_to_itself() {
        let options = moderation("Adaptive RX: on  TX: off\nrx-usecs: 8\ntx-usecs: 16\ntx-frames: n/a\n");
        let options: Vec<_> = options.iter().map(|(name, value)| format!("{name} {value}")).collect();
        assert_eq!(options, ["adaptive-rx on", "adaptive-tx off", "tx-usecs 16"]);
    }

    #[test]
    fn drops_are_summed_over_queues_and_absent_for_an_unknown_driver() {
        let counters = statistics(
            "NIC statistics:\n rx_queue_0_drops: 2\n rx_queue_1_drops: 3\n rx_queue_0_xdp_drops: 50\n",
        );
        assert_eq!(dropped_packets("veth", &counters), Some(5));
        assert_eq!(dropped_packets("mlx5_core", &counters), None);
        assert_eq!(dropped_packets("other", &counters), None);
        let counters =
            statistics(" rx_discards: 7\n tx_discards: 1\n rx_dropped: 20\n rx_fifo_errors: 300\n");
        assert_eq!(
            ["iavf", "mlx4_en", "gve"].map(|driver| dropped_packets(driver, &counters)),
            [Some(7), Some(320), None]
        );
    }
}
