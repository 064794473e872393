//! The measured window: when the hosts' counters are read.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::Role;
use tokio::join;
use tokio::time::Instant;

use super::LabSession;
use super::snapshot::{CounterSnapshot, Moment, read_edge};
use super::traffic::Traffic;
use crate::base::error::both;
use crate::base::interrupt;
use crate::config::Experiment;
use crate::host::{Activity, KEEPALIVE};
use crate::shell::Command;
use crate::testbed::TrialOutput;
use crate::workload::Goodput;

/// How long a collector may take to deliver its first sample.
pub(super) const COLLECTOR_START: Duration = Duration::from_secs(30);
const TICK: Duration = Duration::from_secs(1);
/// How long before an edge the processes are listed, so that the trial does not wait for that.
const LISTING_LEAD: Duration = Duration::from_millis(40);

pub(super) struct Window {
    /// The DUT's and the generator's: at the opening, about each second, and at the close.
    edges: Vec<(CounterSnapshot, CounterSnapshot)>,
    /// Likewise from before the traffic started, if that is iperf's UDP.
    pub before_traffic: Option<(CounterSnapshot, CounterSnapshot)>,
    /// The DUT's, then the generator's, each from about both edges. At most one listing lies within the window.
    pub activity: [[Activity; 2]; 2],
}

/// The time between two of a window's edges.
#[derive(Clone, Copy)]
pub(super) struct Span<'a> {
    pub dut: [&'a CounterSnapshot; 2],
    pub generator: [&'a CounterSnapshot; 2],
    /// Their places in the window.
    pub places: [usize; 2],
}

/// At least three samples in a window, and at most a second each.
pub(super) fn sample_interval(window: Duration) -> Duration {
    window.div_f64(window.as_secs_f64().ceil().max(3.0)).max(Duration::from_millis(100))
}

impl Window {
    /// Opens once the traffic is `warm`. `interval` is that of a collector which runs on the DUT.
    pub async fn observe(
        pair: &mut LabSession<'_>,
        traffic: &Traffic,
        experiment: &Experiment,
        warm: Instant,
        interval: Option<Duration>,
        evidence: &mut TrialOutput,
    ) -> Result<Self> {
        // A meter counts from its start, so the window must open at once.
        let early = if traffic.has_meters() {
            None
        } else {
            Some(pair.activity_ahead_of(warm, "open", evidence).await?)
        };
        let lists_in_time = early.is_some() && Instant::now() < warm;
        pair.idle_until(warm).await?;
        let (first, opened) =
            pair.edge(Moment::Open, 0, traffic, interval.map(|_| COLLECTOR_START), evidence).await?;
        let before = match early {
            Some(listed) => listed,
            None => pair.activity("open", evidence).await?,
        };
        // Waking half a sample early lets the closing edge wait for the sample that ends the window.
        let interval = interval.filter(|_| first.0.collector_lines > 0);
        let end = opened + experiment.duration().saturating_sub(interval.unwrap_or_default() / 2);
        let (mut edges, mut cost) = (vec![first], Duration::ZERO);
        // The steps show a stall, so they are read even if no series is kept.
        loop {
            // A host that is slow to answer is asked less often, and not so late that the window overruns.
            let next = opened + TICK * ((opened.elapsed() + cost * 3).as_secs() as u32 + 1);
            if next + (TICK / 4).max(cost * 2) > end {
                break;
            }
            pair.idle_until(next).await?;
            edges.push(pair.edge(Moment::Within, edges.len(), traffic, None, evidence).await?.0);
            cost = next.elapsed();
        }
        let early =
            if lists_in_time { Some(pair.activity_ahead_of(end, "close", evidence).await?) } else { None };
        pair.idle_until(end).await?;
        edges.push(
            pair.edge(Moment::Close, edges.len(), traffic, interval.map(|interval| interval * 2), evidence)
                .await?
                .0,
        );
        let after = match early {
            Some(listed) => listed,
            None => pair.activity("close", evidence).await?,
        };
        Ok(Self { edges, before_traffic: None, activity: [[before.0, after.0], [before.1, after.1]] })
    }

    pub fn whole(&self) -> Span<'_> {
        self.between(0, usize::MAX)
    }

    /// From each edge to the next.
    pub fn steps(&self) -> impl Iterator<Item = Span<'_>> {
        (1..self.edges.len()).map(|place| self.between(place - 1, place))
    }

    /// A place past the last edge stands for the last.
    pub fn between(&self, from: usize, to: usize) -> Span<'_> {
        let places = [from, to].map(|place| place.min(self.edges.len() - 1));
        Span {
            dut: places.map(|place| &self.edges[place].0),
            generator: places.map(|place| &self.edges[place].1),
            places,
        }
    }
}

impl LabSession<'_> {
    pub(super) async fn idle_until(&mut self, end: Instant) -> Result<()> {
        while end.saturating_duration_since(Instant::now()) > KEEPALIVE + KEEPALIVE / 4 {
            interrupt::sleep(KEEPALIVE).await?;
            let nothing = || Command::new("keep the connection", "true").limit(Duration::from_secs(20));
            both(join!(self.dut.host.run(nothing()), self.generator.host.run(nothing())))?;
        }
        interrupt::sleep(end.saturating_duration_since(Instant::now())).await
    }

    /// The hosts' counts before iperf sends datagrams, with which its own total can be compared.
    pub(super) async fn edges_before(
        &mut self,
        traffic: &Traffic,
        evidence: &mut TrialOutput,
    ) -> Result<Option<(CounterSnapshot, CounterSnapshot)>> {
        if !traffic.load.is_iperf() || traffic.arrangement.goodput == Goodput::Streams {
            return Ok(None);
        }
        Ok(Some(self.edge(Moment::Before, 0, traffic, None, evidence).await?.0))
    }

    /// The DUT's edge with the generator's, and about when the DUT's was read.
    async fn edge(
        &mut self,
        moment: Moment,
        place: usize,
        traffic: &Traffic,
        patience: Option<Duration>,
        evidence: &mut TrialOutput,
    ) -> Result<((CounterSnapshot, CounterSnapshot), Instant)> {
        let asked_at = Instant::now();
        let dut = async {
            let output = read_edge(&mut self.dut, moment, traffic, patience.unwrap_or_default()).await?;
            if moment != Moment::Before {
                self.counters.iter_mut().for_each(|collector| collector.mark_edge(place));
            }
            Ok((output, patience.map_or(asked_at, |_| Instant::now())))
        };
        let generator = read_edge(&mut self.generator, moment, traffic, Duration::ZERO);
        // An edge that waits for a sample lies where that ends, and the generator's must follow it there.
        let ((dut, read_at), generator) =
            if patience.is_some() { (dut.await?, generator.await?) } else { both(join!(dut, generator))? };
        let edges = [(&self.dut, dut), (&self.generator, generator)].map(|(session, output)| {
            *evidence.raw.entry(format!("{}.window-{moment}.txt", session.role())).or_default() += &output;
            CounterSnapshot::of(session, &output)
        });
        Ok((both(edges.into())?, read_at))
    }

    async fn activity_ahead_of(
        &mut self,
        due: Instant,
        edge: &str,
        evidence: &mut TrialOutput,
    ) -> Result<(Activity, Activity)> {
        self.idle_until(due.checked_sub(LISTING_LEAD).unwrap_or(due)).await?;
        self.activity(edge, evidence).await
    }

    async fn activity(&mut self, edge: &str, evidence: &mut TrialOutput) -> Result<(Activity, Activity)> {
        let (dut, generator) = both(join!(self.dut.host.activity(), self.generator.host.activity()))?;
        for (role, activity) in [(Role::Dut, &dut), (Role::Generator, &generator)] {
            evidence.raw.insert(format!("{role}.tasks-{edge}.txt"), activity.raw.clone());
        }
        Ok((dut, generator))
    }
}
