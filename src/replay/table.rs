//! CSV and TSV. Each row becomes a JSON object of texts, so that it is decoded like any other record.

use super::RecordStream;
use super::file::Stream;
use crate::codec::{OwnedRecord, push_json_text};
use anyhow::{Context, Result};
use csv::ByteRecord;

pub fn rows(stream: Stream, delimiter: u8) -> Result<RecordStream> {
    let mut reader = csv::ReaderBuilder::new().delimiter(delimiter).flexible(true).from_reader(stream);
    let names: Vec<String> = reader.headers().context("its header is unreadable")?.iter().map(Into::into).collect();
    Ok(Box::new(reader.into_byte_records().map(move |row| {
        let row = row?;
        let offset = row.position().map_or(0, |position| position.line() as i64);
        let (payload, flaw) = match object(&names, &row) {
            Ok(object) => (object, None),
            Err(flaw) => (row.iter().collect::<Vec<_>>().join(&delimiter), Some(flaw)),
        };
        Ok(OwnedRecord { offset, payload: Some(payload), flaw, ..OwnedRecord::default() })
    })))
}

fn object(names: &[String], row: &ByteRecord) -> Result<Vec<u8>, String> {
    if row.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
        return Err(format!("the row has {} cells, and the header {}", row.len(), names.len()));
    }
    let mut out = vec![b'{'];
    for (index, (name, cell)) in names.iter().zip(row).enumerate() {
        if index > 0 {
            out.push(b',');
        }
        push_json_text(&mut out, name);
        out.push(b':');
        match str::from_utf8(cell) {
            Ok("") => out.extend_from_slice(b"null"),
            Ok(text) => push_json_text(&mut out, text),
            Err(_) => return Err(format!("the cell under {name:?} is not UTF-8; save the file as UTF-8")),
        }
    }
    out.push(b'}');
    Ok(out)
}
