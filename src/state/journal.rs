//! What one marker adds: the records filed since the one before, and how far time has come. The graph is
//! deterministic, so that is enough to bring it from the one marker to the other.

use super::batch::{self, FiledBatch, Parcel};
use super::bytes::{self, Corrupt, Reader};
use crate::topology::{Phase, Source};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What Kafka calls a topic for as long as it exists.
pub type TopicId = [i64; 2];

/// How far one source has read one partition.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneProgress {
    pub source: usize,
    pub partition: i32,
    pub next_offset: i64,
    /// The newest event time seen.
    pub newest: Option<i64>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    /// The first phase that has not run.
    pub frontier: Phase,
    /// Phases before this one were closed by a drain, whatever the watermarks said.
    pub drained_to: Phase,
    /// The event time from which time runs on when all input is idle.
    pub newest: Option<i64>,
    /// When a record last moved event time, by the clock.
    pub moved_at: i64,
    pub topic_ids: BTreeMap<String, TopicId>,
    pub lanes: Vec<LaneProgress>,
}

pub struct JournalEntry {
    pub batches: Vec<FiledBatch>,
    pub progress: Progress,
}

#[derive(Default)]
pub struct JournalWriter {
    bytes: Vec<u8>,
}

impl JournalWriter {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The parcels must be of one batch.
    pub fn add(&mut self, parcels: &[(Phase, Parcel)]) {
        if !parcels.is_empty() {
            bytes::put(&mut self.bytes, &true);
            batch::write(&mut self.bytes, parcels);
        }
    }

    /// Ends the entry, and begins the next.
    pub fn finish(&mut self, progress: &Progress) -> Vec<u8> {
        bytes::put(&mut self.bytes, &(false, progress));
        // The next is likely as long, and would otherwise be copied each time that it grows.
        let next = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 4);
        std::mem::replace(&mut self.bytes, next)
    }
}

impl JournalEntry {
    pub fn read(bytes: &[u8], sources: &[Source]) -> Result<Self, Corrupt> {
        let (mut reader, mut batches) = (Reader(bytes), Vec::new());
        while reader.take()? {
            batches.push(batch::read(&mut reader, sources)?);
        }
        let progress: Progress = reader.take()?;
        if progress.lanes.iter().any(|lane| lane.source >= sources.len()) {
            return Err(Corrupt::new("an offset of an unknown source"));
        }
        Ok(Self { batches, progress })
    }
}
