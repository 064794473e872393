//! Where each cell of a pcm-iio row is, as its header tells.

use std::borrow::Cow;

use itertools::Itertools;

use super::columns::Column;
use crate::exponent::Exponential;

/// The first event of every generation's event file, in lower case.
const FIRST_EVENT: &str = "ib write";

/// The meaning of the cells under one header.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Layout {
    pub delimiter: String,
    /// The screen table has no such cells, since it names the socket and stack above the rows.
    pub names: Option<NameCells>,
    /// The index of the cell that names the part of the stack.
    pub part: usize,
    /// The event columns in PCM's order, wherever they are in the file.
    pub events: Vec<Column>,
    /// The number of cells up to the last that has a heading.
    pub width: usize,
}

/// The indices of the cells that say which stack a row is about.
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
        // pcm-iio takes any text as its delimiter, so that is read off the header. If the columns have
        // been moved, a spreadsheet wrote the file, with one of the usual delimiters.
        let next_heading = after_socket.find("root port").or_else(|| after_socket.find("name"));
        let own = next_heading.map(|end| after_socket[..end].trim_matches(' ')).filter(|own| !own.is_empty());
        own.into_iter().chain([",", ";", "\t"]).find_map(|delimiter| Self::delimited(line, delimiter))
    }

    fn delimited(line: &str, delimiter: &str) -> Option<Self> {
        let mut headings =
            split(line, delimiter).into_iter().map(|cell| normalised(cell).into_owned()).collect_vec();
        let find =
            |headings: &[String], name| headings.iter().position(|cell| cell.eq_ignore_ascii_case(name));
        if find(&headings, "part").is_none() {
            // Releases before 202207 leave `Part` out of the header, though not out of the rows.
            headings.insert(find(&headings, "name")? + 1, "Part".into());
        }
        let find = |name| find(&headings, name);
        let names = NameCells { socket: find("socket")?, root_port: find("root port"), stack: find("name")? };
        let part = find("part")?;
        let labels = ["date", "time", "socket", "root port", "name", "part"].map(find);
        // PCM's events follow the part, so an unknown column before it is someone's addition.
        let is_event = |column: &Column| {
            !labels.contains(&Some(column.cell)) && (column.is_known() || column.cell > part)
        };
        let events = columns(&headings).filter(is_event).collect_vec();
        if events.is_empty() {
            return None;
        }
        Some(Self {
            delimiter: delimiter.to_owned(),
            names: Some(names),
            part,
            events,
            width: width(&headings),
        })
    }

    /// Returns the layout and the stack's name, from a header of the screen table.
    pub fn of_table(line: &str) -> Option<(Self, String)> {
        const PART_CELL: usize = 1;
        if !line.starts_with('|') {
            return None;
        }
        let headings = split(line, "|").into_iter().map(|cell| normalised(cell).into_owned()).collect_vec();
        let stack = headings.get(PART_CELL)?;
        let events = columns(&headings).filter(|column| column.cell > PART_CELL).collect_vec();
        let is_header = !stack.starts_with("Part")
            && events.iter().any(|event| event.name.to_ascii_lowercase().starts_with(FIRST_EVENT));
        let layout =
            Self { delimiter: "|".into(), names: None, part: PART_CELL, events, width: width(&headings) };
        is_header.then(|| (layout, stack.clone()))
    }

    /// Whether rows mean the same under both. In a column that someone added, the repeated headers
    /// hold that column's values, so only the known columns are compared.
    pub fn agrees_with(&self, other: &Self) -> bool {
        let known =
            |layout: &Self| layout.events.iter().filter(|column| column.is_known()).cloned().collect_vec();
        (&self.delimiter, &self.names, self.part) == (&other.delimiter, &other.names, other.part)
            && known(self) == known(other)
    }
}

fn columns(headings: &[String]) -> impl Iterator<Item = Column> {
    let named = headings.iter().enumerate().filter(|(_, heading)| !heading.is_empty());
    named.map(|(cell, heading)| Column::new(heading, cell)).sorted_by_key(|column| column.rank)
}

fn width(headings: &[String]) -> usize {
    headings.iter().rposition(|heading| !heading.is_empty()).map_or(0, |last| last + 1)
}

pub(super) fn split<'a>(line: &'a str, delimiter: &str) -> Vec<&'a str> {
    let [byte] = delimiter.as_bytes() else { return line.split(delimiter).map(unquoted).collect() };
    // Most cells are a digit or two, so a plain loop is faster than a search for the delimiter.
    let mut cells = Vec::with_capacity(32);
    let mut start = 0;
    for (at, _) in line.bytes().enumerate().filter(|(_, found)| found == byte) {
        cells.push(unquoted(&line[start..at]));
        start = at + 1;
    }
    cells.push(unquoted(&line[start..]));
    cells
}

/// Strips space and quotes. pcm-iio never quotes, but a spreadsheet that saved its output may have.
#[inline]
fn unquoted(cell: &str) -> &str {
    let is_text = |byte: Option<&u8>| byte.is_some_and(|byte| (b'#'..=b'~').contains(byte));
    if is_text(cell.as_bytes().first()) && is_text(cell.as_bytes().last()) {
        cell
    } else {
        cell.trim().trim_matches('"').trim()
    }
}

/// Normalises spaces and dashes. Names differ in their padding between releases and options, and editors
/// change both.
pub(super) fn normalised(name: &str) -> Cow<'_, str> {
    if !name.is_ascii() || name.as_bytes().windows(2).any(|pair| pair == b"  ") {
        name.split_whitespace().join(" ").replace(['\u{2013}', '\u{2014}'], "-").into()
    } else {
        name.trim().into()
    }
}

/// How much of a value a cell shows.
#[derive(Debug, Clone, Copy)]
pub(super) enum Precision {
    Exact,
    /// pcm-iio cut it to four digits and a decimal suffix.
    Truncated,
    /// A spreadsheet wrote it in exponent form, with this many digits.
    Rounded(usize),
}

#[inline]
pub(super) fn parse_value(cell: &str) -> Option<(f64, Precision)> {
    if cell == "0" {
        // Nearly every cell is a zero.
        return Some((0.0, Precision::Exact));
    }
    // A table with empty cells makes some programs write every number with a decimal.
    if let Ok(exact) = cell.strip_suffix(".0").unwrap_or(cell).parse::<u64>() {
        return Some((exact as f64, Precision::Exact));
    }
    if let Some(number) = Exponential::parse(cell) {
        return Some((number.value, Precision::Rounded(number.digits)));
    }
    let suffixes = [('K', 1e3), ('M', 1e6), ('G', 1e9), ('T', 1e12)];
    suffixes.into_iter().find_map(|(suffix, scale)| {
        let digits: u32 = cell.strip_suffix(suffix)?.trim_end().parse().ok()?;
        Some((f64::from(digits) * scale, Precision::Truncated))
    })
}
