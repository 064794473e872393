//! From a window's edges to a trial's figures.

use anyhow::{Result, bail};
use iommu_lab_counters::apps::forwarding::Periods;
use iommu_lab_counters::cpu::FULL_PCT;
use iommu_lab_counters::net_dev::NicCounts;
use iommu_lab_counters::{IommuMetrics, IommuRates, LineWindow, ethtool};
use iommu_lab_types::{ByteRate, EventRate, Gbps, IommuMode, Metrics, PAGE_BYTES, Role, Value, column};
use itertools::Itertools;

use super::flags::Rates;
use super::goodput::Delivery;
use super::reports::Reports;
use super::snapshot::{CounterSnapshot, cpu_use, length, nic_counts};
use super::traffic::Traffic;
use super::window::{Span, Window};
use super::{LabSession, client_figures};
use crate::base::error::unsupported;
use crate::collector::{Capture, NicTraffic};
use crate::config::{CounterChoice, Experiment, Extra};
use crate::factor;
use crate::factor::tuning::CORE_GHZ;
use crate::host::{FrequencyDomain, JobOutput};
use crate::testbed::TrialOutput;
use crate::workload::Goodput;

/// A core's frequency is sampled, and wavers.
const FREQUENCY_TOLERANCE: f64 = 0.05;
const CORE_GHZ_SEEN: &str = "slowest_core_ghz";

pub(super) struct Measurement<'a> {
    pub pair: &'a LabSession<'a>,
    pub traffic: &'a Traffic,
    pub window: &'a Window,
    pub reports: &'a Reports,
    pub samples: &'a JobOutput,
    /// Empty but for testpmd.
    pub periods: Periods,
    /// The host whose firewall was changed meanwhile.
    pub changed_firewall: Option<Role>,
}

pub(super) fn no_counters(cause: &str) -> String {
    format!("the DUT has no IOMMU counters, so misses and M stay empty: {cause}")
}

pub(super) fn goodput(deliveries: &[Delivery]) -> ByteRate {
    ByteRate(deliveries.iter().map(|way| way.received.0).sum())
}

fn offered(deliveries: &[Delivery]) -> Option<ByteRate> {
    deliveries.iter().map(|way| Some(way.sent?.0)).sum::<Option<f64>>().map(ByteRate)
}

impl<'a> Measurement<'a> {
    pub fn new(
        pair: &'a LabSession<'a>,
        traffic: &'a Traffic,
        window: &'a Window,
        reports: &'a Reports,
        samples: &'a JobOutput,
        changed_firewall: Option<Role>,
    ) -> Self {
        let forwarder =
            reports.servers.first().filter(|_| matches!(traffic.arrangement.goodput, Goodput::Frames(_)));
        // Its periods are found by their line, which a cut would shift.
        let forwarder = forwarder.filter(|server| !server.is_cut());
        Self {
            pair,
            traffic,
            window,
            reports,
            samples,
            changed_firewall,
            periods: forwarder.map(|server| Periods::parse(&server.stdout)).unwrap_or_default(),
        }
    }

    /// Adds no figure unless the trial as a whole is sound.
    pub fn record(&self, experiment: &Experiment, evidence: &mut TrialOutput) -> Result<()> {
        let (load, span) = (&self.traffic.load, self.window.whole());
        let mut own = load.workload().figures(load, &self.reports.meters).map_err(anyhow::Error::msg)?;
        let claimed = own.shift_remove(column::THROUGHPUT_GBPS).map(Gbps);
        let by_way = self.checked_deliveries(claimed, &mut evidence.warnings)?;
        self.check_frequency()?;
        let requests = load.workload().request_shape(load, &own).zip(length(span.dut));
        let doubt = requests
            .and_then(|(shape, window)| client_figures::doubt(&own, &shape, goodput(&by_way), window));
        if let Some(cause) = doubt {
            evidence.warnings.push(format!("requests and latency are left empty: {cause}"));
            own.clear();
        }
        let iommu = self.iommu(goodput(&by_way), evidence);
        let mut figures = self.figures(span, &by_way, &iommu);
        figures.extend(self.link().map(|speed| (column::LINK_GBPS.into(), speed.0)));
        figures.extend(length(span.dut).map(|seconds| ("window_s".into(), seconds.0)));
        let is_taken = |name: &&String| {
            figures.contains_key(*name) || factor::find(name).is_some() || column::is_reserved(name)
        };
        if let Some(name) = own.keys().find(is_taken) {
            bail!("the client's metric `{name}` has the name of one of iommu-lab's own columns; rename it");
        }
        evidence.metrics.extend(figures.into_iter().chain(own));
        evidence.details.extend(iommu.m_source.map(|source| (column::M_SOURCE.into(), source.to_string())));
        if claimed.is_some() {
            evidence.warnings.push("throughput is the client's own figure, over its whole run".into());
        }
        self.flag(
            Rates {
                asked: load.rate,
                sent: offered(&by_way).map(Into::into),
                received: goodput(&by_way).into(),
            },
            evidence,
        );
        self.warn(evidence);
        if experiment.collect.contains(&Extra::Series) {
            self.keep_series(claimed.is_some(), evidence)?;
        }
        Ok(())
    }

    /// All that follows from two edges.
    pub(super) fn figures(&self, span: Span<'_>, by_way: &[Delivery], iommu: &IommuMetrics) -> Metrics {
        let [open, close] = span.dut;
        let (goodput, offered) = (
            Some(goodput(by_way)).filter(|_| !by_way.is_empty()),
            offered(by_way).filter(|_| !by_way.is_empty()),
        );
        let cpu = cpu_use(span.dut, self.traffic.cpus_in_use(Role::Dut).as_deref())
            .filter(|_| !self.traffic.spins_on(Role::Dut));
        let peer_cpu = cpu_use(span.generator, self.traffic.cpus_in_use(Role::Generator).as_deref());
        let each_way =
            |way: usize| by_way.get(way).filter(|_| by_way.len() > 1).map(|way| Gbps::from(way.received).0);
        let (forwarded, is_tcp) = (self.forwarded(span), self.traffic.family() == "--tcp");
        let tx_packets = self
            .kernels_counts(span)
            .zip(length(span.dut))
            .map(|(nic, seconds)| EventRate(nic.tx_packets as f64 / seconds.0));
        let segments = |counter| {
            Some(tcp_rate(span.dut, counter)? + tcp_rate(span.generator, counter)?).filter(|_| is_tcp)
        };
        let induced = open.induced.zip(close.induced).and_then(|(then, now)| {
            Some(100.0 * now.1.checked_sub(then.1)? as f64 / now.0.checked_sub(then.0)? as f64)
        });
        let figures = [
            (column::THROUGHPUT_GBPS, goodput.map(|rate| Gbps::from(rate).0)),
            ("rx_gbps", each_way(0)),
            ("tx_gbps", each_way(1)),
            (column::OFFERED_GBPS, offered.map(|rate| Gbps::from(rate).0)),
            // The two hosts' windows differ by a few datagrams, which can make it look negative.
            (
                column::LOSS_PCT,
                offered
                    .zip(goodput)
                    .filter(|(sent, _)| sent.0 > 0.0)
                    .map(|(sent, received)| (100.0 * (1.0 - received.0 / sent.0)).max(0.0)),
            ),
            (column::PACKETS_PER_S, forwarded.map(|forwarded| forwarded.packets.0)),
            (column::MISSES_PER_MIB, iommu.iotlb_misses_per_mib),
            (column::MEM_READS_PER_PAGE, iommu.mem_reads_per_page),
            (column::MISSES_PER_S, iommu.iotlb_misses_per_s),
            (column::CPU_PCT, cpu.map(|cpu| cpu.mean_pct)),
            (column::CPU_MAX_CORE_PCT, cpu.map(|cpu| cpu.max_core_pct)),
            (column::DROP_PCT, forwarded.map_or_else(|| self.drop_pct(span), |forwarded| forwarded.drop_pct)),
            ("cpu_full_cores", cpu.map(|cpu| cpu.full_cores as f64)),
            ("generator_cpu_pct", peer_cpu.map(|cpu| cpu.mean_pct)),
            (column::GENERATOR_CPU_MAX_CORE_PCT, peer_cpu.map(|cpu| cpu.max_core_pct)),
            ("generator_cpu_full_cores", peer_cpu.map(|cpu| cpu.full_cores as f64)),
            (
                "tx_packets_per_page",
                tx_packets.zip(goodput).and_then(|(packets, goodput)| packets.per_bytes(PAGE_BYTES, goodput)),
            ),
            ("retransmits_per_s", segments("RetransSegs")),
            ("induced_loss_pct", induced),
            (CORE_GHZ_SEEN, self.core_ghz(close).first().copied()),
        ];
        let levels = column::LEVEL_MISSES_PER_PAGE.into_iter().zip(iommu.level_misses_per_page);
        figures
            .into_iter()
            .chain(levels)
            .filter_map(|(name, figure)| Some((name.to_owned(), figure.filter(|figure| figure.is_finite())?)))
            .collect()
    }

    fn warn(&self, TrialOutput { metrics, warnings, .. }: &mut TrialOutput) {
        if metrics.get(column::GENERATOR_CPU_MAX_CORE_PCT).is_some_and(|pct| *pct >= FULL_PCT)
            && !self.traffic.spins_on(Role::Generator)
        {
            warnings.push("a core of the generator was saturated, so the generator may be the limit; see generator_cpu_max_core_pct".into());
        }
        if self.traffic.spins_on(Role::Dut) {
            warnings.push("the DUT's CPU use is left empty, since iperf2 spins to pace itself; pacing = \"kernel\" does not, where the flows are fast enough for it".into());
        }
        if let Some(mode) = self.pair.generator.base.nic.iommu.filter(|mode| mode.translates()) {
            warnings.push(format!("the generator's own IOMMU is {mode}, so it may be the limit; generator.iommu = \"off\" rules that out"));
        }
        let asked = self.traffic.load.point.get(CORE_GHZ).and_then(|ghz| {
            let top =
                self.pair.dut.host.machine.tunables.cores.iter().map(FrequencyDomain::highest_khz).min();
            ghz.as_f64().or(top.map(|khz| f64::from(khz) / 1e6))
        });
        if let Some((asked, _)) = asked
            .zip(metrics.get(CORE_GHZ_SEEN))
            .filter(|(asked, seen)| (*seen / asked - 1.0).abs() > FREQUENCY_TOLERANCE)
        {
            warnings.push(format!("the cores did not run at {asked} GHz, as power, heat or firmware can prevent; see {CORE_GHZ_SEEN}"));
        }
    }

    /// A number in `core_ghz` is a false label if most cores ran at another. `max` only lifts the limit.
    fn check_frequency(&self) -> Result<()> {
        let asked = self.traffic.load.point.get(CORE_GHZ).and_then(Value::as_f64);
        let seen = self.core_ghz(self.window.whole().dut[1]);
        match asked.zip(seen.get(seen.len() / 2)) {
            Some((asked, usual)) if (usual / asked - 1.0).abs() > FREQUENCY_TOLERANCE => {
                Err(unsupported(format!(
                    "{CORE_GHZ}={asked}: most cores ran at about {usual:.1} GHz, as power, heat or firmware can enforce"
                )))
            }
            _ => Ok(()),
        }
    }

    /// The frequencies of the CPUs in use, from the slowest.
    fn core_ghz(&self, edge: &CounterSnapshot) -> Vec<f64> {
        let in_use = self.traffic.cpus_in_use(Role::Dut);
        let own =
            edge.core_khz.iter().filter(|(cpu, _)| in_use.as_ref().is_none_or(|cpus| cpus.contains(cpu)));
        own.map(|(_, khz)| *khz).sorted().map(|khz| f64::from(khz) / 1e6).collect()
    }

    /// The slower end's speed. A software NIC's is made up, and limits nothing.
    fn link(&self) -> Option<Gbps> {
        let real = [&self.pair.dut, &self.pair.generator]
            .into_iter()
            .filter(|session| !session.host.machine.nic_is_software());
        // A NIC that is just back from DPDK may have no link yet.
        real.filter_map(|session| session.base.nic.speed.or(session.base.found.speed))
            .reduce(|a, b| if b < a { b } else { a })
    }

    fn kernels_counts(&self, span: Span<'_>) -> Option<NicCounts> {
        nic_counts(span.dut).filter(|_| !self.traffic.arrangement.bypassed.contains(&Role::Dut))
    }

    fn drop_pct(&self, span: Span<'_>) -> Option<f64> {
        let [open, close] = span
            .dut
            .map(|edge| ethtool::dropped_packets(&self.pair.dut.host.machine.driver, &edge.statistics));
        let dropped = close?.checked_sub(open?)? as f64;
        Some(100.0 * dropped / (dropped + self.kernels_counts(span)?.rx_packets as f64))
    }

    fn iommu(&self, goodput: ByteRate, evidence: &mut TrialOutput) -> IommuMetrics {
        let (dut, span) = (&self.pair.dut, self.window.whole());
        let name = match &*self.pair.counters {
            Ok(collector) => collector.name(),
            Err(cause) => {
                // An IOMMU that is off has nothing to count, and no PMU.
                let is_expected = dut.host.config.counters == CounterChoice::None
                    || dut.base.nic.iommu == Some(IommuMode::Off);
                evidence.warnings.extend((!is_expected).then(|| no_counters(cause)));
                return IommuMetrics::default();
            }
        };
        evidence.details.insert(column::COUNTERS.into(), name.into());
        let [open, close] = span.dut.map(|edge| edge.collector_lines + 1);
        let rates = self.rates(span, self.samples, open..close, goodput, evidence).and_then(|rates| {
            match dut.base.nic.iommu {
                // A pool on hugepages can fit in the IOTLB.
                Some(mode)
                    if mode.translates()
                        && rates.is_silent()
                        && !(rates.lookups.is_none() && self.forwarded(span).is_some()) =>
                {
                    Err(format!("{name} counted nothing although the IOMMU is {mode}"))
                }
                _ if span.dut[1].collector_has_ended => Err(format!("{name} ended before the window did")),
                _ => Ok(rates),
            }
        });
        let rates = rates
            .inspect_err(|cause| evidence.warnings.push(format!("misses and M are left empty: {cause}")));
        rates.unwrap_or_default().metrics(Some(goodput), &mut evidence.warnings)
    }

    /// The collector's, from the samples that begin on `window`'s lines.
    pub(super) fn rates(
        &self,
        span: Span<'_>,
        job: &JobOutput,
        window: LineWindow,
        goodput: ByteRate,
        evidence: &mut TrialOutput,
    ) -> Result<IommuRates, String> {
        let nic = match self.kernels_counts(span).zip(length(span.dut)) {
            Some((nic, seconds)) => NicTraffic {
                bytes: ByteRate::over(nic.rx_bytes.saturating_add(nic.tx_bytes), seconds),
                packets: EventRate(nic.rx_packets.saturating_add(nic.tx_packets) as f64 / seconds.0),
                goodput,
            },
            None => {
                let ways = self.traffic.load.ways().len() as f64;
                let packets = self.forwarded(span).map_or(0.0, |forwarded| forwarded.packets.0);
                NicTraffic { bytes: ByteRate(goodput.0 * ways), packets: EventRate(packets * ways), goodput }
            }
        };
        let collector = self.pair.counters.as_ref().map_err(Clone::clone)?;
        collector.rates(&Capture { job, window, edges: span.places, nic }, evidence)
    }
}

fn tcp_rate(edges: [&CounterSnapshot; 2], counter: &str) -> Option<f64> {
    Some(edges[1].tcp.get(counter)?.checked_sub(*edges[0].tcp.get(counter)?)? as f64 / length(edges)?.0)
}
