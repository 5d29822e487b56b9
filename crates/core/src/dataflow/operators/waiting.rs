//! One key's records of one source that may still find partners, in the order in which they came.

use crate::data::{Nanos, Phase, Value};
use crate::dataflow::records::Records;
use serde::{Deserialize, Serialize};
use std::collections::VecDeque;
use std::ops::Range;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Kept {
    phase: Phase,
    time: Nanos,
    /// Of this record and those before it. Unlike `time`, it also rises past a late record, so it can be searched.
    newest: Nanos,
    identity: u64,
}

/// A record is known by its place, from 0 for the oldest. `width` is always the number of the source's fields.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Waiting {
    records: VecDeque<Kept>,
    /// All the fields of each in turn.
    fields: VecDeque<Value>,
}

impl Waiting {
    /// Returns the record's place.
    pub fn keep(&mut self, records: &Records, index: usize, phase: Phase) -> usize {
        let time = records.times[index];
        let newest = self.records.back().map_or(time, |last| last.newest.max(time));
        self.records.push_back(Kept { phase, time, newest, identity: records.identities[index] });
        self.fields.extend(records.fields.iter().map(|field| field.value(index)));
        self.records.len() - 1
    }

    pub fn drop_before(&mut self, phase: Phase, width: usize) {
        while self.records.pop_front_if(|oldest| oldest.phase < phase).is_some() {
            self.fields.drain(..width);
        }
    }

    pub fn oldest_phase(&self) -> Option<Phase> {
        self.records.front().map(|oldest| oldest.phase)
    }

    /// Places that include all records from this time on. Late records among them may be older.
    pub fn places_from(&self, time: Nanos) -> Range<usize> {
        self.records.partition_point(|kept| kept.newest < time)..self.records.len()
    }

    pub fn time(&self, place: usize) -> Nanos {
        self.records[place].time
    }

    pub fn identity(&self, place: usize) -> u64 {
        self.records[place].identity
    }

    pub fn field(&self, place: usize, field: usize, width: usize) -> &Value {
        &self.fields[place * width + field]
    }

    /// Whether it could have come about by this phase.
    pub fn is_sound(&self, phase: Phase, width: usize) -> bool {
        self.fields.len() == self.records.len() * width && self.records.iter().all(|kept| kept.phase <= phase)
    }

    #[cfg(test)]
    pub fn check_invariants(&self) {
        assert!(self.records.iter().is_sorted_by_key(|kept| (kept.phase, kept.newest)));
    }
}
