//! Adds perf's readings up over intervals, and divides by their time.

use std::io::Read;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::events::{classify, is_amd_event};
use super::reading::ELAPSED_EVENT;
use super::running_totals::{Counts, Trend, classify_counts};
use super::units::group_by_unit;
use super::{Count, Reading, TOOL, Unit, each_reading};
use crate::exponent::rounding_warning;
use crate::rates::MAX_PLAUSIBLE_RATE;
use crate::{CaptureError, LineWindow};

/// Keeps a file of other text from filling memory.
const MAX_EVENTS: usize = 100_000;
/// A last interval below this share of the one before it was ended early.
const FULL_INTERVAL: f64 = 0.9;
/// An event that ran for less than this share of the time took turns with others.
const FULL_RUNNING_PCT: f64 = 99.5;

#[derive(Debug)]
pub struct PerfCapture {
    pub samples: usize,
    pub events: Vec<EventTotal>,
    /// The IOMMUs that the events belong to.
    pub units: Vec<Unit>,
    /// Whether it has AMD's counts for intervals. An excerpt may be too short to tell what those are.
    pub may_hold_running_totals: bool,
    pub warnings: Vec<String>,
}

/// One event over all samples. It has no count if any sample lacks one.
#[derive(Debug, Clone, Serialize)]
pub struct EventTotal {
    pub event: String,
    pub scope: Option<String>,
    pub count: Option<f64>,
    pub per_s: Option<f64>,
    #[serde(skip)]
    pub(super) is_implausible: bool,
}

/// Sums the complete samples that begin within `window`.
pub fn read(input: impl Read, window: LineWindow) -> Result<PerfCapture, CaptureError> {
    let mut totals = Totals { window, ..Totals::default() };
    let cut_off = each_reading(input, |reading| totals.add(reading))?;
    totals.finish(cut_off)
}

type EventKey = (Option<String>, String);

/// An event's counts, added up over the samples that had one.
#[derive(Default)]
struct Sum {
    samples: usize,
    count: f64,
    /// This is checked for each sample, since a long capture's mean can hide one wrapped counter.
    is_implausible: bool,
}

impl Sum {
    fn add(&mut self, count: f64, seconds: Option<f64>) {
        self.samples += 1;
        self.count += count;
        self.is_implausible |= seconds.is_some_and(|seconds| count / seconds > MAX_PLAUSIBLE_RATE);
    }
}

/// Only the whole capture shows whether an event's counts are running totals, so both sums are kept.
#[derive(Default)]
struct EventSums {
    as_printed: Sum,
    of_rises: Sum,
    seconds: f64,
}

#[derive(Default)]
struct Totals {
    window: LineWindow,
    /// The readings of the interval or run being read.
    sample: IndexMap<EventKey, Reading>,
    previous_end: f64,
    previous_span: Option<f64>,
    samples: usize,
    lacks_times: bool,
    events: IndexMap<EventKey, EventSums>,
    /// The trends of the events that may be running totals, also from outside the window.
    trends: IndexMap<EventKey, Trend>,
    multiplexed: bool,
    max_exponent_digits: Option<usize>,
}

impl Totals {
    fn add(&mut self, reading: Reading) -> Result<(), CaptureError> {
        let key = (reading.scope.clone(), reading.event.clone());
        let current_end = self.sample.first().map(|(_, first)| first.interval_end);
        let repeated = self.sample.contains_key(&key);
        if reading.event == ELAPSED_EVENT
            && reading.interval_end.is_none()
            && (repeated || current_end.flatten().is_some())
        {
            return Ok(());
        }
        if repeated && reading.interval_end.is_some() && current_end == Some(reading.interval_end) {
            let problem =
                format!("`{}` appears twice in one interval; give each event its own name=", reading.event);
            return Err(CaptureError::malformed(reading.line, problem));
        }
        if repeated || current_end.is_some_and(|end| end != reading.interval_end) {
            self.end_sample();
        }
        if self.sample.len().max(self.events.len()).max(self.trends.len()) >= MAX_EVENTS {
            return Err(CaptureError::malformed(reading.line, "more distinct events than perf can count"));
        }
        self.max_exponent_digits = self.max_exponent_digits.max(reading.rounded_to_digits);
        self.sample.insert(key, reading);
        Ok(())
    }

    /// Whether the interval being read is the first of another capture in the same file. Its stamp then
    /// goes back, or has moved far less than its events ran.
    fn starts_anew(&self) -> bool {
        let Some((_, first)) = self.sample.first() else { return false };
        let Some(end) = first.interval_end else { return false };
        let ran = enabled_seconds(first).unwrap_or_default();
        end <= self.previous_end || (end - self.previous_end < ran / 2.0 && ran > end * FULL_INTERVAL)
    }

    /// Returns the length of the sample being read.
    fn span(&self) -> Option<f64> {
        let span = match self.sample.first()?.1.interval_end {
            Some(end) if self.starts_anew() => end,
            Some(end) => end - self.previous_end,
            None => self
                .sample
                .values()
                .find_map(elapsed_seconds)
                .or_else(|| self.sample.values().find_map(enabled_seconds))?,
        };
        (span > 0.0).then_some(span)
    }

    fn end_sample(&mut self) {
        let span = self.span();
        if self.starts_anew() {
            self.trends.values_mut().for_each(Trend::restart);
        }
        let sample = std::mem::take(&mut self.sample);
        let Some((_, first)) = sample.first() else { return };
        self.previous_end = first.interval_end.unwrap_or_default();
        self.previous_span = first.interval_end.and(span);
        let is_wanted = self.window.contains(&first.line);
        self.samples += usize::from(is_wanted);
        self.lacks_times |= is_wanted && span.is_none();
        for (key, reading) in sample {
            let count = reading.count.value();
            let rise = count
                .filter(|_| may_be_running_total(&reading))
                .map(|count| self.trends.entry(key.clone()).or_default().follow(count));
            if !is_wanted {
                continue;
            }
            // perf starts and stops a run's events one by one, and can lose its CPU in between.
            let own_seconds = enabled_seconds(&reading).filter(|_| reading.interval_end.is_none());
            let seconds = own_seconds.filter(|seconds| *seconds > 0.0).or(span);
            let sums = self.events.entry(key).or_default();
            sums.seconds += seconds.unwrap_or_default();
            if let Some(count) = count {
                self.multiplexed |= reading.running_pct < FULL_RUNNING_PCT;
                sums.as_printed.add(count, seconds);
                sums.of_rises.add(rise.unwrap_or(count), seconds);
            }
        }
    }

    /// Ends the last sample, unless it is incomplete or short.
    fn end_last_sample(&mut self, cut_off: bool, warnings: &mut Vec<String>) {
        let lacks_events = self.sample.len() < self.events.len();
        let share = self.span().zip(self.previous_span).map(|(last, usual)| last / usual);
        let short_share = share.filter(|share| *share < FULL_INTERVAL);
        let is_wanted = self.sample.first().is_some_and(|(_, first)| self.window.contains(&first.line));
        if is_wanted && (cut_off || lacks_events) {
            warnings.push("the capture is cut off; its incomplete end was dropped".to_owned());
        } else if is_wanted && short_share.is_some() {
            warnings.push("the last interval is short, and was dropped".to_owned());
        }
        match short_share {
            None if !lacks_events => self.end_sample(),
            Some(share) if !self.starts_anew() => {
                for (key, reading) in &self.sample {
                    if let (Some(trend), Some(count)) = (self.trends.get_mut(key), reading.count.value()) {
                        trend.follow_short(count, share);
                    }
                }
            }
            _ => {}
        }
    }

    fn finish(mut self, cut_off: bool) -> Result<PerfCapture, CaptureError> {
        let mut warnings = Vec::new();
        self.end_last_sample(cut_off, &mut warnings);
        if self.samples == 0 {
            return Err(CaptureError::NoSamples(TOOL));
        }
        if self.multiplexed {
            warnings.push(
                "some events shared a counter, so perf estimated their counts from part of the time".into(),
            );
        }
        if self.lacks_times {
            warnings.push(
                "the capture does not say how long it ran, so it gives no rates; record with -I 1000".into(),
            );
        }
        warnings.extend(rounding_warning(self.max_exponent_digits));
        let amd_counts = classify_counts(&self.trends.values().collect_vec());
        match amd_counts {
            Counts::ForEachInterval => {}
            Counts::RunningTotals => warnings.push(
                "AMD's counts are running totals, as its driver gives them since Linux 5.13, so their differences were taken".into(),
            ),
            Counts::Unclear => warnings.push(
                "AMD's counts never fall, so they may be running totals, as its driver gives them since Linux 5.13, and were left out; record without -I".into(),
            ),
        }
        let total = |(key, sums): (&EventKey, &EventSums)| {
            let counts = if self.trends.contains_key(key) { amd_counts } else { Counts::ForEachInterval };
            let sum = if counts == Counts::RunningTotals { &sums.of_rises } else { &sums.as_printed };
            let count = (sum.samples == self.samples).then_some(sum.count);
            let has_rate = !self.lacks_times && counts != Counts::Unclear;
            EventTotal {
                event: key.1.clone(),
                scope: key.0.clone(),
                count,
                per_s: count.filter(|_| has_rate).map(|count| count / sums.seconds),
                is_implausible: sum.is_implausible,
            }
        };
        let events = self.events.iter().map(total).collect_vec();
        let units = group_by_unit(&events, &mut warnings);
        let may_hold_running_totals = !self.trends.is_empty();
        Ok(PerfCapture { samples: self.samples, events, units, may_hold_running_totals, warnings })
    }
}

/// AMD's driver clears the counter whenever an event gets its turn, so multiplexed counts are right.
fn may_be_running_total(reading: &Reading) -> bool {
    reading.interval_end.is_some() && reading.running_pct >= FULL_RUNNING_PCT && is_amd_event(&reading.event)
}

/// Returns the seconds of perf's own event for elapsed time.
fn elapsed_seconds(reading: &Reading) -> Option<f64> {
    match reading.count {
        Count::Value(ns) if reading.event == ELAPSED_EVENT => Some(ns / 1e9),
        _ => None,
    }
}

/// Returns how long an event was enabled. perf adds that up over CPUs, so it is the elapsed time only for a
/// PMU that counts on one.
fn enabled_seconds(reading: &Reading) -> Option<f64> {
    let pmu = classify(&reading.event).0?;
    let on_one_cpu = ["dmar", "amd_iommu_", "smmuv3_pmcg_"]
        .iter()
        .any(|family| pmu.strip_prefix(family).is_some_and(|number| !number.is_empty()));
    (on_one_cpu && reading.running_pct > 0.0)
        .then_some(reading.running_ns? / 1e9 * 100.0 / reading.running_pct)
}
