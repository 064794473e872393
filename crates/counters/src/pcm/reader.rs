//! Cuts pcm-iio's output into samples and sums the complete ones.

use std::io::Read;

use indexmap::IndexMap;
use iommu_lab_types::PciAddress;
use itertools::Itertools;

use super::layout::{Layout, collapsed, parse_value, split};
use super::{PcmCapture, Stack, TOOL, failure};
use crate::lines::{Line, each_line};
use crate::{CaptureError, LineWindow};

/// Far more than sixteen sockets have; keeps a file of other text from filling memory.
const MAX_STACKS: usize = 1024;
const MAX_EVENTS: usize = 256;

pub(super) fn read(input: impl Read, window: LineWindow) -> Result<PcmCapture, CaptureError> {
    let mut reader = Reader { window, ..Reader::default() };
    each_line(input, |line| reader.take(&line))?;
    reader.finish()
}

/// One stack's values by event, summed over its parts. An event that no row held is `None`.
type Sums = Vec<Option<f64>>;

#[derive(Default)]
struct Sample {
    first_line: u64,
    rows: usize,
    cells: usize,
    cut_off: bool,
    /// In the order of `Reader::stacks`.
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
    /// Sums over samples by their size in rows and cells. Only the largest size is complete.
    totals: IndexMap<(usize, usize), (usize, Vec<Sums>)>,
    cut_off: usize,
    truncated_values: bool,
    tool_failure: Option<CaptureError>,
}

impl Reader {
    fn take(&mut self, line: &Line<'_>) -> Result<(), CaptureError> {
        let text = line.text;
        if text == self.header {
            self.begin_sample(line.number);
            return Ok(());
        }
        if let Some(layout) = self.layout.take() {
            let taken = self.take_row(&layout, line);
            self.layout = Some(layout);
            if taken? {
                return Ok(());
            }
        }
        if !line.ended && self.layout.is_some() {
            // Half a header would read as a change of columns.
            return Ok(());
        }
        if let Some(layout) = Layout::of_csv(text) {
            self.adopt(layout, line.number)?;
            self.header = text.to_owned();
            self.begin_sample(line.number);
        } else if let Some((layout, name)) = Layout::of_table(text) {
            self.adopt(layout, line.number)?;
            self.select(self.table_socket.unwrap_or_default(), &name, line.number)?;
        } else if let Some(socket) = socket_number(text) {
            if self.table_socket.is_none_or(|previous| socket <= previous) {
                self.begin_sample(line.number);
            }
            self.table_socket = Some(socket);
        } else if let Some(device) = device_line(text) {
            if let Some(stack) = self.stacks.get_mut(self.current) {
                remember(&mut stack.devices, device);
            }
        } else if self.tool_failure.is_none() {
            self.tool_failure = failure(text);
        }
        Ok(())
    }

    fn adopt(&mut self, layout: Layout, line: u64) -> Result<(), CaptureError> {
        let names = |layout: &Layout| layout.events.join("\n").to_ascii_lowercase();
        if self.layout.as_ref().is_some_and(|known| names(known) != names(&layout)) {
            return Err(CaptureError::malformed(
                line,
                "the columns change here; split the file into its captures",
            ));
        }
        if layout.events.len() > MAX_EVENTS || !layout.events.iter().all_unique() {
            return Err(CaptureError::malformed(line, "the header repeats a column or has too many"));
        }
        self.layout = Some(layout);
        self.header.clear();
        Ok(())
    }

    /// Adds a row of values to the sample. False if the line is something else.
    fn take_row(&mut self, layout: &Layout, line: &Line<'_>) -> Result<bool, CaptureError> {
        let cells = split(line.text, &layout.delimiter);
        let is_part = |cell: &&str| {
            cell.strip_prefix("Part").is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        let Some(part) = cells.iter().position(is_part) else { return Ok(false) };
        if part != layout.part {
            return Err(CaptureError::malformed(
                line.number,
                "the row's cells do not line up with the header",
            ));
        }
        let mut values = &cells[part + 1..];
        while let [rest @ .., ""] = values {
            values = rest;
        }
        if values.len() > layout.events.len() {
            let problem = format!("{} values under {} event names", values.len(), layout.events.len());
            return Err(CaptureError::malformed(line.number, problem));
        }
        if let Some(names) = &layout.names {
            let socket = cells.get(names.socket).and_then(|cell| socket_number(cell));
            let socket =
                socket.ok_or_else(|| CaptureError::malformed(line.number, "the row names no socket"))?;
            // Most rows are further parts of the stack before, and name no port.
            let name = cells[names.stack];
            if !self.stacks.get(self.current).is_some_and(|last| last.socket == socket && last.name == name) {
                self.select(socket, &collapsed(name), line.number)?;
            }
            let port = names.root_port.and_then(|cell| cells.get(cell)).filter(|cell| !cell.is_empty());
            if let Some(port) = port.and_then(|cell| cell.parse().ok()) {
                remember(&mut self.stacks[self.current].root_ports, port);
            }
        }
        if self.sample.sums.len() <= self.current {
            self.sample.sums.resize(self.current + 1, vec![None; layout.events.len()]);
        }
        let sums = &mut self.sample.sums[self.current];
        // A stack's first row has every column; a shorter one would put values under wrong names.
        let lacks_columns = sums.iter().all(Option::is_none) && values.len() < layout.events.len();
        // Without a line end, the last value may have lost digits; only a 0 cannot have.
        let may_lack_digits = !line.ended && values.last() != Some(&"0") && !line.text.ends_with('|');
        if lacks_columns || may_lack_digits {
            self.sample.cut_off = true;
            return Ok(true);
        }
        for (sum, cell) in sums.iter_mut().zip(values) {
            let (value, truncated) = parse_value(cell).ok_or_else(|| {
                let problem = format!("`{cell}` is not a whole number; use the file as pcm-iio wrote it");
                CaptureError::malformed(line.number, problem)
            })?;
            *sum = Some(sum.unwrap_or_default() + value);
            self.truncated_values |= truncated;
        }
        self.sample.rows += 1;
        self.sample.cells += values.len();
        Ok(true)
    }

    fn select(&mut self, socket: u32, name: &str, line: u64) -> Result<(), CaptureError> {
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

    /// Ends the sample being read.
    fn begin_sample(&mut self, first_line: u64) {
        let ended = std::mem::replace(&mut self.sample, Sample { first_line, ..Sample::default() });
        if !self.window.contains(&ended.first_line) || (ended.rows == 0 && !ended.cut_off) {
            return;
        }
        if ended.cut_off {
            self.cut_off += 1;
            return;
        }
        let (count, totals) = self.totals.entry((ended.rows, ended.cells)).or_default();
        *count += 1;
        totals.resize(totals.len().max(ended.sums.len()), Vec::new());
        for (total, sums) in totals.iter_mut().zip(ended.sums) {
            total.resize(sums.len(), Some(0.0));
            for (total, value) in total.iter_mut().zip(sums) {
                *total = total.zip(value).map(|(total, value)| total + value);
            }
        }
    }

    fn finish(mut self) -> Result<PcmCapture, CaptureError> {
        self.begin_sample(0);
        let seen = self.cut_off + self.totals.values().map(|(count, _)| count).sum::<usize>();
        let complete = self.totals.into_iter().max_by_key(|(size, _)| *size);
        let (Some(layout), Some((_, (samples, totals)))) = (self.layout, complete) else {
            return Err(self.tool_failure.unwrap_or(CaptureError::NoSamples(TOOL)));
        };
        for (stack, totals) in self.stacks.iter_mut().zip(totals) {
            let means = layout.events.iter().zip(totals);
            stack.means =
                means.filter_map(|(event, sum)| Some((event.clone(), sum? / samples as f64))).collect();
        }
        let mut warnings = Vec::new();
        if seen > samples {
            warnings.push(format!("{} of {seen} samples were cut off, and were dropped", seen - samples));
        }
        if self.truncated_values {
            warnings.push("pcm-iio cut these values to four digits, so each can be up to 9% low; record with -csv and without -human-readable".into());
        }
        Ok(PcmCapture { samples, stacks: self.stacks, warnings })
    }
}

fn socket_number(text: &str) -> Option<u32> {
    text.strip_prefix("Socket")?.trim().parse().ok()
}

/// The address in a line such as `|0000:65:00.0|Gen3 x8 |14E4:16D7 name`.
fn device_line(text: &str) -> Option<PciAddress> {
    text.strip_prefix('|')?.split('|').next()?.parse().ok()
}

fn remember(addresses: &mut Vec<PciAddress>, address: PciAddress) {
    if !addresses.contains(&address) {
        addresses.push(address);
    }
}
