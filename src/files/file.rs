//! Opens a file, and tells its format from its first bytes and its name.

use super::table::{self, Column, DecimalMark, Kind};
use super::{Part, RecordStream, container, dump, json, text};
use anyhow::{Result, bail};
use flate2::read::MultiGzDecoder;
use indicatif::ProgressBar;
use inphase_core::format::{Encoding, OwnedRecord, resembled_format};
use inphase_core::lang::topology::{FieldType, Format, Path as Member, TimeFormat, Topology};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

pub type Stream = Box<dyn BufRead>;

/// How to read one topic's files.
pub struct Reading<'a> {
    /// It is told of each other topic that a dump has.
    pub pass_over: &'a dyn Fn(&str),
    /// Those of a table that its sources read.
    pub columns: Vec<Column>,
    pub decimal_mark: Option<DecimalMark>,
    pub encoding: Option<&'static encoding_rs::Encoding>,
    /// That of the first source.
    pub format: Format,
    /// Counts the bytes that are read.
    pub progress: ProgressBar,
}

pub fn columns(topology: &Topology, topic: &str) -> Vec<Column> {
    let mut columns: Vec<Column> = Vec::new();
    for (_, source) in topology.sources_of(topic) {
        let is_pattern = matches!(source.time_format, TimeFormat::Pattern(_));
        let time = source.time.iter().map(|path| (path, if is_pattern { Kind::Other } else { Kind::Time }));
        let fields = source.fields.iter().map(|field| match field.ty {
            _ if field.scale.is_some() => (&field.path, Kind::Other),
            FieldType::Number | FieldType::Id => (&field.path, Kind::Number),
            FieldType::Time
                if matches!(field.time_format.as_ref().unwrap_or(&source.time_format), TimeFormat::Pattern(_)) =>
            {
                (&field.path, Kind::Other)
            }
            FieldType::Time => (&field.path, Kind::Time),
            FieldType::Bool | FieldType::Text => (&field.path, Kind::Other),
        });
        let all = time.chain(source.key.iter().map(|(_, path)| (path, Kind::Other))).chain(fields);
        for (path, kind) in all.flat_map(|(path, kind)| path.alternatives().iter().map(move |path| (path, kind))) {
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

/// Stops at the first record that is not text.
fn only_text(records: RecordStream, encoding: Option<&'static encoding_rs::Encoding>) -> RecordStream {
    let check = move |record: OwnedRecord| {
        if let (Some(payload), None) = (&record.payload, &record.flaw) {
            text::require(payload, record.offset.0)?;
            encoding.map_or(Ok(()), |encoding| text::require_decoded(payload, record.offset.0, encoding))?;
        }
        Ok(record)
    };
    Box::new(records.map(move |record| record.and_then(check)))
}

pub fn open(path: &Path, topic: &str, reading: &Reading<'_>) -> Result<Vec<Part>> {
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
        _ => stream = Box::new(BufReader::with_capacity(1 << 16, text::as_utf8(stream, reading.encoding))),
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
    let part =
        |records, encoding| Ok(vec![Part { partition: None, records: only_text(records, reading.encoding), encoding }]);
    let names_column = |column: &Column| table::names(first_line, &column.name);
    // A dump has its records' bytes as they are, so only that need not be text.
    if !matches!(extension, Some("csv" | "tsv")) && dump::is_envelope(first_line) {
        return dump::split(json::lines(stream), topic, reading.pass_over);
    }
    text::require(start.strip_suffix(b"\n").unwrap_or_default(), 1)?;
    match (extension, first_line) {
        _ if reading.format == Format::Csv && !reading.columns.iter().any(names_column) => {
            part(json::lines(stream), Encoding::Json)
        }
        (Some("csv" | "tsv"), _) => part(table::rows(stream, reading)?, Encoding::Table),
        (_, b"{") => part(json::values(stream), Encoding::Json),
        // Lines that end in CR alone all came as the first. Text in JSON cannot hold a bare one.
        (_, [b'{', ..]) if first_line.contains(&b'\r') => part(json::values(stream), Encoding::Json),
        (_, [b'[', ..]) if opens_objects => part(json::elements(stream), Encoding::Json),
        (Some("jsonl" | "ndjson"), _) | (_, [b'{', ..]) => part(json::lines(stream), Encoding::Json),
        (_, [b'[', ..]) => part(json::elements(stream), Encoding::Json),
        _ if resembled_format(first_line) == Some(Format::Influx) || reading.format == Format::Influx => {
            part(json::lines(stream), Encoding::Json)
        }
        _ if first_line.iter().any(|byte| b",\t;|".contains(byte)) => {
            part(table::rows(stream, reading)?, Encoding::Table)
        }
        _ => part(json::lines(stream), Encoding::Json),
    }
}
