//! CSV and its kin, as people save them. Each row becomes a JSON object of texts, so that it is decoded like any
//! other record. Where a cell could mean two things, and the file's start does not settle which, reading stops.

mod dates;
mod header;
mod numbers;

pub use dates::is_date;
pub use header::{Column, Kind, names};
pub use numbers::{DecimalMark, is_number};

use super::file::{Reading, Stream};
use super::{MAX_RECORD_BYTES, RecordStream, text};
use anyhow::{Context, Result, ensure};
use csv::ByteRecord;
use dates::Dates;
use header::Header;
use inphase_core::data::Offset;
use inphase_core::format::{OwnedRecord, push_json_text};
use numbers::Numbers;
use std::borrow::Cow;
use std::io::{Cursor, Read, Take};

/// How much of a file is looked at before its first row is read.
const SAMPLE_BYTES: u64 = 1 << 20;
/// Added to every file. It is a row of its own, unless a quote is still open.
const LAST_LINE: &str = "\n\x1a";

fn reader<R: Read>(delimiter: u8, bytes: R) -> csv::Reader<R> {
    csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(bytes)
}

/// A cell that is not UTF-8 is empty here. Its row stops the reading, once that comes to it.
fn cell_text(cell: &[u8]) -> Cow<'_, str> {
    let text = str::from_utf8(cell).unwrap_or_default().trim();
    // After a space, the reader takes quotes for text.
    match cell.starts_with(b" ").then(|| text.strip_prefix('"')?.strip_suffix('"')).flatten() {
        Some(quoted) => quoted.trim().replace("\"\"", "\"").into(),
        None => text.into(),
    }
}

struct Table {
    rows: csv::Reader<Take<Stream>>,
    header: Header,
    numbers: Numbers,
    dates: Dates,
    row: ByteRecord,
}

pub fn rows(mut stream: Stream, reading: &Reading<'_>) -> Result<RecordStream> {
    let mut sample = Vec::new();
    (&mut stream).take(SAMPLE_BYTES).read_to_end(&mut sample)?;
    let Some(header) = Header::find(&sample, &reading.columns)? else { return Ok(Box::new(std::iter::empty())) };
    let mut numbers = Numbers::new(reading.decimal_mark, header.delimiter);
    let mut dates = Dates::default();
    let whole_lines =
        sample.iter().rposition(|byte| b"\r\n".contains(byte)).filter(|_| sample.len() as u64 == SAMPLE_BYTES);
    for row in reader(header.delimiter, &sample[..whole_lines.unwrap_or(sample.len())])
        .byte_records()
        .skip(header.rows)
        .flatten()
    {
        for (column, cell) in header.columns.iter().zip(&row) {
            match column.kind {
                Kind::Number => numbers.learn(&cell_text(cell)),
                Kind::Time => dates.learn(&cell_text(cell)),
                Kind::Other => {}
            }
        }
    }

    let stream: Stream = Box::new(Cursor::new(sample).chain(stream).chain(LAST_LINE.as_bytes()));
    let mut table =
        Table { rows: reader(header.delimiter, stream.take(0)), header, numbers, dates, row: ByteRecord::new() };
    (0..table.header.rows).try_for_each(|_| table.read_row().map(drop))?;
    Ok(Box::new(std::iter::from_fn(move || table.next().transpose())))
}

impl Table {
    /// Of the present row. The reader counts only line feeds, so where there are none, rows are counted.
    fn line(&self) -> i64 {
        self.row.position().map_or(0, |at| at.line().max(at.record() + 1) as i64)
    }

    fn read_row(&mut self) -> Result<bool> {
        self.rows.get_mut().set_limit(MAX_RECORD_BYTES as u64);
        let line = self.rows.position().line();
        let has_row = self.rows.read_byte_record(&mut self.row)?;
        let limit = MAX_RECORD_BYTES >> 20;
        ensure!(
            self.rows.get_ref().limit() > 0,
            "the row at line {line} is over the limit of {limit} MiB; is a quote left open?"
        );
        self.row.iter().try_for_each(|cell| text::require(cell, self.line()))?;
        Ok(has_row)
    }

    fn next(&mut self) -> Result<Option<OwnedRecord>> {
        while self.read_row()? {
            let cells: Vec<_> = self.row.iter().map(cell_text).collect();
            // Files that were joined end to end have the header again.
            if cells.iter().all(|cell| cell.is_empty())
                || cells == self.header.written
                || self.row.as_slice() == b"\x1a"
            {
                continue;
            }
            let offset = self.line();
            let is_open = self.row.as_slice().ends_with(LAST_LINE.as_bytes());
            let flaw = self.header.misfit(&cells, is_open);
            let payload = match flaw {
                Some(_) => {
                    let row = self.row.iter().collect::<Vec<_>>().join(&self.header.delimiter);
                    row.strip_suffix(LAST_LINE.as_bytes()).unwrap_or(&row).to_vec()
                }
                None => object(&self.header, &cells, &mut self.numbers, &mut self.dates)
                    .with_context(|| format!("line {offset}"))?,
            };
            return Ok(Some(OwnedRecord {
                offset: Offset(offset),
                payload: Some(payload),
                flaw,
                ..OwnedRecord::default()
            }));
        }
        Ok(None)
    }
}

fn object(header: &Header, cells: &[Cow<'_, str>], numbers: &mut Numbers, dates: &mut Dates) -> Result<Vec<u8>> {
    let mut out = vec![b'{'];
    for (index, (Column { name, kind }, cell)) in header.columns.iter().zip(cells).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push_json_text(&mut out, name);
        out.push(b':');
        let plain = match kind {
            Kind::Number => numbers.plain(cell),
            Kind::Time => dates.plain(cell),
            Kind::Other => Ok(None),
        };
        match plain.map_err(anyhow::Error::msg).with_context(|| format!("column `{name}`"))?.as_deref().unwrap_or(cell)
        {
            "" => out.extend_from_slice(b"null"),
            text => push_json_text(&mut out, text),
        }
    }
    out.push(b'}');
    Ok(out)
}
