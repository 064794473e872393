//! Whether a host's CPUs held the traffic back.

const FULL_PCT: f64 = 95.0;
/// Full cores that carry less than this share of the traffic hold back only their own flows, and the
/// other flows take up what those leave.
const REAL_SHARE: f64 = 0.1;
/// Where the mean is this close to the busiest core, many cores may be full.
const EVEN_LOAD: f64 = 0.8;

/// What is known of one host's CPUs during a point's runs.
#[derive(Debug, Clone, Copy, Default)]
pub struct CpuLoad {
    /// The mean load of the CPUs in use.
    pub mean_pct: Option<f64>,
    pub busiest_pct: Option<f64>,
    /// How many of the CPUs in use were full.
    pub full_cores: Option<f64>,
    pub flows: Option<f64>,
    /// How many CPUs the flows can spread over: the fewer of the queues and the cores.
    pub usable_cores: Option<f64>,
    /// Whether the traffic tool filled a CPU of this host.
    pub is_tool_limited: bool,
}

/// How much of a host is full.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Saturation {
    AllCores { mean_pct: f64 },
    SomeCores { busiest_pct: f64 },
}

impl CpuLoad {
    /// Returns `None` unless cores are full that carry a real share of the traffic, or may carry one.
    pub(crate) fn saturation(&self) -> Option<Saturation> {
        if let Some(mean_pct) = self.mean_pct.filter(|pct| *pct >= FULL_PCT) {
            return Some(Saturation::AllCores { mean_pct });
        }
        let busiest_pct = self.busiest_pct.filter(|pct| *pct >= FULL_PCT)?;
        let is_minor = self.share_on_full_cores().is_some_and(|share| share < REAL_SHARE);
        (!is_minor).then_some(Saturation::SomeCores { busiest_pct })
    }

    /// Describes the busiest core of a host that is not saturated.
    pub(crate) fn describe_busiest(&self) -> Option<String> {
        let text = format!("the busiest core is {:.0}% busy", self.busiest_pct?);
        Some(match self.share_on_full_cores() {
            Some(share) => format!("{text}, but full cores carry about {:.0}% of the flows", 100.0 * share),
            None => text,
        })
    }

    /// Estimates the share of the traffic that passes through full cores, if there are any.
    fn share_on_full_cores(&self) -> Option<f64> {
        let busiest_pct = self.busiest_pct.filter(|pct| *pct >= FULL_PCT)?;
        let usable_cores = self.usable_cores.filter(|cores| *cores >= 1.0)?;
        let flows = self.flows.filter(|flows| *flows >= 1.0)?;
        let full_cores = match (self.full_cores, self.mean_pct) {
            (Some(count), _) => count.max(1.0),
            (None, Some(mean_pct)) if mean_pct >= EVEN_LOAD * busiest_pct => return None,
            (None, _) => 1.0,
        };
        let of_flows = full_cores / flows.min(usable_cores);
        // The flows are not spread evenly where, say, every queue interrupts the same CPU. That CPU then
        // does much of all the work.
        let of_work = self.mean_pct.map_or(0.0, |mean| full_cores * busiest_pct / (mean * usable_cores));
        Some(of_flows.max(of_work).min(1.0))
    }
}
