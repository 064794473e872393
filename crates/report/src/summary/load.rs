//! What a point's columns show of each host's CPUs.

use iommu_lab_model::CpuLoad;
use iommu_lab_types::{Direction, Source, Value, column};

use super::Point;

/// The load at which a trial is flagged as `tool_limited`.
const TOOL_BUSY_PCT: f64 = 90.0;

impl Point {
    /// The DUT's load and the generator's. Nothing is known of a host whose sender spins.
    pub(super) fn cpu_loads(&self) -> [CpuLoad; 2] {
        let fewest =
            |names: [&str; 2]| names.into_iter().filter_map(|name| self.number(name)).reduce(f64::min);
        let usable_cores = fewest([column::QUEUES, column::CORES]);
        let mut dut = CpuLoad {
            mean_pct: self.number(column::CPU_PCT),
            busiest_pct: self.number(column::CPU_MAX_CORE_PCT),
            full_cores: self.number("cpu_full_cores"),
            flows: self.number(column::FLOWS),
            usable_cores,
            is_tool_limited: false,
        };
        if dut.mean_pct.is_none() && dut.full_cores.is_none() {
            // Every core may be as busy as the busiest.
            dut.usable_cores = None;
        }
        let mut generator = CpuLoad {
            mean_pct: self.number("generator_cpu_pct"),
            busiest_pct: self.number(column::GENERATOR_CPU_MAX_CORE_PCT),
            full_cores: self.number("generator_cpu_full_cores"),
            // Unless the experiment confines the generator, it is taken to be as large as the DUT.
            usable_cores: fewest(["generator.queues", "generator.cores"]).or(usable_cores),
            ..dut
        };

        let [dut_spins, generator_spins] = self.spinning_senders();
        if self.is_flagged(column::TOOL_LIMITED) {
            let [on_dut, on_generator] = ["tool_thread_pct", "generator_tool_thread_pct"]
                .map(|name| self.number(name).unwrap_or_default());
            let is_busy = |thread_pct: f64, load: CpuLoad| {
                thread_pct.max(load.mean_pct.unwrap_or_default()) >= TOOL_BUSY_PCT
            };
            // The flag does not say which host raised it.
            (dut.is_tool_limited, generator.is_tool_limited) = if dut_spins || generator_spins {
                (is_busy(on_dut, dut), is_busy(on_generator, generator))
            } else {
                (on_dut > on_generator, on_dut <= on_generator)
            };
        }
        [(dut, dut_spins), (generator, generator_spins)]
            .map(|(load, spins)| if spins { CpuLoad::default() } else { load })
    }

    /// Takes back a `tool_limited` that only a spinning sender raised.
    pub(super) fn review_tool_limit(&mut self) {
        if self.is_flagged(column::TOOL_LIMITED) {
            let is_limited = self.cpu_loads().iter().any(|load| load.is_tool_limited);
            self.cells.insert(column::TOOL_LIMITED.into(), Value::Bool(is_limited));
        }
    }

    /// Whether the DUT's sender spins, and whether the generator's does. iperf2 holds a rate by spinning
    /// between its writes, unless the kernel paces it. The simulator runs no tool.
    fn spinning_senders(&self) -> [bool; 2] {
        let spins = self.text(column::WORKLOAD) == Some("iperf2")
            && self.cells.contains_key(column::RATE_GBPS)
            && self.text("pacing") != Some("kernel")
            && self.source != Some(Source::Simulated);
        let direction = self.cells.get(column::DIRECTION).and_then(Value::as_name).unwrap_or(Direction::Rx);
        [spins && direction != Direction::Rx, spins && direction != Direction::Tx]
    }
}
