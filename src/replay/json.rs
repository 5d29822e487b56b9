//! Cuts JSON Lines, or a JSON array, into records. Whether each is valid is for the decoder to say.

use super::RecordStream;
use super::file::Stream;
use crate::codec::OwnedRecord;
use anyhow::{Result, bail};
use std::io::{BufRead, Bytes, Read};

fn record(line: i64, mut payload: Vec<u8>) -> OwnedRecord {
    payload.truncate(payload.len() - payload.iter().rev().take_while(|byte| b"\r\n".contains(byte)).count());
    OwnedRecord { offset: line, payload: Some(payload), ..OwnedRecord::default() }
}

pub fn lines(stream: Stream) -> RecordStream {
    let lines = (1..)
        .zip(stream.split(b'\n'))
        .filter(|(_, line)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
    Box::new(lines.map(|(number, line)| Ok(record(number, line?))))
}

/// Each element's offset is its line, or one more than that of the one before where they share a line.
pub fn elements(stream: Stream) -> RecordStream {
    let mut array = Elements { bytes: stream.bytes(), line: 1, last_offset: 0, depth: 0 };
    Box::new(std::iter::from_fn(move || array.next().transpose()))
}

struct Elements {
    bytes: Bytes<Stream>,
    line: i64,
    last_offset: i64,
    /// 1 is inside the array.
    depth: usize,
}

impl Elements {
    fn next(&mut self) -> Result<Option<OwnedRecord>> {
        let (mut element, mut first_line) = (Vec::new(), self.line);
        let (mut is_in_text, mut is_escaped) = (false, false);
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
                b',' | b']' if is_outermost => {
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
        }
        if element.is_empty() {
            return if self.depth == 0 {
                Ok(None)
            } else {
                bail!("the JSON array is never closed: the file is cut short")
            };
        }
        self.last_offset = first_line.max(self.last_offset + 1);
        Ok(Some(record(self.last_offset, element)))
    }
}
