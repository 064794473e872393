//! From a window's edges to a trial's figures.

use anyhow::{Context, Result};
use iommu_lab_counters::{IommuMetrics, ethtool};
use iommu_lab_types::{ByteRate, Gbps, IommuMode, column};

use super::Pair;
use super::flags::Rates;
use super::traffic::{Reports, Traffic};
use super::window::{NicCounts, Window, span};
use crate::collector::Capture;
use crate::config::CounterChoice;
use crate::factor::Role;
use crate::host::JobOutput;
use crate::testbed::Evidence;

const SATURATED_PCT: f64 = 95.0;

pub(super) struct Measurement<'a> {
    pub pair: &'a Pair<'a>,
    pub traffic: &'a Traffic,
    pub window: &'a Window,
    pub reports: &'a Reports,
    pub samples: &'a JobOutput,
}

pub(super) fn no_counters(cause: &str) -> String {
    format!("the DUT has no IOMMU counters, so misses and M stay empty: {cause}")
}

impl Measurement<'_> {
    /// Adds no figure unless the trial as a whole is sound.
    pub fn record(&self, evidence: &mut Evidence) -> Result<()> {
        let length = span(&self.window.dut).context("the window is empty")?;
        let nic = self
            .nic_counts()
            .context("the NIC's byte counts are missing, or were reset during the window")?;
        let by_way = self.deliveries(length, nic, &mut evidence.warnings)?;
        let goodput = ByteRate(by_way.iter().map(|way| way.received.0).sum());
        let offered = by_way.iter().map(|way| Some(way.sent?.0)).sum::<Option<f64>>().map(ByteRate);
        let iommu =
            self.iommu(goodput, ByteRate::over(nic.rx_bytes.saturating_add(nic.tx_bytes), length), evidence);

        let ([open, close], [peer_open, peer_close]) = (&self.window.dut, &self.window.generator);
        let cpu = close.cpu.since(&open.cpu, self.traffic.cpus(Role::Dut));
        let peer_cpu = peer_close.cpu.since(&peer_open.cpu, self.traffic.cpus(Role::Generator));
        let each_way =
            |way: usize| by_way.get(way).filter(|_| by_way.len() > 1).map(|way| Gbps::from(way.received).0);
        let figures = [
            (column::THROUGHPUT_GBPS, Some(Gbps::from(goodput).0)),
            ("rx_gbps", each_way(0)),
            ("tx_gbps", each_way(1)),
            (column::OFFERED_GBPS, offered.map(|rate| Gbps::from(rate).0)),
            // The two hosts' windows differ by a few datagrams, which can make it look negative.
            ("loss_pct", offered.map(|rate| (100.0 * (1.0 - goodput.0 / rate.0)).max(0.0))),
            (column::MISSES_PER_MIB, iommu.iotlb_misses_per_mib),
            (column::MEM_READS_PER_PAGE, iommu.mem_reads_per_page),
            (column::MISSES_PER_S, iommu.iotlb_misses_per_s),
            (column::CPU_PCT, cpu.map(|cpu| cpu.mean_pct)),
            (column::CPU_MAX_CORE_PCT, cpu.map(|cpu| cpu.max_core_pct)),
            (column::DROP_PCT, self.drop_pct(nic)),
            (column::GENERATOR_CPU_MAX_CORE_PCT, peer_cpu.map(|cpu| cpu.max_core_pct)),
            (column::LINK_GBPS, self.link().map(|speed| speed.0)),
            ("window_s", Some(length.0)),
        ];
        evidence.metrics.extend(figures.into_iter().filter_map(|(name, figure)| {
            Some((name.to_owned(), figure.filter(|figure| figure.is_finite())?))
        }));
        evidence.details.extend(iommu.m_source.map(|source| (column::M_SOURCE.into(), source.to_string())));

        self.flag(
            Rates { asked: self.traffic.load.rate, sent: offered.map(Into::into), received: goodput.into() },
            evidence,
        );
        if peer_cpu.is_some_and(|cpu| cpu.max_core_pct >= SATURATED_PCT) {
            evidence.warnings.push("a core of the generator was saturated, so the generator may be the limit; see generator_cpu_max_core_pct".into());
        }
        if let Some(mode) = self.pair.generator.base.nic.iommu.filter(|mode| mode.translates()) {
            evidence.warnings.push(format!("the generator's own IOMMU is {mode}, so it may be the limit; generator.iommu = \"off\" rules that out"));
        }
        Ok(())
    }

    /// The slower end's speed. A software NIC's is made up, and limits nothing.
    fn link(&self) -> Option<Gbps> {
        let real = [&self.pair.dut, &self.pair.generator]
            .into_iter()
            .filter(|bench| !bench.host.machine.nic_is_software());
        real.filter_map(|bench| bench.base.nic.speed).reduce(|a, b| if b < a { b } else { a })
    }

    fn nic_counts(&self) -> Option<NicCounts> {
        let [open, close] = &self.window.dut;
        let (open, close) = open.nic.zip(close.nic)?;
        Some(NicCounts {
            rx_bytes: close.rx_bytes.checked_sub(open.rx_bytes)?,
            rx_packets: close.rx_packets.checked_sub(open.rx_packets)?,
            tx_bytes: close.tx_bytes.checked_sub(open.tx_bytes)?,
        })
    }

    fn drop_pct(&self, nic: NicCounts) -> Option<f64> {
        let [open, close] = self
            .window
            .dut
            .each_ref()
            .map(|edge| ethtool::dropped_packets(&self.pair.dut.host.machine.driver, &edge.statistics));
        let dropped = close?.checked_sub(open?)? as f64;
        Some(100.0 * dropped / (dropped + nic.rx_packets as f64))
    }

    fn iommu(&self, goodput: ByteRate, nic_traffic: ByteRate, evidence: &mut Evidence) -> IommuMetrics {
        let (dut, [open, close]) = (&self.pair.dut, &self.window.dut);
        let collector = match &*self.pair.counters {
            Ok(collector) => collector,
            Err(cause) => {
                // An IOMMU that is off has nothing to count, and no PMU.
                let is_expected = dut.host.config.counters == CounterChoice::None
                    || dut.base.nic.iommu == Some(IommuMode::Off);
                evidence.warnings.extend((!is_expected).then(|| no_counters(cause)));
                return IommuMetrics::default();
            }
        };
        evidence.details.insert(column::COUNTERS.into(), collector.name().into());
        let capture = Capture {
            job: self.samples,
            window: open.collector_lines + 1..close.collector_lines + 1,
            nic_traffic,
        };
        let rates = collector.rates(&capture, evidence).and_then(|rates| match dut.base.nic.iommu {
            Some(mode) if mode.translates() && rates.is_silent() => {
                Err(format!("{} counted nothing although the IOMMU is {mode}", collector.name()))
            }
            _ if close.collector_has_ended => {
                Err(format!("{} ended before the window did", collector.name()))
            }
            _ => Ok(rates),
        });
        let rates = rates
            .inspect_err(|cause| evidence.warnings.push(format!("misses and M are left empty: {cause}")));
        rates.unwrap_or_default().metrics(Some(goodput), &mut evidence.warnings)
    }
}
