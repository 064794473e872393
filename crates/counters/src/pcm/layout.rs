//! Where each cell of a pcm-iio row is, as its header tells.

use std::borrow::Cow;

use itertools::Itertools;

/// The first event of every generation's event file, in lower case.
const FIRST_EVENT: &str = "ib write";

/// The meaning of the cells under one header.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Layout {
    pub delimiter: String,
    /// `None` in the screen table, which names the socket and stack above the rows.
    pub names: Option<NameCells>,
    pub part: usize,
    /// The cells after the part.
    pub events: Vec<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct NameCells {
    pub socket: usize,
    pub root_port: Option<usize>,
    pub stack: usize,
}

pub(crate) fn is_header(line: &str) -> bool {
    Layout::of_csv(line).is_some() || Layout::of_table(line).is_some()
}

impl Layout {
    pub fn of_csv(line: &str) -> Option<Self> {
        let lower = line.replace('"', "").to_ascii_lowercase();
        let after_socket = lower.split_once("socket")?.1;
        let delimiter =
            &after_socket[..after_socket.find("root port").or_else(|| after_socket.find("name"))?];
        let delimiter = if delimiter.trim().is_empty() { delimiter } else { delimiter.trim() };
        if delimiter.is_empty() || delimiter == " " {
            return None;
        }
        let cells = split(line, delimiter).into_iter().map(collapse).collect_vec();
        let find = |name: &str| cells.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        let stack = find("name")?;
        // Releases before 202207 leave `Part` out of the header, though not out of the rows.
        let first_event = stack + 1 + usize::from(find("part") == Some(stack + 1));
        let events = event_names(cells.get(first_event..)?)?;
        let names = NameCells { socket: find("socket")?, root_port: find("root port"), stack };
        Some(Self { delimiter: delimiter.to_owned(), names: Some(names), part: stack + 1, events })
    }

    /// The layout and the stack's name, from a header of the screen table.
    pub fn of_table(line: &str) -> Option<(Self, String)> {
        let cells = split(line.strip_prefix('|')?, "|").into_iter().map(collapse).collect_vec();
        let (stack, events) = cells.split_first()?;
        let is_header = !stack.starts_with("Part")
            && events.iter().any(|event| event.to_ascii_lowercase().starts_with(FIRST_EVENT));
        let layout = Self { delimiter: "|".into(), names: None, part: 1, events: event_names(events)? };
        is_header.then(|| (layout, stack.clone()))
    }
}

fn event_names(cells: &[String]) -> Option<Vec<String>> {
    let last = cells.iter().rposition(|cell| !cell.is_empty())?;
    Some(cells[..=last].to_vec())
}

pub(super) fn split<'a>(line: &'a str, delimiter: &str) -> Vec<&'a str> {
    let [byte] = delimiter.as_bytes() else { return line.split(delimiter).map(bare).collect() };
    // Most cells are a digit or two, too short for a searcher to pay its way.
    let (mut cells, mut start) = (Vec::with_capacity(32), 0);
    for (at, _) in line.bytes().enumerate().filter(|(_, found)| found == byte) {
        cells.push(bare(&line[start..at]));
        start = at + 1;
    }
    cells.push(bare(&line[start..]));
    cells
}

/// pcm-iio never quotes, but a spreadsheet that saved its output may have.
#[inline]
fn bare(cell: &str) -> &str {
    let is_text = |byte: Option<&u8>| byte.is_some_and(|byte| (b'#'..=b'~').contains(byte));
    if is_text(cell.as_bytes().first()) && is_text(cell.as_bytes().last()) {
        cell
    } else {
        cell.trim().trim_matches('"').trim()
    }
}

/// Names differ in their padding between releases and options.
pub(super) fn collapse(name: &str) -> String {
    collapsed(name).into_owned()
}

pub(super) fn collapsed(name: &str) -> Cow<'_, str> {
    if name.as_bytes().windows(2).any(|pair| pair == b"  ") {
        name.split_whitespace().join(" ").into()
    } else {
        name.trim().into()
    }
}

/// A cell's value, and whether pcm-iio cut it to four digits and a decimal suffix.
#[inline]
pub(super) fn parse_value(cell: &str) -> Option<(f64, bool)> {
    if cell == "0" {
        // As nearly all are.
        return Some((0.0, false));
    }
    if let Ok(exact) = cell.parse::<u64>() {
        return Some((exact as f64, false));
    }
    let suffixes = [('K', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)];
    suffixes.into_iter().find_map(|(suffix, scale)| {
        let digits: u32 = cell.strip_suffix(suffix)?.trim_end().parse().ok()?;
        Some((f64::from(digits) * scale, true))
    })
}
