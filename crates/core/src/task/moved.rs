//! Leaves the partitions that have not moved out of a commit, so that its size follows those that have.

use crate::checkpoint::Reading;
use crate::data::{Nanos, Offset};

/// An entry names every partition once the entries since the last such one have this many bytes for each partition.
/// So that costs a small share, and whoever wants the offsets need not read far back.
const JOURNAL_BYTES_PER_PARTITION: usize = 512;
/// Kafka forgets an offset that has not been committed for some days.
const RENEW_OFFSETS_EVERY: Nanos = Nanos::from_secs(3600);

type GroupOffset = (String, i32, Offset);

/// What this task has written since it started. So its first commit has everything.
#[derive(Default)]
pub struct Written {
    reading: Option<Reading>,
    bytes_since_whole: usize,
    group_offsets: Vec<GroupOffset>,
    renewed_at: Nanos,
}

impl Written {
    /// For each journal entry in turn.
    pub fn thin_reading(&mut self, reading: &mut Reading) {
        let is_due = self.bytes_since_whole >= JOURNAL_BYTES_PER_PARTITION * reading.offsets.len();
        let partial = self.reading.as_ref().filter(|_| !is_due).and_then(|earlier| reading.since(earlier));
        if partial.is_none() {
            self.bytes_since_whole = 0;
        }
        let kept = partial.unwrap_or_else(|| reading.clone());
        self.reading = Some(std::mem::replace(reading, kept));
    }

    pub fn note_entry(&mut self, bytes: usize) {
        self.bytes_since_whole += bytes;
    }

    /// For each commit in turn.
    pub fn thin_group_offsets(&mut self, offsets: &mut Vec<GroupOffset>, now: Nanos) {
        if (now - self.renewed_at).abs() >= RENEW_OFFSETS_EVERY {
            self.group_offsets.clear();
            self.renewed_at = now;
        }
        let has_moved = |&(index, offset): &(usize, &GroupOffset)| self.group_offsets.get(index) != Some(offset);
        let moved = offsets.iter().enumerate().filter(has_moved).map(|(_, offset)| offset.clone()).collect();
        self.group_offsets = std::mem::replace(offsets, moved);
    }
}
