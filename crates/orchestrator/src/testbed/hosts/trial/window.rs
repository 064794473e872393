//! Reads both hosts' counters at the edges of the measured window, and about each second in between.

use std::time::Duration;

use anyhow::Result;
use iommu_lab_types::{Role, Seconds};
use itertools::Itertools;
use tokio::join;
use tokio::time::Instant;

use super::host_pair::HostPair;
use super::snapshot::{check_snapshot, read_counters};
use super::traffic::Traffic;
use crate::base::error::both;
use crate::base::raw_files::RawFiles;
use crate::collector::{COUNTERS_JOB, Sampler};
use crate::measure::delays::{STEP, Timing};
use crate::measure::file_names::{self, Moment};

/// How long a collector may take to deliver its first sample.
pub(super) const COLLECTOR_START: Duration = Duration::from_secs(30);
/// The processes are listed this long before an edge of the window, so that the trial does not wait for that.
const LISTING_LEAD: Duration = Duration::from_millis(40);
/// An edge is read at most this often. If the last reading is held up too, `measure` rejects the trial.
const READINGS_PER_EDGE: usize = 3;

/// Returns the time between a collector's samples: at most a second, and at least three to a window.
pub(super) fn sample_interval(window: Duration) -> Duration {
    window.div_f64(window.as_secs_f64().ceil().max(3.0)).max(Duration::from_millis(100))
}

/// Writes the window's snapshots and lists of processes into `files`.
pub(super) struct WindowReader<'a> {
    pub hosts: HostPair<'a>,
    pub traffic: &'a Traffic,
    /// The collectors that sample during the window.
    pub samplers: Vec<&'a mut Box<dyn Sampler>>,
    pub files: &'a mut RawFiles,
}

/// What the rest of the window needs to know about a snapshot.
#[derive(Clone)]
struct Taken {
    /// About when the DUT's counters were read.
    at: Instant,
    /// Whether the job of the IOMMU's counters had written anything.
    has_samples: bool,
    /// How long after `at` the last host answered.
    cost: Duration,
    /// How long each host took, the DUT first.
    timings: Vec<Timing>,
}

impl Taken {
    fn should_be_repeated(&self, earlier: &[Taken], window: Duration) -> bool {
        let window = Seconds(window.as_secs_f64());
        self.timings.iter().enumerate().any(|(host, timing)| {
            let others = earlier.iter().filter_map(|taken| taken.timings.get(host).copied()).collect_vec();
            timing.reading_delay(&others, window).calls_for_another_reading()
                || timing.answer_delay(&others, window).calls_for_another_reading()
        })
    }
}

/// When and how a snapshot is to be taken.
#[derive(Clone, Copy)]
struct Request {
    moment: Moment,
    /// Its place among the window's snapshots.
    index: usize,
    due: Instant,
    /// If this is set, the DUT first waits up to that long for the next sample of its IOMMU's counters.
    sample_wait: Option<Duration>,
}

impl Request {
    fn now(moment: Moment) -> Self {
        Self { moment, index: 0, due: Instant::now(), sample_wait: None }
    }
}

impl WindowReader<'_> {
    /// Takes a snapshot before any datagram is sent, if the tool's own total can be compared with it.
    pub async fn read_before_traffic(&mut self) -> Result<()> {
        if self.traffic.reports_its_datagrams() {
            self.snapshot(Request::now(Moment::Before)).await?;
        }
        Ok(())
    }

    /// Opens the window at `warm_at`, and returns once it has closed. If the IOMMU's counters have a job,
    /// each edge waits for one of its samples, so that the window holds whole samples.
    pub async fn read_window(
        &mut self,
        warm_at: Instant,
        duration: Duration,
        has_counters_job: bool,
    ) -> Result<()> {
        // A meter counts from its start, so with one the window must open at once.
        let lists_ahead = !self.traffic.has_meters();
        if lists_ahead {
            self.list_tasks_ahead_of(warm_at, Moment::Open).await?;
        }
        // A host that took longer than the lead to list its processes would delay the close too.
        let lists_ahead_of_close = lists_ahead && Instant::now() < warm_at;
        self.hosts.idle_until(warm_at).await?;
        let sample_wait = has_counters_job.then_some(COLLECTOR_START);
        let opening =
            self.read_edge(Request { sample_wait, ..Request::now(Moment::Open) }, &[], duration).await?;
        if !lists_ahead {
            self.list_tasks(Moment::Open).await?;
        }

        // Waking half a sample early lets the last snapshot wait for the sample that ends the window.
        let interval = (has_counters_job && opening.has_samples).then(|| sample_interval(duration));
        // A host that answered very late may have been read late too, which must not use up the window.
        let opened_at = opening.at + opening.cost.saturating_sub(duration / 4);
        let end = opened_at + duration.saturating_sub(interval.unwrap_or_default() / 2);
        let steps = self.read_steps(opened_at, opening.cost, end).await?;
        let so_far = [vec![opening], steps].concat();

        let closing = Request {
            moment: Moment::Close,
            index: so_far.len(),
            due: end.max(Instant::now()),
            sample_wait: interval.map(|interval| interval * 2),
        };
        if lists_ahead_of_close {
            self.list_tasks_ahead_of(end, Moment::Close).await?;
        }
        self.hosts.idle_until(end).await?;
        self.read_edge(closing, &so_far, duration).await?;
        if !lists_ahead_of_close {
            self.list_tasks(Moment::Close).await?;
        }
        for sampler in &self.samplers {
            sampler.keep_samples(self.files);
        }
        Ok(())
    }

    /// Takes the snapshot that follows those of the window `so_far`, and takes it again if a host was held up
    /// meanwhile. A slow host is read twice at the opening, since one reading cannot tell it from a stalled one.
    async fn read_edge(&mut self, request: Request, so_far: &[Taken], window: Duration) -> Result<Taken> {
        let mut earlier = so_far.to_vec();
        let mut taken = self.snapshot(request).await?;
        for _ in 1..READINGS_PER_EDGE {
            if !taken.should_be_repeated(&earlier, window) {
                break;
            }
            earlier.push(taken);
            taken = self.snapshot(Request { due: Instant::now(), ..request }).await?;
        }
        Ok(taken)
    }

    /// Takes the snapshots within the window. They show a stall, so they are taken even if no series is kept.
    async fn read_steps(
        &mut self,
        opened_at: Instant,
        opening_cost: Duration,
        end: Instant,
    ) -> Result<Vec<Taken>> {
        let mut steps = Vec::new();
        let mut last_cost = opening_cost;
        let mut lasting_cost = Duration::ZERO;
        loop {
            // A host that is slow to answer is asked less often, and not so late that the window overruns.
            let due = opened_at + STEP * ((opened_at.elapsed() + lasting_cost * 3).as_secs() as u32 + 1);
            if due + (STEP / 4).max(lasting_cost * 2) > end {
                return Ok(steps);
            }
            self.hosts.idle_until(due).await?;
            let request = Request { moment: Moment::Within, index: steps.len() + 1, due, sample_wait: None };
            steps.push(self.snapshot(request).await?);
            // One late answer does not make a host slow, and the steps after it show whether it was frozen.
            let cost = due.elapsed();
            lasting_cost = cost.min(last_cost);
            last_cost = cost;
        }
    }

    /// Reads both hosts' counters.
    async fn snapshot(&mut self, request: Request) -> Result<Taken> {
        let Request { moment, index, due, sample_wait } = request;
        let asked_at = Instant::now();
        let overdue = asked_at - due;
        let on_dut = async {
            let text =
                read_counters(self.hosts.dut, self.traffic, moment, sample_wait.unwrap_or_default(), overdue)
                    .await?;
            if moment != Moment::Before {
                self.samplers.iter_mut().for_each(|sampler| sampler.mark_snapshot(index));
            }
            Ok((text, if sample_wait.is_some() { Instant::now() } else { asked_at }))
        };
        let on_generator = async {
            let Some(generator) = &mut self.hosts.generator else { return Ok(None) };
            read_counters(generator, self.traffic, moment, Duration::ZERO, overdue).await.map(Some)
        };
        // A snapshot that waits for a sample lies where that ends, and the generator's must follow it there.
        let ((dut_text, at), generator_text) = if sample_wait.is_some() {
            (on_dut.await?, on_generator.await?)
        } else {
            both(join!(on_dut, on_generator))?
        };
        let cost = at.elapsed();
        self.files.append(file_names::snapshots(Role::Dut, moment), &dut_text);
        if let Some(text) = &generator_text {
            self.files.append(file_names::snapshots(Role::Generator, moment), text);
        }
        let dut = check_snapshot(self.hosts.dut, &dut_text)?;
        let mut timings = vec![dut.timing];
        if let (Some(generator), Some(text)) = (&self.hosts.generator, &generator_text) {
            timings.push(check_snapshot(generator, text)?.timing);
        }
        Ok(Taken { at, has_samples: dut.sample_lines(COUNTERS_JOB) > 0, cost, timings })
    }

    async fn list_tasks_ahead_of(&mut self, edge: Instant, moment: Moment) -> Result<()> {
        self.hosts.idle_until(edge.checked_sub(LISTING_LEAD).unwrap_or(edge)).await?;
        self.list_tasks(moment).await
    }

    async fn list_tasks(&mut self, moment: Moment) -> Result<()> {
        let (dut, generator) = self.hosts.on_each(async |host| host.inspect().activity().await).await?;
        self.files.insert(file_names::tasks(Role::Dut, moment), dut.raw);
        if let Some(generator) = generator {
            self.files.insert(file_names::tasks(Role::Generator, moment), generator.raw);
        }
        Ok(())
    }
}
