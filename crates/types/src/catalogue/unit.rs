//! The unit of a column.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unit {
    Bytes,
    Kib,
    Gbps,
    Ghz,
    Percent,
    Microseconds,
    Seconds,
    PerSecond,
    /// A count of things or a ratio of counts, such as "descriptors" or "misses per MiB".
    Count(&'static str),
}

const ENDINGS: [(&str, Unit); 7] = [
    ("_bytes", Unit::Bytes),
    ("_gbps", Unit::Gbps),
    ("_ghz", Unit::Ghz),
    ("_pct", Unit::Percent),
    ("_us", Unit::Microseconds),
    ("_per_s", Unit::PerSecond),
    ("qps", Unit::Count("requests per second")),
];

impl Unit {
    /// Returns the unit that a name ends in, which is all that is known of a user's own column.
    pub fn from_ending(name: &str) -> Option<Self> {
        // In a name such as `cores_per_100_gbps`, the ending is what the figure is counted per.
        ENDINGS
            .iter()
            .find(|(ending, _)| name.ends_with(ending) && !name.ends_with(&format!("_per_100{ending}")))
            .map(|(_, unit)| *unit)
    }

    /// Returns the spellings that a CSV's cell may have after its number. Messages use the first.
    pub fn spellings(self) -> &'static [&'static str] {
        match self {
            Self::Percent => &["%"],
            Self::Gbps => &["Gbit/s", "Gbps", "gbps", "Gb/s", "Gbits/sec"],
            // The micro sign and the Greek letter mu look alike.
            Self::Microseconds => &["µs", "\u{3bc}s", "us", "usec"],
            _ => &[],
        }
    }
}

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bytes => "bytes",
            Self::Kib => "KiB",
            Self::Gbps => "Gbps",
            Self::Ghz => "GHz",
            Self::Percent => "%",
            Self::Microseconds => "µs",
            Self::Seconds => "seconds",
            Self::PerSecond => "per second",
            Self::Count(things) => things,
        })
    }
}
