//! Reads a capture line by line, whatever its encoding.

use std::io::{BufRead, BufReader, Read};
use std::ops::Range;

use anstream::adapter::strip_str;
use encoding_rs_io::{DecodeReaderBytes, DecodeReaderBytesBuilder};

use crate::CaptureError;

const MAX_LINE_BYTES: u64 = 1 << 20;
const ESCAPE: u8 = 0x1b;

/// The lines, counted from 1, on which a sample must begin to be used.
pub type LineWindow = Range<u64>;
pub const EVERY_LINE: LineWindow = 0..u64::MAX;

pub(crate) struct Line<'a> {
    pub number: u64,
    /// The line without surrounding space and colour codes.
    pub text: &'a str,
    /// The line with the space around it, in which tabs can stand for empty cells.
    pub untrimmed: &'a str,
    /// Whether it has its line end. A last line without one may be cut off.
    pub ended: bool,
}

/// Calls `visit` with each line that is not blank.
pub(crate) fn each_line(
    input: impl Read,
    mut visit: impl FnMut(Line<'_>) -> Result<(), CaptureError>,
) -> Result<(), CaptureError> {
    let mut input = BufReader::with_capacity(1 << 16, decoded(input));
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        if input.by_ref().take(MAX_LINE_BYTES + 1).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        let ended = bytes.ends_with(b"\n");
        if !ended && bytes.len() as u64 > MAX_LINE_BYTES {
            return Err(CaptureError::LineTooLong(number));
        }
        // The strict check is the faster one.
        let mut text = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        if memchr::memchr(ESCAPE, &bytes).is_some() {
            text = strip_str(&text).to_string().into();
        }
        let trimmed = text.trim();
        if !trimmed.is_empty() {
            visit(Line { number, text: trimmed, untrimmed: &text, ended })?;
        }
    }
    Ok(())
}

/// Decodes a stream to UTF-8, by its byte-order mark if it has one.
pub(crate) fn decoded<R: Read>(input: R) -> DecodeReaderBytes<R, Vec<u8>> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input)
}
