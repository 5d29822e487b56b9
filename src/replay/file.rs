//! Opens a file, and tells its format from its first bytes and its name.

use super::{Part, dump, json, table};
use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

pub type Stream = Box<dyn BufRead>;

/// Reads ahead without using anything up.
fn peek(
    mut stream: Stream,
    read: impl FnOnce(&mut Stream, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    read(&mut stream, &mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn first_bytes(stream: Stream) -> io::Result<(Vec<u8>, Stream)> {
    peek(stream, |stream, start| stream.take(4).read_to_end(start).map(drop))
}

pub fn open(path: &Path, topic: &str) -> Result<Vec<Part>> {
    let raw: Box<dyn Read> = if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut magic, mut stream) = first_bytes(Box::new(BufReader::with_capacity(1 << 16, raw)))?;
    if magic.starts_with(&[0x1f, 0x8b]) {
        (magic, stream) = first_bytes(Box::new(BufReader::with_capacity(1 << 16, MultiGzDecoder::new(stream))))?;
    }
    match magic[..] {
        [0xef, 0xbb, 0xbf, ..] => stream.read_exact(&mut [0; 3])?,
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => bail!("it is UTF-16; save it as UTF-8"),
        [b'O', b'b', b'j', 1] => bail!("it is an Avro container file, which this release does not read"),
        _ => {}
    }
    // An array may be all on one line, so that line is not read whole.
    let (start, stream) = peek(stream, |stream, start| {
        while start.trim_ascii().is_empty() && stream.take(1).read_to_end(start)? > 0 {}
        if start.ends_with(b"[") { Ok(()) } else { stream.read_until(b'\n', start).map(drop) }
    })?;
    let first_line = start.trim_ascii();

    let name = path.to_string_lossy().to_lowercase();
    let extension = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension);
    let part = |records, is_tabular| Ok(vec![Part { partition: None, records, is_tabular }]);
    match (extension, first_line.first()) {
        (Some("csv"), _) => part(table::rows(stream, b',')?, true),
        (Some("tsv"), _) => part(table::rows(stream, b'\t')?, true),
        _ if dump::is_envelope(first_line) => dump::split(json::lines(stream), topic),
        (Some("jsonl" | "ndjson"), _) | (_, Some(b'{')) => part(json::lines(stream), false),
        (_, Some(b'[')) => part(json::elements(stream), false),
        _ if first_line.contains(&b'\t') => part(table::rows(stream, b'\t')?, true),
        _ if first_line.contains(&b',') => part(table::rows(stream, b',')?, true),
        _ => part(json::lines(stream), false),
    }
}
