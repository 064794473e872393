//! One line of `perf stat` output.

use std::io::Read;

use itertools::Itertools;

use super::failure;
use crate::CaptureError;
use crate::exponent::Exponential;
use crate::lines::{Line, each_line};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Count {
    Value(f64),
    NotSupported,
    NotCounted,
}

impl Count {
    pub fn value(self) -> Option<f64> {
        match self {
            Self::Value(count) => Some(count),
            Self::NotSupported | Self::NotCounted => None,
        }
    }
}

/// One event's count over one interval, or over a whole run.
#[derive(Debug, Clone, PartialEq)]
pub struct Reading {
    pub line: u64,
    /// Seconds since perf started, with `-I`.
    pub interval_end: Option<f64>,
    /// The socket, die or CPU, where counts are not added up over them.
    pub scope: Option<String>,
    pub event: String,
    /// perf has already scaled it up for the time that the event was not running.
    pub count: Count,
    /// The count's digits, if a spreadsheet wrote it in exponent form.
    pub rounded_to_digits: Option<usize>,
    pub unit: String,
    pub running_ns: Option<f64>,
    pub running_pct: f64,
}

/// The human form's closing line is passed on as a reading of perf's own event for elapsed time.
pub(super) const ELAPSED_EVENT: &str = "duration_time";

/// Calls `visit` with each reading. Returns whether a last line was cut off and dropped.
pub fn each_reading(
    input: impl Read,
    mut visit: impl FnMut(Reading) -> Result<(), CaptureError>,
) -> Result<bool, CaptureError> {
    let mut cut_off = false;
    each_line(input, |line| match parse(&line) {
        Ok(Some(reading)) if line.ended || is_whole(&line, &reading) => visit(reading),
        _ if !line.ended => {
            cut_off = true;
            Ok(())
        }
        Ok(_) => failure(line.text).map_or(Ok(()), Err),
        Err(error) => Err(error),
    })?;
    Ok(cut_off)
}

/// Whether a line shows that a capture is perf's.
pub(crate) fn is_reading(text: &str) -> bool {
    let line = Line { number: 0, text, untrimmed: text, ended: true };
    let timed = |reading: Reading| reading.interval_end.is_some() || reading.running_ns.is_some();
    text.starts_with("Performance counter stats")
        || parse(&line).map_or(true, |found| found.is_some_and(timed))
}

/// Whether the fields that we use are all there, though the line end is not.
fn is_whole(line: &Line<'_>, reading: &Reading) -> bool {
    reading.running_ns.is_some() || line.text.contains(" # ") || line.text.ends_with("elapsed")
}

fn parse(line: &Line<'_>) -> Result<Option<Reading>, CaptureError> {
    if line.text.starts_with('#') {
        Ok(None)
    } else if line.text.starts_with('{') {
        json(line)
    } else {
        match [';', '\t', '|', ','].into_iter().find(|separator| is_separated_by(line.text, *separator)) {
            Some(separator) => separated(line, separator),
            None => Ok(human(line)),
        }
    }
}

/// Whether a line is in the form of `-x`, with this separator. The human form also has commas, inside
/// numbers and event names, but there a space comes before the event. With `-x`, the only spaces before it
/// are those of `<not counted>`.
fn is_separated_by(text: &str, separator: char) -> bool {
    let head = text.replace("<not ", "");
    let mut fields = head.split(separator).map(str::trim);
    let name = fields.find(|field| field.contains(|c: char| c.is_ascii_alphabetic()));
    text.matches(separator).count() >= 4 && name.is_some_and(|name| !name.contains(' '))
}

/// Reads a line of `perf stat -j`.
fn json(line: &Line<'_>) -> Result<Option<Reading>, CaptureError> {
    // Some releases end a line that has no metric with a comma in place of the brace.
    let text = line.text.strip_suffix(',').map_or_else(|| line.text.to_owned(), |open| format!("{open}}}"));
    let object: serde_json::Value = serde_json::from_str(&text).map_err(|error| {
        if text.as_bytes().windows(3).any(|w| w[0].is_ascii_digit() && w[1] == b',' && w[2].is_ascii_digit())
        {
            CaptureError::DecimalCommas(line.number)
        } else {
            CaptureError::malformed(line.number, format!("not a line of `perf stat -j`: {error}"))
        }
    })?;
    let text =
        |key: &str| object.get(key).map(|value| value.as_str().map_or_else(|| value.to_string(), Into::into));
    let number = |key: &str| text(key).and_then(|text| plain_number(&text));
    let (Some(event), Some(count)) = (text("event"), text("counter-value")) else { return Ok(None) };
    Ok(Some(Reading {
        line: line.number,
        interval_end: number("interval"),
        scope: ["socket", "die", "core", "node", "cpu"].into_iter().find_map(text),
        event,
        count: count_of(&count, plain_number).ok_or(CaptureError::DecimalCommas(line.number))?,
        rounded_to_digits: None,
        unit: text("unit").unwrap_or_default(),
        running_ns: number("event-runtime"),
        running_pct: number("pcnt-running").unwrap_or(100.0),
    }))
}

/// Reads a line of `perf stat -x`:
/// `[time] [scope [cpus]] count unit event [variance] running-ns running-pct [metric unit]`
fn separated(line: &Line<'_>, separator: char) -> Result<Option<Reading>, CaptureError> {
    let fields = line.text.split(separator).map(|field| field.trim().trim_matches('"').trim()).collect_vec();
    let (interval_end, scope, rest) = split_prefix(&fields, begins_with_timestamp(&fields));
    let [count, unit, rest @ ..] = rest else { return Ok(None) };
    let rounded_to_digits = Exponential::parse(count).map(|number| number.digits);
    let is_grouped =
        count.split_once(['.', ',']).is_some_and(|(whole, rest)| whole.len() <= 3 && rest.len() == 3);
    let Some(count) = count_of(count, decimal).filter(|_| !is_grouped || rounded_to_digits.is_some()) else {
        let event = rest.first().copied().unwrap_or_default();
        let follows_a_number = decimal(count).is_some() && event.contains(char::is_alphabetic);
        let names_an_event = interval_end.is_some() || event.contains('/') || follows_a_number;
        // A line that holds only a metric has no count.
        if count.is_empty() || !names_an_event {
            return Ok(None);
        }
        let problem = format!("`{count:.80}` is no plain count; use the file as perf wrote it");
        return Err(CaptureError::malformed(line.number, problem));
    };
    // An event's terms hold unquoted commas: it ends where its slashes pair up.
    let mut slashes = 0;
    let event_fields = rest.iter().take_while_inclusive(|field| {
        slashes += field.matches('/').count();
        slashes % 2 == 1
    });
    let event_fields = event_fields.collect_vec();
    let mut timing = rest[event_fields.len()..].iter().filter(|field| !field.ends_with('%'));
    let running_ns = timing.next();
    let running_pct = timing.next();
    // A share of `100,00` falls into two fields. A spreadsheet's `100` has no such tail.
    let is_split_share = running_pct.is_some_and(|pct| pct.parse::<u8>().is_ok())
        && timing.next().is_some_and(|tail| tail.len() == 2 && tail.parse::<u8>().is_ok());
    if separator == ',' && (decimal(unit).is_some() || is_split_share) {
        return Err(CaptureError::DecimalCommas(line.number));
    }
    let (Some(running_ns), Some(running_pct)) =
        (running_ns.and_then(|f| decimal(f)), running_pct.and_then(|f| decimal(f)))
    else {
        let [time, share] = [running_ns, running_pct].map(|field| field.copied().unwrap_or_default());
        let problem = format!(
            "after the event, `{time:.80}` and `{share:.80}` are not its running time and share; use the file as perf wrote it"
        );
        return Err(CaptureError::malformed(line.number, problem));
    };
    Ok(Some(Reading {
        line: line.number,
        interval_end,
        scope,
        event: event_fields.into_iter().join(","),
        count,
        rounded_to_digits,
        unit: (*unit).to_owned(),
        running_ns: Some(running_ns),
        running_pct,
    }))
}

/// Reads a line of the human form:
/// `[time] [scope [cpus]] count [unit] event [# metric] [(running%)]`
fn human(line: &Line<'_>) -> Option<Reading> {
    let mut reading = Reading {
        line: line.number,
        interval_end: None,
        scope: None,
        event: ELAPSED_EVENT.into(),
        count: Count::NotCounted,
        rounded_to_digits: None,
        unit: "ns".into(),
        running_ns: None,
        running_pct: 100.0,
    };
    let text = line.text.replace("<not ", "<not_");
    let words = text.split_ascii_whitespace().take_while(|word| !word.starts_with(['#', '('])).collect_vec();
    if text.contains("seconds time elapsed") {
        reading.count = Count::Value(decimal(words.first()?)? * 1e9);
        return Some(reading);
    }
    let (interval_end, scope, rest) =
        split_prefix(&words, words.first().is_some_and(|word| is_timestamp(word)));
    let (count, unit, event) = match rest {
        [_, "seconds", ..] => return None,
        [count, event] => (count, "", event),
        [count, unit, event] => (count, *unit, event),
        _ => return None,
    };
    let share = text.strip_suffix("%)").and_then(|head| head.rsplit_once('('));
    Some(Reading {
        interval_end,
        scope,
        event: (*event).to_owned(),
        count: count_of(&count.replace('_', " "), localised_number)?,
        unit: unit.to_owned(),
        running_pct: share.and_then(|(_, pct)| localised_number(pct.trim())).unwrap_or(100.0),
        ..reading
    })
}

/// perf prints its time stamps with nine decimals.
fn is_timestamp(field: &str) -> bool {
    field.split_once(['.', ',']).is_some_and(|(_, decimals)| decimals.len() == 9)
        && Exponential::parse(field).is_none()
}

/// A spreadsheet drops a stamp's trailing zeros. It is then known by the scope, or the count without a
/// unit, that follows it.
fn begins_with_timestamp(fields: &[&str]) -> bool {
    let [first, second, third, fourth, ..] = fields else { return false };
    let is_count = count_of(second, decimal).is_some() && third.is_empty() && !fourth.is_empty();
    is_timestamp(first) || is_count || ["CPU", "S", "N"].iter().any(|prefix| is_numbered(second, prefix))
}

fn is_numbered(field: &str, prefix: &str) -> bool {
    field.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
}

/// Splits off the time stamp of `-I`, and the scope of `--per-socket` and its kin.
fn split_prefix<'a>(
    fields: &'a [&'a str],
    has_timestamp: bool,
) -> (Option<f64>, Option<String>, &'a [&'a str]) {
    let (interval_end, fields) = match fields {
        [stamp, rest @ ..] if has_timestamp && decimal(stamp).is_some() => (decimal(stamp), rest),
        _ => (None, fields),
    };
    match fields {
        [cpu, rest @ ..] if is_numbered(cpu, "CPU") => (interval_end, Some((*cpu).to_owned()), rest),
        [group, _cpus, rest @ ..] if is_numbered(group, "S") || is_numbered(group, "N") => {
            (interval_end, Some((*group).to_owned()), rest)
        }
        _ => (interval_end, None, fields),
    }
}

fn count_of(text: &str, number: impl Fn(&str) -> Option<f64>) -> Option<Count> {
    match text {
        "<not supported>" => Some(Count::NotSupported),
        "<not counted>" => Some(Count::NotCounted),
        _ => number(text).map(Count::Value),
    }
}

fn plain_number(text: &str) -> Option<f64> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    text.parse().ok().filter(|number: &f64| is_plain && number.is_finite())
}

/// Reads a number with either decimal mark or an exponent, for the places where perf never groups digits.
fn decimal(text: &str) -> Option<f64> {
    plain_number(&text.replace(',', ".")).or_else(|| Some(Exponential::parse(text)?.value))
}

/// Reads a number in any locale. perf prints either no decimals or two, and the last group of digits has
/// three, so the length of the last piece tells a decimal mark from a thousands separator.
fn localised_number(text: &str) -> Option<f64> {
    let pieces = text.split(['.', ',', '\'', '\u{2019}', '\u{a0}', '\u{202f}']).collect_vec();
    let (groups, decimals) = match pieces.split_last()? {
        (last, groups) if !groups.is_empty() && last.len() == 2 => (groups, *last),
        _ => (&pieces[..], "0"),
    };
    if groups.len() > 1 && groups.last()?.len() != 3 || groups.first()?.is_empty() {
        return None;
    }
    plain_number(&format!("{}.{decimals}", groups.concat()))
}
