//! Cuts JSON Lines, or a JSON array, into records. Whether each is valid is for the decoder to say.

use super::file::Stream;
use super::{MAX_RECORD_BYTES, RecordStream};
use anyhow::{Result, bail, ensure};
use inphase_core::data::Offset;
use inphase_core::format::OwnedRecord;
use std::io::{BufRead, Bytes, Read};

fn record(line: i64, mut payload: Vec<u8>) -> OwnedRecord {
    payload.truncate(payload.len() - payload.iter().rev().take_while(|byte| b"\r\n".contains(byte)).count());
    OwnedRecord { offset: Offset(line), payload: Some(payload), ..OwnedRecord::default() }
}

pub fn lines(mut stream: Stream) -> RecordStream {
    let mut number = 0;
    let mut next = move || -> Result<Option<OwnedRecord>> {
        let mut line = Vec::new();
        while line.trim_ascii().is_empty() && line.len() <= MAX_RECORD_BYTES {
            line.clear();
            number += 1;
            if (&mut stream).take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut line)? == 0 {
                return Ok(None);
            }
        }
        if line.len() <= MAX_RECORD_BYTES {
            return Ok(Some(record(number, line)));
        }
        if !line.ends_with(b"\n") {
            stream.skip_until(b'\n')?;
        }
        // Its start, made unreadable whatever it holds.
        let start = [&line[..200], b"\xff"].concat();
        let flaw = format!("the line is over the limit of {} MiB", MAX_RECORD_BYTES >> 20);
        Ok(Some(OwnedRecord { flaw: Some(flaw), ..record(number, start) }))
    };
    Box::new(std::iter::from_fn(move || next().transpose()))
}

/// Objects that span lines, one after another, as `jq` prints them.
pub fn values(stream: Stream) -> RecordStream {
    let mut values = Elements { bytes: stream.bytes(), line: 1, last_offset: 0, depth: 1, is_array: false };
    Box::new(std::iter::from_fn(move || values.next().transpose()))
}

/// Each element's offset is its line, or one more than that of the one before where they share a line.
pub fn elements(stream: Stream) -> RecordStream {
    let mut array = Elements { bytes: stream.bytes(), line: 1, last_offset: 0, depth: 0, is_array: true };
    Box::new(std::iter::from_fn(move || array.next().transpose()))
}

struct Elements {
    bytes: Bytes<Stream>,
    line: i64,
    last_offset: i64,
    /// 1 is inside the array.
    depth: usize,
    is_array: bool,
}

impl Elements {
    fn next(&mut self) -> Result<Option<OwnedRecord>> {
        let mut element = Vec::new();
        let mut first_line = self.line;
        let mut is_in_text = false;
        let mut is_escaped = false;
        for byte in &mut self.bytes {
            let byte = byte?;
            self.line += i64::from(byte == b'\n');
            let is_outermost = self.depth == 1;
            match byte {
                _ if is_in_text => {
                    (is_in_text, is_escaped) = (is_escaped || byte != b'"', !is_escaped && byte == b'\\')
                }
                _ if byte.is_ascii_whitespace() && element.is_empty() => continue,
                b'[' if self.depth == 0 => {
                    self.depth = 1;
                    continue;
                }
                _ if self.depth == 0 => bail!("line {} goes on after the end of the JSON array", self.line),
                b',' | b']' if is_outermost && self.is_array => {
                    self.depth -= usize::from(byte == b']');
                    if element.is_empty() { continue } else { break }
                }
                b'"' => is_in_text = true,
                b'[' | b'{' => self.depth += 1,
                b']' | b'}' if !is_outermost => self.depth -= 1,
                _ => {}
            }
            first_line = if element.is_empty() { self.line } else { first_line };
            element.push(byte);
            ensure!(
                element.len() <= MAX_RECORD_BYTES,
                "the value at line {first_line} is over the limit of {} MiB",
                MAX_RECORD_BYTES >> 20
            );
            if !self.is_array && self.depth == 1 && !is_outermost {
                break;
            }
        }
        if element.is_empty() {
            return if self.depth == 0 || !self.is_array {
                Ok(None)
            } else {
                bail!("the JSON array is never closed: the file is cut short")
            };
        }
        self.last_offset = first_line.max(self.last_offset + 1);
        Ok(Some(record(self.last_offset, element)))
    }
}
