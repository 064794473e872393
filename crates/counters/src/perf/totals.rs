//! Adds perf's readings up over intervals, and divides by their time.

use std::collections::HashMap;
use std::io::Read;

use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

use super::events::{Meaning, classify, combine};
use super::reading::ELAPSED_EVENT;
use super::{Count, Reading, TOOL, each_reading};
use crate::rates::MAX_PLAUSIBLE_RATE;
use crate::{CaptureError, IommuRates, LineWindow};

/// Keeps a file of other text from filling memory.
const MAX_EVENTS: usize = 100_000;
/// A last interval below this share of the one before it was ended early.
const FULL_INTERVAL: f64 = 0.9;

#[derive(Debug)]
pub struct PerfCapture {
    pub samples: usize,
    pub events: Vec<EventTotal>,
    /// The IOMMUs that the events belong to.
    pub units: Vec<Unit>,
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
    samples: usize,
    #[serde(skip)]
    implausible: bool,
}

#[derive(Debug)]
pub struct Unit {
    /// The PMU, after its socket where counts are per socket.
    pub name: String,
    pub rates: IommuRates,
}

/// Sums the complete samples that begin within `window`.
pub fn read(input: impl Read, window: LineWindow) -> Result<PerfCapture, CaptureError> {
    let mut totals = Totals { window, seconds: Some(0.0), ..Totals::default() };
    let cut_off = each_reading(input, |reading| totals.take(reading))?;
    totals.finish(cut_off)
}

type EventKey = (Option<String>, String);

#[derive(Default)]
struct Totals {
    window: LineWindow,
    /// The readings of the interval or run being read.
    sample: IndexMap<EventKey, Reading>,
    previous_end: f64,
    previous_span: Option<f64>,
    samples: usize,
    seconds: Option<f64>,
    events: IndexMap<EventKey, EventTotal>,
    multiplexed: bool,
}

impl Totals {
    fn take(&mut self, reading: Reading) -> Result<(), CaptureError> {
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
        if self.sample.len().max(self.events.len()) >= MAX_EVENTS {
            return Err(CaptureError::malformed(reading.line, "more distinct events than perf can count"));
        }
        self.sample.insert(key, reading);
        Ok(())
    }

    /// The length of the sample being read.
    fn span(&self) -> Option<f64> {
        let span = match self.sample.first()?.1.interval_end {
            // A stamp that goes back starts another capture in the same file.
            Some(end) if end <= self.previous_end => end,
            Some(end) => end - self.previous_end,
            None => {
                self.sample.values().find_map(elapsed).or_else(|| self.sample.values().find_map(enabled))?
            }
        };
        (span > 0.0).then_some(span)
    }

    fn end_sample(&mut self) {
        let span = self.span();
        let sample = std::mem::take(&mut self.sample);
        let Some((_, first)) = sample.first() else { return };
        self.previous_end = first.interval_end.unwrap_or_default();
        self.previous_span = first.interval_end.and(span);
        if !self.window.contains(&first.line) {
            return;
        }
        self.samples += 1;
        self.seconds = self.seconds.zip(span).map(|(total, span)| total + span);
        for (key, reading) in sample {
            let count = match reading.count {
                Count::Value(count) => Some(count),
                Count::NotSupported | Count::NotCounted => None,
            };
            self.multiplexed |= count.is_some() && reading.running_pct < 99.5;
            let total = self.events.entry(key).or_insert(EventTotal {
                event: reading.event,
                scope: reading.scope,
                count: Some(0.0),
                per_s: None,
                samples: 0,
                implausible: false,
            });
            total.count = total.count.zip(count).map(|(total, count)| total + count);
            total.samples += 1;
            // Checked here, since a long capture's mean can hide one wrapped counter.
            total.implausible |=
                count.zip(span).is_some_and(|(count, span)| count / span > MAX_PLAUSIBLE_RATE);
        }
    }

    fn finish(mut self, cut_off: bool) -> Result<PerfCapture, CaptureError> {
        let mut warnings = Vec::new();
        let lacks_events = self.sample.len() < self.events.len();
        let is_short =
            self.span().zip(self.previous_span).is_some_and(|(last, usual)| last < usual * FULL_INTERVAL);
        let is_wanted = self.sample.first().is_some_and(|(_, first)| self.window.contains(&first.line));
        if is_wanted && (cut_off || lacks_events) {
            warnings.push("the capture is cut off; its incomplete end was dropped".to_owned());
        } else if is_wanted && is_short {
            warnings.push("the last interval is short, and was dropped".to_owned());
        }
        if !lacks_events && !is_short {
            self.end_sample();
        }
        if self.samples == 0 {
            return Err(CaptureError::NoSamples(TOOL));
        }
        if self.multiplexed {
            warnings.push(
                "some events shared a counter, so perf estimated their counts from part of the time".into(),
            );
        }
        if self.seconds.is_none() {
            warnings.push(
                "the capture does not say how long it ran, so it gives no rates; record with -I 1000".into(),
            );
        }
        let mut events = self.events.into_values().collect_vec();
        for total in &mut events {
            total.count = total.count.filter(|_| total.samples == self.samples);
            total.per_s = total.count.zip(self.seconds).map(|(count, seconds)| count / seconds);
        }
        let units = group_by_unit(&events, &mut warnings);
        Ok(PerfCapture { samples: self.samples, events, units, warnings })
    }
}

fn elapsed(reading: &Reading) -> Option<f64> {
    match reading.count {
        Count::Value(ns) if reading.event == ELAPSED_EVENT => Some(ns / 1e9),
        _ => None,
    }
}

/// How long an event was enabled. perf adds that up over CPUs, so it is the elapsed time only for a
/// PMU that counts on one.
fn enabled(reading: &Reading) -> Option<f64> {
    let pmu = classify(&reading.event).0?;
    let on_one_cpu = ["dmar", "amd_iommu_", "smmuv3_pmcg_"]
        .iter()
        .any(|family| pmu.strip_prefix(family).is_some_and(|number| !number.is_empty()));
    (on_one_cpu && reading.running_pct > 0.0)
        .then_some(reading.running_ns? / 1e9 * 100.0 / reading.running_pct)
}

fn group_by_unit(events: &[EventTotal], warnings: &mut Vec<String>) -> Vec<Unit> {
    let mut units: IndexMap<String, HashMap<Meaning, Option<f64>>> = IndexMap::new();
    for total in events {
        let (pmu, Some(meaning)) = classify(&total.event) else { continue };
        if total.count.is_none() {
            warnings.push(format!("perf did not count `{}`", total.event));
        } else if total.implausible {
            warnings.push(format!(
                "`{}` is implausible, at more than 1e10 a second, and was left out",
                total.event
            ));
        }
        let rate = total.per_s.filter(|_| !total.implausible);
        let name = total.scope.iter().cloned().chain([pmu.unwrap_or_else(|| "all PMUs".into())]).join("/");
        let meanings = units.entry(name).or_default();
        let rate = match meanings.get(&meaning) {
            None => rate,
            Some(earlier) if meaning.adds_up() => earlier.zip(rate).map(|(earlier, rate)| earlier + rate),
            Some(_) => {
                warnings.push(format!(
                    "`{}` counts what another event of its PMU does; neither is used",
                    total.event
                ));
                None
            }
        };
        meanings.insert(meaning, rate);
    }
    let unit = |(name, meanings): (String, HashMap<Meaning, Option<f64>>)| {
        let counted = meanings.into_iter().filter_map(|(meaning, rate)| Some((meaning, rate?))).collect();
        Unit { name, rates: combine(&counted) }
    };
    units.into_iter().map(unit).collect()
}
