//! Quantities that are easy to mix up, each with its own type.

use serde::{Deserialize, Serialize};

/// Bytes in a mebibyte.
pub const MIB: f64 = 1_048_576.0;
/// Bytes that M is counted per, unless the data says otherwise.
pub const PAGE_BYTES: f64 = 4096.0;

macro_rules! unit {
    ($(#[$doc:meta] $name:ident),* $(,)?) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub f64);
    )*};
}

unit! {
    /// 10^9 bits a second.
    Gbps,
    /// Bytes a second.
    ByteRate,
    /// Counted events a second.
    EventRate,
    /// A latency in nanoseconds.
    Nanos,
    /// A measured span of time.
    Seconds,
}

impl From<Gbps> for ByteRate {
    fn from(rate: Gbps) -> Self {
        Self(rate.0 * 1e9 / 8.0)
    }
}

impl From<ByteRate> for Gbps {
    fn from(rate: ByteRate) -> Self {
        Self(rate.0 * 8.0 / 1e9)
    }
}

impl Gbps {
    /// Returns the most TCP goodput that a link of this speed carries. IPv4 and TCP with timestamps take 52
    /// bytes of each packet, and Ethernet adds 38 on the wire.
    pub fn tcp_goodput(self, mtu: f64) -> Self {
        Self(self.0 * (mtu - 52.0) / (mtu + 38.0))
    }

    /// Returns the most that a link of this speed carries in whole frames. Each frame takes 20 more bytes
    /// on the wire, for its preamble and the gap after it.
    pub fn frame_goodput(self, frame_bytes: f64) -> Self {
        Self(self.0 / (1.0 + 20.0 / frame_bytes))
    }
}

impl ByteRate {
    /// Returns the mean rate of `bytes` that moved within `span`.
    pub fn over(bytes: u64, span: Seconds) -> Self {
        Self(bytes as f64 / span.0)
    }
}

impl EventRate {
    /// Returns the events for each `bytes` of traffic, or `None` if there was no traffic.
    pub fn per_bytes(self, bytes: f64, traffic: ByteRate) -> Option<f64> {
        (traffic.0 > 0.0).then(|| self.0 * bytes / traffic.0).filter(|ratio| ratio.is_finite())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gigabit_is_decimal_and_a_mebibyte_binary() {
        let per_mib = EventRate(1e6).per_bytes(MIB, Gbps(8.0).into());
        assert_eq!(per_mib, Some(1048.576));
    }

    #[test]
    fn no_traffic_gives_no_ratio() {
        assert_eq!(EventRate(5.0).per_bytes(MIB, ByteRate(0.0)), None);
    }

    #[test]
    fn goodput_at_mtu_1500_is_94_percent_of_the_link() {
        assert!((Gbps(100.0).tcp_goodput(1500.0).0 - 94.148).abs() < 0.001);
    }
}
