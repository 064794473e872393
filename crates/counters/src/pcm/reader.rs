//! Cuts pcm-iio's output into samples and sums the complete ones.

use std::io::Read;

use indexmap::IndexMap;
use iommu_lab_types::{ByteRate, PciAddress};
use itertools::Itertools;

use super::columns::Coverage;
use super::layout::{Layout, NameCells, Precision, normalised, parse_value, split};
use super::timing::{Clock, Slices, TimedCount, possible_inflation};
use super::{PcmCapture, Stack, TOOL, failure};
use crate::exponent::rounding_warning;
use crate::lines::{Line, each_line};
use crate::{CaptureError, LineWindow};

/// This is far more than sixteen sockets have. It keeps a file of other text from filling memory.
const MAX_STACKS: usize = 1024;
const MAX_EVENTS: usize = 256;

pub(super) fn read(input: impl Read, window: LineWindow) -> Result<PcmCapture, CaptureError> {
    let mut reader = Reader { window, ..Reader::default() };
    each_line(input, |line| reader.read_line(&line))?;
    reader.finish()
}

/// One stack's values.
#[derive(Clone, Default)]
struct Sums {
    /// Each event's sum over the stack's parts. An event that no row held is `None`.
    by_event: Vec<Option<f64>>,
    busiest_part_bytes: f64,
}

#[derive(Default)]
struct Sample {
    first_line: u64,
    rows: usize,
    /// The number of values under PCM's own columns, and under others.
    known_cells: usize,
    unknown_cells: usize,
    cut_off: bool,
    /// When it was printed, and when the sample before it was.
    clock: Option<Clock>,
    previous_clock: Option<Clock>,
    previous_first_line: u64,
    /// Each stack's values, in the order of `Reader::stacks`.
    sums: Vec<Sums>,
}

#[derive(Default)]
struct Reader {
    window: LineWindow,
    layout: Option<Layout>,
    /// The CSV header that `layout` is from. Each sample repeats it.
    header: String,
    stacks: Vec<Stack>,
    /// The stack that the last row, or the screen table's last header, named.
    current: usize,
    table_socket: Option<u32>,
    sample: Sample,
    /// The number and the sums of the samples of each size, in rows and cells. Only the samples of the
    /// largest size are complete.
    totals: IndexMap<(usize, usize), (usize, Vec<Sums>)>,
    cut_off_samples: usize,
    /// The clock on the line before, with that line's number.
    pending_clock: Option<(u64, Clock)>,
    late_samples: Vec<LineWindow>,
    /// The overrun and each stack's values of the samples that have a clock and were on time.
    timed_samples: Vec<(Slices, Vec<Sums>)>,
    is_timed: bool,
    truncated_values: bool,
    max_exponent_digits: Option<usize>,
    tool_failure: Option<CaptureError>,
}

impl Reader {
    fn read_line(&mut self, line: &Line<'_>) -> Result<(), CaptureError> {
        let text = line.text;
        if text == self.header {
            self.begin_sample(line.number);
            return Ok(());
        }
        if let Some(layout) = self.layout.take() {
            let was_row = self.read_row(&layout, line);
            self.layout = Some(layout);
            if was_row? {
                return Ok(());
            }
        }
        if !line.ended && self.layout.is_some() {
            // Half a header would read as a change of columns.
            return Ok(());
        }
        if let Some(clock) = Clock::parse(text) {
            self.pending_clock = Some((line.number, clock));
        } else if let Some(layout) = Layout::of_csv(line.untrimmed) {
            self.set_layout(layout, line.number)?;
            self.header = text.to_owned();
            self.begin_sample(line.number);
        } else if let Some((layout, name)) = Layout::of_table(text) {
            self.set_layout(layout, line.number)?;
            self.select_stack(self.table_socket.unwrap_or_default(), &name, line.number)?;
        } else if let Some(socket) = socket_number(text) {
            if self.table_socket.is_none_or(|previous| socket <= previous) {
                self.begin_sample(line.number);
            }
            self.table_socket = Some(socket);
        } else if let Some(device) = device_line(text) {
            if let Some(stack) = self.stacks.get_mut(self.current) {
                add_if_new(&mut stack.devices, device);
            }
        } else if self.tool_failure.is_none() {
            self.tool_failure = failure(text);
        }
        Ok(())
    }

    /// Takes the layout of a header. Every later header must agree with the first.
    fn set_layout(&mut self, layout: Layout, line: u64) -> Result<(), CaptureError> {
        match &self.layout {
            Some(known) if known.agrees_with(&layout) => {}
            Some(_) => {
                let problem = "the columns change here; split the file into its captures";
                return Err(CaptureError::malformed(line, problem));
            }
            None if layout.events.len() > MAX_EVENTS
                || !layout.events.iter().map(|event| &event.name).all_unique() =>
            {
                return Err(CaptureError::malformed(line, "the header repeats a column or has too many"));
            }
            None => self.layout = Some(layout),
        }
        self.header.clear();
        Ok(())
    }

    /// Adds a row of values to the sample. Returns false if the line is something else.
    fn read_row(&mut self, layout: &Layout, line: &Line<'_>) -> Result<bool, CaptureError> {
        let cells =
            split(if layout.delimiter == "\t" { line.untrimmed } else { line.text }, &layout.delimiter);
        let is_part = |cell: &&str| {
            cell.strip_prefix("Part").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        if !cells.get(layout.part).is_some_and(is_part) {
            if cells.iter().any(is_part) {
                let problem = "the row's cells do not line up with the header";
                return Err(CaptureError::malformed(line.number, problem));
            }
            return Ok(false);
        }
        // If the header has lost a name, the values before these are under the wrong ones.
        let surplus = cells.iter().skip(layout.width).filter_map(|cell| parse_value(cell)).count();
        if surplus > 0 {
            let names = layout.events.len();
            let problem = format!("{} values under {names} event names", names + surplus);
            return Err(CaptureError::malformed(line.number, problem));
        }
        // Without a line end, the last value may have lost digits; only a 0 cannot have.
        let ends_in_a_value =
            || layout.events.iter().any(|event| event.is_known() && event.cell + 1 == cells.len());
        if !line.ended && ends_in_a_value() && !matches!(cells.last(), Some(&("0" | ""))) {
            self.sample.cut_off = true;
            return Ok(true);
        }
        if let Some(names) = &layout.names {
            self.select_stack_of_row(names, &cells, line.number)?;
        }
        self.add_values(layout, &cells, line.number)?;
        Ok(true)
    }

    /// Makes the stack that a row of CSV names the current one.
    fn select_stack_of_row(
        &mut self,
        names: &NameCells,
        cells: &[&str],
        line: u64,
    ) -> Result<(), CaptureError> {
        let socket = cells.get(names.socket).and_then(|cell| socket_number(cell));
        let socket = socket.ok_or_else(|| CaptureError::malformed(line, "the row names no socket"))?;
        let name = cells.get(names.stack).filter(|name| !name.is_empty());
        let name = *name.ok_or_else(|| CaptureError::malformed(line, "the row names no stack"))?;
        // Most rows are further parts of the stack before, and name no port.
        if !self.stacks.get(self.current).is_some_and(|last| last.socket == socket && last.name == name) {
            self.select_stack(socket, &normalised(name), line)?;
        }
        let port = names.root_port.and_then(|cell| cells.get(cell)).filter(|cell| !cell.is_empty());
        if let Some(port) = port.and_then(|cell| cell.parse().ok()) {
            add_if_new(&mut self.stacks[self.current].root_ports, port);
        }
        Ok(())
    }

    fn add_values(&mut self, layout: &Layout, cells: &[&str], line: u64) -> Result<(), CaptureError> {
        if self.sample.sums.len() <= self.current {
            let empty = Sums { by_event: vec![None; layout.events.len()], ..Sums::default() };
            self.sample.sums.resize(self.current + 1, empty);
        }
        let sums = &mut self.sample.sums[self.current];
        let is_first_row = sums.by_event.iter().all(Option::is_none);
        let mut part_bytes = 0.0;
        for (sum, column) in sums.by_event.iter_mut().zip(&layout.events) {
            if column.coverage == Coverage::Stack && !is_first_row {
                continue;
            }
            let cell = cells.get(column.cell).copied().unwrap_or_default();
            let Some((value, precision)) = parse_value(cell) else {
                if column.is_known() && !cell.is_empty() {
                    let problem = format!(
                        "`{cell:.80}` under `{}` is not a whole number; use the file as pcm-iio wrote it",
                        column.name
                    );
                    return Err(CaptureError::malformed(line, problem));
                }
                // A stack's first row has every column; in a shorter one, values may be under wrong names.
                self.sample.cut_off |= column.is_known() && is_first_row;
                continue;
            };
            *sum = Some(sum.unwrap_or_default() + value);
            if !column.is_known() {
                self.sample.unknown_cells += 1;
                continue;
            }
            self.sample.known_cells += 1;
            if value > 0.0 && column.is_inbound() {
                part_bytes += value;
            }
            match precision {
                Precision::Exact => {}
                Precision::Truncated => self.truncated_values = true,
                Precision::Rounded(digits) => {
                    self.max_exponent_digits = self.max_exponent_digits.max(Some(digits))
                }
            }
        }
        sums.busiest_part_bytes = sums.busiest_part_bytes.max(part_bytes);
        self.sample.rows += 1;
        Ok(())
    }

    /// Makes this stack the current one, and adds it if it is new.
    fn select_stack(&mut self, socket: u32, name: &str, line: u64) -> Result<(), CaptureError> {
        // Rows come in the same order in every sample, so look from the last stack on.
        let mut order = (self.current..self.stacks.len()).chain(0..self.current);
        match order.find(|&at| self.stacks[at].socket == socket && self.stacks[at].name == name) {
            Some(known) => self.current = known,
            None if self.stacks.len() == MAX_STACKS => {
                return Err(CaptureError::malformed(line, "more stacks than any machine has"));
            }
            None => {
                self.current = self.stacks.len();
                self.stacks.push(Stack { socket, name: name.to_owned(), ..Stack::default() });
            }
        }
        Ok(())
    }

    /// Begins a sample, and adds the one before it to the totals if that is usable.
    fn begin_sample(&mut self, header_line: u64) {
        let (clock_line, clock) = self.pending_clock.take().unzip();
        let next = Sample {
            first_line: clock_line.unwrap_or(header_line),
            clock,
            previous_clock: self.sample.clock,
            previous_first_line: self.sample.first_line,
            ..Sample::default()
        };
        let ended = std::mem::replace(&mut self.sample, next);
        if !self.window.contains(&ended.first_line) || (ended.rows == 0 && !ended.cut_off) {
            return;
        }
        if ended.cut_off {
            self.cut_off_samples += 1;
            return;
        }
        if let Some(clock) = ended.clock {
            self.is_timed = true;
            // Nothing says when the first sample began.
            let Some(previous) = ended.previous_clock else { return };
            // Each value of a stack had a slice of its own.
            let events = (ended.known_cells + ended.unknown_cells) / ended.sums.len().max(1);
            let Some(overrun) = clock.overrun(&previous, events) else {
                self.late_samples.push(ended.previous_first_line..ended.first_line + 1);
                return;
            };
            self.timed_samples.push((overrun, ended.sums.clone()));
        }
        let (count, totals) = self.totals.entry((ended.rows, ended.known_cells)).or_default();
        *count += 1;
        totals.resize(totals.len().max(ended.sums.len()), Sums::default());
        for (total, sums) in totals.iter_mut().zip(ended.sums) {
            total.busiest_part_bytes += sums.busiest_part_bytes;
            total.by_event.resize(sums.by_event.len(), Some(0.0));
            for (total, value) in total.by_event.iter_mut().zip(sums.by_event) {
                *total = total.zip(value).map(|(total, value)| total + value);
            }
        }
    }

    fn finish(mut self) -> Result<PcmCapture, CaptureError> {
        self.begin_sample(0);
        let seen = self.cut_off_samples + self.totals.values().map(|(count, _)| count).sum::<usize>();
        // The few samples in which a busy host had a CPU to spare would not stand for the others.
        let late = self.late_samples.len();
        if late > seen {
            return Err(CaptureError::LateSamples { late, samples: late + seen });
        }
        let complete = self.totals.into_iter().max_by_key(|(size, _)| *size);
        let (Some(layout), Some((_, (samples, totals)))) = (self.layout, complete) else {
            return Err(self.tool_failure.unwrap_or(CaptureError::NoSamples(TOOL)));
        };
        for (index, (stack, totals)) in self.stacks.iter_mut().zip(totals).enumerate() {
            stack.busiest_part = ByteRate(totals.busiest_part_bytes / samples as f64);
            for (event, (column, sum)) in layout.events.iter().zip(totals.by_event).enumerate() {
                let Some(mean) = sum.map(|sum| sum / samples as f64) else { continue };
                let inflation = possible_inflation(&timed_counts(&self.timed_samples, index, event));
                stack.means.insert(column.name.clone(), mean);
                stack.least_means.insert(column.name.clone(), mean - inflation);
            }
        }
        let mut warnings = Vec::new();
        if seen > samples {
            warnings.push(format!("{} of {seen} samples were cut off, and were dropped", seen - samples));
        }
        if late > 0 {
            warnings.push(
                "pcm-iio waited for a CPU in some samples, which inflates its counts; those were dropped"
                    .into(),
            );
        }
        warnings.extend(rounding_warning(self.max_exponent_digits));
        if self.truncated_values {
            warnings.push("pcm-iio cut these values to four digits, so each can be up to 9% low; record with -csv and without -human-readable".into());
        }
        Ok(PcmCapture {
            samples,
            stacks: self.stacks,
            is_timed: self.is_timed,
            gaps: self.late_samples,
            warnings,
        })
    }
}

fn timed_counts(samples: &[(Slices, Vec<Sums>)], stack: usize, event: usize) -> Vec<TimedCount> {
    let count = |(overrun, stacks): &(Slices, Vec<Sums>)| {
        let sums = stacks.get(stack)?;
        Some(TimedCount {
            count: (*sums.by_event.get(event)?)?,
            bytes: sums.busiest_part_bytes,
            overrun: *overrun,
        })
    };
    samples.iter().filter_map(count).collect()
}

fn socket_number(text: &str) -> Option<u32> {
    text.strip_prefix("Socket")?.trim().parse().ok()
}

/// Returns the address in a line such as `|0000:65:00.0|Gen3 x8 |14E4:16D7 name`.
fn device_line(text: &str) -> Option<PciAddress> {
    text.strip_prefix('|')?.split('|').next()?.parse().ok()
}

fn add_if_new(addresses: &mut Vec<PciAddress>, address: PciAddress) {
    if !addresses.contains(&address) {
        addresses.push(address);
    }
}
