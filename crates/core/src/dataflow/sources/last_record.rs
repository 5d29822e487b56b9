//! Which record was a key's last: the greatest by event time, topic, partition and offset.

use crate::data::{Batch, Nanos, Offset};
use crate::dataflow::slots::Slot;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;
use std::sync::Arc;

pub const NO_RECORD: u32 = u32::MAX;

/// Where a record is, and when.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RecordPlace {
    pub time: Nanos,
    /// Only if its source may have several.
    pub topic: Option<SmolStr>,
    pub partition: i32,
    pub offset: Offset,
}

#[derive(Clone, Copy)]
pub struct Last {
    pub time: Nanos,
    pub offset: Offset,
    /// As `Partitions` numbers it.
    pub partition: i32,
    /// Its place among this phase's records, until its fields have been written.
    pub arrival: u32,
}

impl Default for Last {
    fn default() -> Self {
        Self { time: Nanos::MIN, offset: Offset::MIN, partition: i32::MIN, arrival: NO_RECORD }
    }
}

/// Numbers the partitions of a source with several topics, so that no key needs a topic's name. Those of a source with
/// one topic keep their own numbers.
#[derive(Clone, Default)]
pub struct Partitions {
    by_number: Arc<Vec<(SmolStr, i32)>>,
    numbers: Arc<HashMap<(SmolStr, i32), i32>>,
}

impl Partitions {
    pub fn number(&mut self, topic: Option<&SmolStr>, partition: i32) -> i32 {
        let Some(named) = topic.map(|topic| (topic.clone(), partition)) else { return partition };
        if !self.numbers.contains_key(&named) {
            Arc::make_mut(&mut self.numbers).insert(named.clone(), self.by_number.len() as i32);
            Arc::make_mut(&mut self.by_number).push(named.clone());
        }
        self.numbers[&named]
    }

    #[inline]
    fn named(&self, number: i32) -> (Option<&SmolStr>, i32) {
        self.by_number.get(number as usize).map_or((None, number), |(topic, partition)| (Some(topic), *partition))
    }

    /// Whether a row is no earlier than a key's last record. Of the elements of one Kafka record, each follows the last.
    #[inline]
    pub fn follows(&self, batch: &Batch, row: usize, last: &Last) -> bool {
        let wins_tie = || {
            let (topic, partition) = self.named(last.partition);
            batch.position(row) >= (topic.map(SmolStr::as_str), partition, last.offset)
        };
        batch.times[row] > last.time || (batch.times[row] == last.time && wins_tie())
    }

    pub fn place(&self, last: &Last) -> RecordPlace {
        let (topic, partition) = self.named(last.partition);
        RecordPlace { time: last.time, topic: topic.cloned(), partition, offset: last.offset }
    }
}

/// By slot, shared with a view.
pub struct LastRecords(pub(super) Arc<Vec<Last>>, pub(super) Partitions);

impl LastRecords {
    pub fn get(&self, slot: Slot) -> Option<RecordPlace> {
        self.0.get(slot as usize).filter(|last| last.time > Nanos::MIN).map(|last| self.1.place(last))
    }
}
