//! Opens the records of a batch one at a time, and finds what is at a path of the present one.

use super::decode::MAX_RECORD_BYTES;
use super::document::{Document, Opened, Projection};
use super::raw::{Raw, RawRecords};
use super::schemas::{Schemas, Side, Subject};
use super::token::Token;
use crate::data::Offset;
use crate::data::duration::MILLISECOND;
use crate::lang::topology::{Path, Source};
use bumpalo::Bump;
use std::sync::Arc;

/// A path, ready to be looked up.
#[derive(Clone)]
pub enum Location {
    /// A token of the payload, or of the key.
    Payload(usize),
    Key(usize),
    Header(String),
    /// The field with this index, which is computed once all others are read.
    Computed(usize),
    Topic,
    Partition,
    Offset,
    Timestamp,
    First(Vec<Location>),
}

/// What one source reads of the records of one topic.
pub struct Reading {
    pub topic: String,
    payload: Projection,
    key: Projection,
}

impl Reading {
    /// None of the paths is a list.
    pub fn new<'p>(
        source: &Source,
        topic: &str,
        paths: impl Iterator<Item = &'p Path>,
        schemas: &Arc<Schemas>,
    ) -> Self {
        let within: Vec<_> = paths.filter_map(within_document).collect();
        let [payload, key] = [Side::Payload, Side::Key].map(|side| {
            let mut own: Vec<_> =
                within.iter().filter(|(of, _)| *of == side).map(|(_, path)| path.to_string()).collect();
            // The whole value must be last.
            own.sort_unstable_by(|a, b| b.cmp(a));
            own.dedup();
            Projection::new(source, Subject { topic: topic.into(), side }, own, schemas)
        });
        Self { topic: topic.into(), payload, key }
    }

    /// The path must be among those that it was made for.
    pub fn locate(&self, source: &Source, path: &Path) -> Location {
        let slot = |projection: &Projection| {
            let wanted = within_document(path).map(|(_, path)| path);
            projection.paths.all.iter().position(|known| Some(known.as_str()) == wanted).expect("it is read")
        };
        match path {
            Path::Member(_) | Path::Value => Location::Payload(slot(&self.payload)),
            Path::KeyMember(_) | Path::Key => Location::Key(slot(&self.key)),
            Path::Header(name) => Location::Header(name.clone()),
            Path::Computed(name) => Location::Computed(source.field_named(name).expect("it names a field")),
            Path::Topic => Location::Topic,
            Path::Partition => Location::Partition,
            Path::Offset => Location::Offset,
            Path::Timestamp => Location::Timestamp,
            Path::First(paths) => Location::First(paths.iter().map(|path| self.locate(source, path)).collect()),
        }
    }
}

fn within_document(path: &Path) -> Option<(Side, &str)> {
    match path {
        Path::Member(path) => Some((Side::Payload, path)),
        Path::Value => Some((Side::Payload, "")),
        Path::KeyMember(path) => Some((Side::Key, path)),
        Path::Key => Some((Side::Key, "")),
        _ => None,
    }
}

pub struct Cursor<'a, R> {
    pub records: &'a R,
    pub arena: &'a Bump,
    topic: &'a str,
    partition: i32,
    pub index: usize,
    pub raw: Raw<'a>,
    pub payload: Document<'a, 'a>,
    pub key: Document<'a, 'a>,
}

impl<'a, R: RawRecords> Cursor<'a, R> {
    /// `expected` is how many records it will open.
    pub fn new(reading: &'a Reading, records: &'a R, partition: i32, expected: usize, arena: &'a Bump) -> Self {
        let raw = Raw { offset: Offset::ZERO, timestamp: None, key: None, payload: None };
        let [payload, key] =
            [&reading.payload, &reading.key].map(|wanted| Document::new(wanted, records.encoding(), expected, arena));
        Cursor { records, arena, topic: &reading.topic, partition, index: 0, raw, payload, key }
    }

    #[inline(always)]
    pub fn open(&mut self, index: usize) -> Opened {
        self.index = index;
        self.raw = self.records.get(index);
        self.key.open_key(self.raw.key, self.records, index);
        let opened = self.payload.open_payload(self.raw.payload.filter(|_| !self.is_too_large()), self.records, index);
        if self.is_too_large() { Opened::OverLimit } else { opened }
    }

    /// One row of one record, or `None` if it has no such row.
    pub fn open_row(&mut self, (index, row): (usize, usize)) -> Option<Opened> {
        let opened = self.open(index);
        if let Opened::Rows(rows) = opened {
            (row < rows).then(|| self.payload.select(row))?;
        }
        Some(opened)
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.raw.payload.is_some_and(|bytes| bytes.len() > MAX_RECORD_BYTES)
    }

    #[inline(always)]
    pub fn find(&self, place: &Location) -> Token<'a> {
        match place {
            Location::Payload(slot) => self.payload.tokens[*slot],
            Location::Key(slot) => self.key.tokens[*slot],
            other => self.find_elsewhere(other),
        }
    }

    #[inline(never)]
    fn find_elsewhere(&self, place: &Location) -> Token<'a> {
        match place {
            Location::Payload(_) | Location::Key(_) => self.find(place),
            Location::Header(name) => self.records.header(self.index, name).map_or(Token::Missing, Token::utf8),
            Location::Computed(_) => Token::Null,
            Location::Topic => Token::Text(self.topic),
            Location::Partition => Token::Long(self.partition.into()),
            Location::Offset => Token::Long(self.raw.offset.0),
            Location::Timestamp => self.raw.timestamp.map_or(Token::Missing, |count| Token::Time {
                count,
                unit: MILLISECOND,
                is_local: false,
            }),
            Location::First(_) => self.find(self.choose(place)),
        }
    }

    /// Of a list: the first that is not null, or else the first that the record has at all.
    pub fn choose<'l>(&self, place: &'l Location) -> &'l Location {
        let Location::First(places) = place else { return place };
        let first = |is_fit: fn(&Token<'_>) -> bool| places.iter().find(|place| is_fit(&self.find(place)));
        first(|token| !token.is_null()).or_else(|| first(|token| *token != Token::Missing)).unwrap_or(&places[0])
    }
}
