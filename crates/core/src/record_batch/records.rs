//! The records inside a batch. Only their places are noted, and their bytes stay where they were fetched.

use super::BatchFault;
use super::header::Header;
use crate::data::Offset;
use crate::format::{OwnedRecord, Raw, RawRecords};
use bytes::Bytes;

const BAD_RECORD: BatchFault = BatchFault::Malformed("a record does not match its lengths");
pub(super) const NO_TIMESTAMP: i64 = -1;

/// Where a key or a value lies in its buffer. A negative length stands for null.
#[derive(Clone, Copy)]
struct Span {
    start: u32,
    len: i32,
}

impl Span {
    #[inline(always)]
    fn of(self, bytes: &[u8]) -> Option<&[u8]> {
        usize::try_from(self.len).ok().map(|len| &bytes[self.start as usize..][..len])
    }
}

#[derive(Clone, Copy)]
struct Place {
    offset: Offset,
    timestamp: i64,
    key: Span,
    value: Span,
    /// Where the number of its headers stands.
    headers_at: u32,
    buffer: u32,
}

/// Consecutive records of one partition, from any number of batches.
#[derive(Default)]
pub struct Records {
    buffers: Vec<Bytes>,
    bytes: usize,
    places: Vec<Place>,
}

struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl Cursor<'_> {
    /// A signed number of variable length.
    #[inline(always)]
    fn number(&mut self) -> Option<i64> {
        let first = *self.bytes.get(self.at)?;
        let (zigzag, len) = match first {
            ..0x80 => (u64::from(first), 1),
            _ => match *self.bytes.get(self.at + 1)? {
                second @ ..0x80 => (u64::from(first & 0x7f) | u64::from(second) << 7, 2),
                _ => long_number(&self.bytes[self.at..])?,
            },
        };
        self.at += len;
        Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// A length, and so many bytes. Whether they are there shows at the next read.
    #[inline(always)]
    fn span(&mut self) -> Option<Span> {
        let len = i32::try_from(self.number()?).ok()?;
        let span = Span { start: self.at as u32, len };
        self.at += len.max(0) as usize;
        Some(span)
    }

    #[inline(never)]
    fn skip_headers(&mut self, count: i64) -> Option<()> {
        (0..count).try_for_each(|_| self.span().and(self.span()).map(drop))
    }
}

/// The number, and how many bytes it takes.
#[inline(never)]
fn long_number(bytes: &[u8]) -> Option<(u64, usize)> {
    const MAX_BYTES: usize = 10;
    let len = bytes.iter().take(MAX_BYTES).position(|&byte| byte < 0x80)? + 1;
    Some((bytes[..len].iter().rfold(0, |number, &byte| number << 7 | u64::from(byte & 0x7f)), len))
}

/// An unpacked batch, some of whose records may have been given.
pub(super) struct OpenBatch {
    bytes: Bytes,
    at: usize,
    left: i32,
    base_offset: Offset,
    /// No later record can have a smaller offset.
    least_offset: Offset,
    pub next_offset: Offset,
    base_timestamp: i64,
    append_time: Option<i64>,
}

impl OpenBatch {
    /// The bytes must be fewer than 4 GiB.
    pub fn new(header: &Header, bytes: Bytes) -> Self {
        let Header { base_offset, next_offset, base_timestamp, count, .. } = *header;
        let append_time = header.append_time();
        Self {
            bytes,
            at: 0,
            left: count,
            base_offset,
            least_offset: base_offset,
            next_offset,
            base_timestamp,
            append_time,
        }
    }

    pub fn is_read(&self) -> bool {
        self.left <= 0
    }

    /// Adds its records from `position` up to `end`, until there are `most`.
    pub fn read(
        &mut self,
        to: &mut Records,
        most: usize,
        position: &mut Offset,
        end: Offset,
    ) -> Result<(), BatchFault> {
        let buffer = to.buffers.len() as u32;
        to.buffers.push(self.bytes.clone());
        to.places.reserve(most.saturating_sub(to.places.len()).min(self.left.max(0) as usize).min(self.bytes.len()));
        let bytes = &self.bytes[..];
        let began_at = self.at;
        while self.left > 0 && to.places.len() < most {
            let mut cursor = Cursor { bytes, at: self.at };
            let place = self.record(&mut cursor, buffer).ok_or(BAD_RECORD)?;
            if place.offset >= end {
                *position = end;
                break;
            }
            self.at = cursor.at;
            self.left -= 1;
            self.least_offset = place.offset + 1;
            if place.offset >= *position {
                to.places.push(place);
                *position = place.offset + 1;
            }
        }
        to.bytes += self.at - began_at;
        match self.is_read() && self.at < bytes.len() {
            true => Err(BatchFault::Malformed("it has more records than it says")),
            false => Ok(()),
        }
    }

    #[inline(always)]
    fn record(&self, cursor: &mut Cursor<'_>, buffer: u32) -> Option<Place> {
        let len = u32::try_from(cursor.number()?).ok()?;
        let end = cursor.at + len as usize;
        // A record's attributes are unused.
        cursor.at += 1;
        let own_timestamp = self.base_timestamp.wrapping_add(cursor.number()?);
        let offset = Offset(self.base_offset.0.wrapping_add(cursor.number()?));
        let key = cursor.span()?;
        let value = cursor.span()?;
        let headers_at = cursor.at as u32;
        let headers = cursor.number()?;
        if headers != 0 {
            cursor.skip_headers(headers)?;
        }
        let fits = cursor.at == end && end <= cursor.bytes.len();
        let timestamp = self.append_time.unwrap_or(own_timestamp);
        let is_in_order = (self.least_offset..self.next_offset).contains(&offset);
        (fits && is_in_order).then_some(Place { offset, timestamp, key, value, headers_at, buffer })
    }
}

impl Records {
    /// How many its records take.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Each one's name and value.
    #[inline]
    fn headers(&self, index: usize) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let place = &self.places[index];
        let bytes = &self.buffers[place.buffer as usize][..];
        let mut cursor = Cursor { bytes, at: place.headers_at as usize };
        let count = cursor.number().unwrap_or(0);
        (0..count).map_while(move |_| Some((cursor.span()?.of(bytes).unwrap_or_default(), cursor.span()?.of(bytes))))
    }
}

impl RawRecords for Records {
    #[inline]
    fn len(&self) -> usize {
        self.places.len()
    }

    #[inline(always)]
    fn get(&self, index: usize) -> Raw<'_> {
        let Place { offset, timestamp, key, value, buffer, .. } = self.places[index];
        let bytes = &self.buffers[buffer as usize][..];
        let timestamp = (timestamp != NO_TIMESTAMP).then_some(timestamp);
        Raw { offset, timestamp, key: key.of(bytes), payload: value.of(bytes) }
    }

    #[inline]
    fn header(&self, index: usize, name: &str) -> Option<&[u8]> {
        self.headers(index).filter(|(found, _)| *found == name.as_bytes()).last()?.1
    }

    fn to_owned(&self, index: usize) -> OwnedRecord {
        let Raw { offset, timestamp, key, payload } = self.get(index);
        let owned =
            |(name, value): (&[u8], Option<&[u8]>)| (String::from_utf8_lossy(name).into(), value.map(Into::into));
        let headers = self.headers(index).map(owned).collect();
        OwnedRecord {
            offset,
            timestamp,
            key: key.map(Into::into),
            payload: payload.map(Into::into),
            headers,
            flaw: None,
        }
    }
}

/// Writes a record without headers as a batch of version 2 has it, if its first offset and time are zero.
pub(super) fn write(out: &mut Vec<u8>, Raw { offset, timestamp, key, payload }: Raw<'_>) {
    let mut record = vec![0];
    write_number(&mut record, timestamp.unwrap_or(NO_TIMESTAMP));
    write_number(&mut record, offset.0);
    for bytes in [key, payload] {
        write_number(&mut record, bytes.map_or(-1, |bytes| bytes.len() as i64));
        record.extend(bytes.unwrap_or_default());
    }
    write_number(&mut record, 0);
    write_number(out, record.len() as i64);
    out.extend(record);
}

pub(super) fn write_number(out: &mut Vec<u8>, number: i64) {
    let mut rest = (number << 1 ^ number >> 63) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
