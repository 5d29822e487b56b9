//! Records before decoding, wherever they come from.

use super::avro::Schema;
use crate::data::Offset;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub type Header = (String, Option<Vec<u8>>);

#[derive(Clone, Copy)]
pub struct Raw<'a> {
    pub offset: Offset,
    /// Kafka's, in milliseconds.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone.
    pub payload: Option<&'a [u8]>,
}

/// Consecutive records of one partition.
pub trait RawRecords: Send {
    fn len(&self) -> usize;
    fn get(&self, index: usize) -> Raw<'_>;
    /// The value of the last header of that name.
    fn header(&self, index: usize, name: &str) -> Option<&[u8]>;
    fn to_owned(&self, index: usize) -> OwnedRecord;

    fn encoding(&self) -> &Encoding {
        &Encoding::Declared
    }
}

/// What the payloads are in. A file other than a dump decides that itself, whatever the source's `format`.
#[derive(Debug, Clone, Default)]
pub enum Encoding {
    #[default]
    Declared,
    /// As declared, unless the tool that dumped the topic has made JSON of it.
    Dumped,
    /// With keys as text. A source of CSV or line protocol also takes lines of that.
    Json,
    /// JSON that was made from rows of a table, where `NA` and its like mean null.
    Table,
    /// Bare datums.
    Avro(Arc<Schema>),
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OwnedRecord {
    pub offset: Offset,
    pub timestamp: Option<i64>,
    pub key: Option<Vec<u8>>,
    pub payload: Option<Vec<u8>>,
    pub headers: Vec<Header>,
    /// Why a file's row could not be made a record. The payload is then the row as it was.
    pub flaw: Option<String>,
}

#[derive(Debug, Clone, Default)]
pub struct OwnedRecords {
    pub records: Vec<OwnedRecord>,
    pub encoding: Encoding,
}

impl RawRecords for OwnedRecords {
    fn len(&self) -> usize {
        self.records.len()
    }

    fn get(&self, index: usize) -> Raw<'_> {
        let OwnedRecord { offset, timestamp, key, payload, .. } = &self.records[index];
        Raw { offset: *offset, timestamp: *timestamp, key: key.as_deref(), payload: payload.as_deref() }
    }

    fn header(&self, index: usize, name: &str) -> Option<&[u8]> {
        self.records[index].headers.iter().rfind(|header| header.0 == name)?.1.as_deref()
    }

    fn to_owned(&self, index: usize) -> OwnedRecord {
        self.records[index].clone()
    }

    fn encoding(&self) -> &Encoding {
        &self.encoding
    }
}
