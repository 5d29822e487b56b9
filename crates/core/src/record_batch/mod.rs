//! Reads Kafka's record batches as a broker sends them, and gives the committed records without copying them.
//!
//! The format is that of "Message Format" in Kafka's documentation. A `Chunk` is what one answer to a fetch holds for
//! one partition. A `BatchReader` takes a partition's chunks in turn.

mod codec;
mod header;
mod legacy;
mod records;
#[cfg(test)]
mod tests;

pub use header::{Extent, extent};
pub use records::Records;

use crate::data::Offset;
use crate::format::RawRecords;
use bytes::Bytes;
use header::{Header, Stored};
use records::OpenBatch;
use std::collections::HashSet;

/// One `read` opens no further batch once it holds this many bytes.
const READ_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, Copy)]
pub struct Checks {
    pub checks_crcs: bool,
    /// Of one batch, unpacked.
    pub max_batch_bytes: usize,
}

/// A transaction that was aborted, and has records in a chunk or before it.
#[derive(Debug, Clone, Copy)]
pub struct Aborted {
    pub producer: i64,
    pub first_offset: Offset,
}

#[derive(Debug, Clone, Default)]
pub struct Chunk {
    /// Whole batches.
    pub bytes: Bytes,
    pub aborted: Vec<Aborted>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum BatchFault {
    #[error("does not match its checksum")]
    Checksum,
    #[error("is damaged: {0}")]
    Malformed(&'static str),
    #[error("has version {0} of Kafka's format, which this release cannot read")]
    Version(u8),
    #[error("unpacks to over the limit of {0} bytes (-X receive.message.max.bytes)")]
    TooLarge(usize),
}

pub struct BatchReader {
    checks: Checks,
    /// Every committed record before it has been given.
    position: Offset,
    /// The batches that have not been opened, and the aborted transactions that have not begun, the latest first.
    chunk: Chunk,
    /// The producers that are in an aborted transaction.
    aborting: HashSet<i64>,
    open: Option<OpenBatch>,
}

impl BatchReader {
    /// The first batch may begin before `position`.
    pub fn new(position: Offset, checks: Checks) -> Self {
        Self { checks, position, chunk: Chunk::default(), aborting: HashSet::new(), open: None }
    }

    /// It passes transactions' markers and aborted records too, so it can be well beyond the last record.
    pub fn position(&self) -> Offset {
        self.position
    }

    pub fn needs_chunk(&self) -> bool {
        self.open.is_none() && self.chunk.bytes.is_empty()
    }

    /// Only if it `needs_chunk`.
    pub fn feed(&mut self, mut chunk: Chunk) {
        chunk.aborted.sort_unstable_by_key(|aborted| std::cmp::Reverse(aborted.first_offset));
        self.chunk = chunk;
        // Each answer names again the transactions that began before it.
        self.aborting.clear();
    }

    /// Adds records from before `end` until there are `most`. After a fault, `position` is where the bad batch is.
    pub fn read(&mut self, records: &mut Records, most: usize, end: Offset) -> Result<(), BatchFault> {
        while records.len() < most && records.bytes() < READ_BYTES && self.position < end && !self.needs_chunk() {
            let Some(batch) = &mut self.open else {
                self.open_next()?;
                continue;
            };
            batch.read(records, most, &mut self.position, end)?;
            if batch.is_read() {
                self.position = self.position.max(batch.next_offset);
                self.open = None;
            }
        }
        Ok(())
    }

    /// Opens the next batch, or passes over it if it has nothing to give.
    fn open_next(&mut self) -> Result<(), BatchFault> {
        let stored = Stored::first_of(&self.chunk.bytes)?.ok_or(BatchFault::Malformed("it is cut short"))?;
        if self.checks.checks_crcs && !stored.has_right_checksum() {
            return Err(BatchFault::Checksum);
        }
        let next_offset = stored.next_offset;
        let len = stored.bytes.len();
        let max_bytes = self.checks.max_batch_bytes;
        match stored.header() {
            None => self.open = Some(legacy::open(stored, max_bytes)?),
            Some(header) => {
                let body = self.chunk.bytes.slice(header::LEN..len);
                self.note_aborted_before(next_offset);
                if header.is_control() {
                    self.end_transaction(&header, body)?;
                } else if !(header.is_transactional() && self.aborting.contains(&header.producer)) {
                    self.open = Some(OpenBatch::new(&header, codec::unpack(header.codec(), body, max_bytes)?));
                }
            }
        }
        if self.open.is_none() {
            self.position = self.position.max(next_offset);
        }
        // An empty slice lets go of the buffer.
        self.chunk.bytes = self.chunk.bytes.slice(len..);
        Ok(())
    }

    fn note_aborted_before(&mut self, offset: Offset) {
        while let Some(aborted) = self.chunk.aborted.pop_if(|aborted| aborted.first_offset < offset) {
            self.aborting.insert(aborted.producer);
        }
    }

    /// Compaction can leave a control batch without its record.
    fn end_transaction(&mut self, header: &Header, body: Bytes) -> Result<(), BatchFault> {
        /// It follows a version of two bytes in the record's key.
        const ABORT: &[u8] = &[0, 0];
        if !self.aborting.contains(&header.producer) {
            return Ok(());
        }
        let mut marker = Records::default();
        let mut position = Offset::ZERO;
        let body = codec::unpack(header.codec(), body, self.checks.max_batch_bytes)?;
        OpenBatch::new(header, body).read(&mut marker, 1, &mut position, Offset::MAX)?;
        if marker.len() > 0 && marker.get(0).key.and_then(|key| key.get(2..4)) == Some(ABORT) {
            self.aborting.remove(&header.producer);
        }
        Ok(())
    }
}
