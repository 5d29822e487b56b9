//! Opens a file, and tells its format from its first bytes and its name.

use super::table::{self, Column, DecimalMark, Kind};
use super::{Part, container, dump, json};
use anyhow::{Result, bail};
use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use inphase_core::format::Encoding;
use inphase_core::lang::topology::{FieldType, Path as Member, TimeFormat, Topology};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

pub type Stream = Box<dyn BufRead>;

/// How to read one topic's files.
pub struct Reading {
    /// Those of a table that its sources read.
    pub columns: Vec<Column>,
    pub decimal_mark: Option<DecimalMark>,
    /// Counts the bytes that are read.
    pub progress: ProgressBar,
}

pub fn columns(topology: &Topology, topic: &str) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for source in topology.sources.iter().filter(|source| source.topic == topic) {
        let is_pattern = matches!(source.time_format, TimeFormat::Pattern(_));
        let time = source.time.iter().map(|path| (path, if is_pattern { Kind::Other } else { Kind::Time }));
        let fields = source.fields.iter().map(|field| match field.ty {
            FieldType::Number => (&field.path, Kind::Number),
            FieldType::Time => (&field.path, Kind::Time),
            FieldType::Bool | FieldType::Text => (&field.path, Kind::Other),
        });
        for (path, kind) in time.chain(source.key.iter().map(|(_, path)| (path, Kind::Other))).chain(fields) {
            let Member::Member(name) = path else { continue };
            match columns.iter_mut().find(|known| known.name == *name) {
                // One that is read in two ways is left as it is written.
                Some(known) if known.kind != kind => known.kind = Kind::Other,
                Some(_) => {}
                None => columns.push(Column { name: name.clone(), kind }),
            }
        }
    }
    columns
}

/// Reads ahead without using anything up.
fn peek(
    mut stream: Stream,
    read: impl FnOnce(&mut Stream, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<(Vec<u8>, Stream)> {
    let mut start = Vec::new();
    read(&mut stream, &mut start)?;
    Ok((start.clone(), Box::new(Cursor::new(start).chain(stream))))
}

fn first_bytes(stream: impl Read + 'static) -> io::Result<(Vec<u8>, Stream)> {
    peek(Box::new(BufReader::with_capacity(1 << 16, stream)), |stream, start| {
        stream.take(4).read_to_end(start).map(drop)
    })
}

/// UTF-16 becomes UTF-8, and a byte order mark goes. All else stays as it is.
pub fn as_utf8<R: Read>(start: &[u8], bytes: R) -> impl Read + use<R> {
    let unmarked = match start {
        [1..=255, 0, 1..=255, 0, ..] => Some(encoding_rs::UTF_16LE),
        [0, 1..=255, 0, 1..=255, ..] => Some(encoding_rs::UTF_16BE),
        _ => None,
    };
    DecodeReaderBytesBuilder::new()
        .encoding(unmarked)
        .bom_override(true)
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

pub fn open(path: &Path, topic: &str, reading: &Reading) -> Result<Vec<Part>> {
    let raw: Box<dyn Read> = if path.as_os_str() == "-" { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let (mut magic, mut stream) = first_bytes(reading.progress.wrap_read(raw))?;
    if magic.starts_with(&[0x1f, 0x8b]) {
        (magic, stream) = first_bytes(MultiGzDecoder::new(stream))?;
    }
    match &magic[..] {
        b"Obj\x01" => return Ok(vec![container::open(stream)?]),
        b"PK\x03\x04" | b"\xd0\xcf\x11\xe0" => bail!("it is a workbook or a zip archive; save it as CSV"),
        b"PAR1" => bail!("it is Parquet, which is not read; export it as CSV, JSON Lines or Avro"),
        b"\xff\xfe\0\0" | b"\0\0\xfe\xff" => bail!("it is UTF-32; save it as UTF-8"),
        _ => stream = Box::new(BufReader::with_capacity(1 << 16, as_utf8(&magic, stream))),
    }

    // An array may be all on one line, so that line is not read whole.
    let (start, stream) = peek(stream, |stream, start| {
        let mut stream = stream.take(super::MAX_RECORD_BYTES as u64);
        while start.last().is_none_or(u8::is_ascii_whitespace) && (&mut stream).take(1).read_to_end(start)? > 0 {}
        if start.ends_with(b"[") { Ok(()) } else { stream.read_until(b'\n', start).map(drop) }
    })?;
    let first_line = start.trim_ascii();
    let ahead = (start.len() + if first_line == b"[" { 64 } else { 0 }) as u64;
    let (more, stream) = peek(stream, |stream, more| stream.take(ahead).read_to_end(more).map(drop))?;
    let opens_objects = more[start.len()..].trim_ascii_start().starts_with(b"{");
    let name = path.to_string_lossy().to_lowercase();
    let extension = name.trim_end_matches(".gz").rsplit_once('.').map(|(_, extension)| extension);
    let part = |records, encoding| Ok(vec![Part { partition: None, records, encoding }]);
    match (extension, first_line) {
        (Some("csv" | "tsv"), _) => part(table::rows(stream, reading)?, Encoding::Table),
        _ if dump::is_envelope(first_line) => dump::split(json::lines(stream), topic),
        (_, b"{") => part(json::values(stream), Encoding::Json),
        // Lines that end in CR alone all came as the first. Text in JSON cannot hold a bare one.
        (_, [b'{', ..]) if first_line.contains(&b'\r') => part(json::values(stream), Encoding::Json),
        (_, [b'[', ..]) if opens_objects => part(json::elements(stream), Encoding::Json),
        (Some("jsonl" | "ndjson"), _) | (_, [b'{', ..]) => part(json::lines(stream), Encoding::Json),
        (_, [b'[', ..]) => part(json::elements(stream), Encoding::Json),
        _ if first_line.iter().any(|byte| b",\t;|".contains(byte)) => {
            part(table::rows(stream, reading)?, Encoding::Table)
        }
        _ => part(json::lines(stream), Encoding::Json),
    }
}
