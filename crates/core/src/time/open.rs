//! Records that have been read, in phases that have not yet run.

use crate::data::{BatchSlice, Phase, PhasedBatch};
use std::collections::BTreeMap;
use std::sync::Arc;

/// With this many records waiting in open phases, only the partitions that hold time back are read.
pub const OPEN_RECORDS_BUDGET: usize = 100_000;

#[derive(Default)]
pub struct OpenPhases {
    slices: BTreeMap<Phase, Vec<BatchSlice>>,
    records: usize,
}

impl OpenPhases {
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn len(&self) -> usize {
        self.slices.len()
    }

    pub fn first(&self) -> Option<Phase> {
        self.slices.first_key_value().map(|(&phase, _)| phase)
    }

    pub fn add(&mut self, batch: PhasedBatch) {
        for (phase, slice) in batch {
            self.records += slice.rows.len();
            self.slices.entry(phase).or_default().push(slice);
        }
    }

    /// The first phase with records, if it is before `limit`.
    pub fn take_before(&mut self, limit: Phase) -> Option<(Phase, Vec<BatchSlice>)> {
        let (phase, slices) = self.slices.first_entry().filter(|first| *first.key() < limit)?.remove_entry();
        self.records -= slices.iter().map(|slice| slice.rows.len()).sum::<usize>();
        Some((phase, slices))
    }

    /// Tables' records from before the first phase count in that one. `start` is the earliest phase of any other record
    /// so far, and so is certain only if it is closed. Until then they wait under `Phase::MAX`.
    pub fn defer_to_start(&mut self, start: Phase, closed_to: Phase) {
        let mut early = Vec::new();
        while let Some(first) = self.slices.first_entry().filter(|first| *first.key() < start.min(closed_to)) {
            early.append(&mut first.remove());
        }
        let is_certain = start < closed_to;
        if is_certain {
            early.extend(self.slices.remove(&Phase::MAX).into_iter().flatten());
        }
        if !early.is_empty() {
            self.slices.entry(if is_certain { start } else { Phase::MAX }).or_default().append(&mut early);
        }
    }

    /// Everything, as it could be added again.
    pub fn batches(&self) -> Vec<PhasedBatch> {
        let mut all: PhasedBatch =
            self.slices.iter().flat_map(|(&phase, slices)| slices.iter().map(move |p| (phase, p.clone()))).collect();
        all.sort_by_key(|(_, BatchSlice { batch, rows })| (batch.source, batch.partition, batch.offsets[rows.start]));
        all.chunk_by(|a, b| Arc::ptr_eq(&a.1.batch, &b.1.batch)).map(<[_]>::to_vec).collect()
    }
}

#[cfg(test)]
impl OpenPhases {
    pub fn check_invariants(&self) {
        assert_eq!(self.records, self.slices.values().flatten().map(|slice| slice.rows.len()).sum::<usize>());
        assert!(!self.slices.values().any(Vec::is_empty), "a phase is listed only if it has records");
    }
}
