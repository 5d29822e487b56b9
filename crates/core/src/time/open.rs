//! Records that have been read, in phases that have not yet run.

use crate::data::{BatchSlice, Phase, PhasedBatch};
use std::collections::BTreeMap;
use std::sync::Arc;

/// With this many records waiting in open phases, only the partitions that hold time back are read.
pub const OPEN_RECORDS_BUDGET: usize = 100_000;

#[derive(Default, Clone)]
struct OpenPhase {
    slices: Vec<BatchSlice>,
    bytes: usize,
}

#[derive(Default, Clone)]
pub struct OpenPhases {
    phases: BTreeMap<Phase, OpenPhase>,
    records: usize,
    bytes: usize,
}

impl OpenPhases {
    pub fn records(&self) -> usize {
        self.records
    }

    /// Of memory, about.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn len(&self) -> usize {
        self.phases.len()
    }

    pub fn first(&self) -> Option<Phase> {
        self.phases.first_key_value().map(|(&phase, _)| phase)
    }

    pub fn add(&mut self, batch: PhasedBatch) {
        for (phase, slice) in batch {
            let open = self.phases.entry(phase).or_default();
            let bytes = slice.bytes();
            self.records += slice.rows.len();
            self.bytes += bytes;
            open.bytes += bytes;
            open.slices.push(slice);
        }
    }

    /// The first phase with records, if it is before `limit`.
    pub fn take_before(&mut self, limit: Phase) -> Option<(Phase, Vec<BatchSlice>)> {
        let (phase, open) = self.phases.first_entry().filter(|first| *first.key() < limit)?.remove_entry();
        self.records -= open.slices.iter().map(|slice| slice.rows.len()).sum::<usize>();
        self.bytes -= open.bytes;
        Some((phase, open.slices))
    }

    /// Takes the slices from a phase on that are wanted.
    pub fn take_from(&mut self, from: Phase, is_wanted: impl Fn(&BatchSlice) -> bool) -> OpenPhases {
        let mut taken = OpenPhases::default();
        for (phase, open) in self.phases.split_off(&from) {
            self.records -= open.slices.iter().map(|slice| slice.rows.len()).sum::<usize>();
            self.bytes -= open.bytes;
            let (wanted, others) =
                open.slices.into_iter().map(|slice| (phase, slice)).partition(|(_, slice)| is_wanted(slice));
            taken.add(wanted);
            self.add(others);
        }
        taken
    }

    /// Tables' records from before the first phase count in that one. `start` is the earliest phase of any other record
    /// so far, and so is certain only if it is closed. Until then they wait under `Phase::MAX`.
    pub fn defer_to_start(&mut self, start: Phase, closed_to: Phase) {
        let mut early = Vec::new();
        while let Some(first) = self.phases.first_entry().filter(|first| *first.key() < start.min(closed_to)) {
            early.push(first.remove());
        }
        let is_certain = start < closed_to;
        if is_certain {
            early.extend(self.phases.remove(&Phase::MAX));
        }
        for OpenPhase { mut slices, bytes } in early {
            let open = self.phases.entry(if is_certain { start } else { Phase::MAX }).or_default();
            open.slices.append(&mut slices);
            open.bytes += bytes;
        }
    }

    /// Everything, as it could be added again.
    pub fn batches(&self) -> Vec<PhasedBatch> {
        let by_phase = self.phases.iter();
        let mut all: PhasedBatch =
            by_phase.flat_map(|(&phase, open)| open.slices.iter().map(move |slice| (phase, slice.clone()))).collect();
        all.sort_by(|(_, a), (_, b)| {
            (a.batch.source, a.batch.position(a.rows.start)).cmp(&(b.batch.source, b.batch.position(b.rows.start)))
        });
        all.chunk_by(|a, b| Arc::ptr_eq(&a.1.batch, &b.1.batch)).map(<[_]>::to_vec).collect()
    }
}

#[cfg(test)]
impl OpenPhases {
    pub fn check_invariants(&self) {
        let slices = || self.phases.values().flat_map(|open| &open.slices);
        assert_eq!(self.records, slices().map(|slice| slice.rows.len()).sum::<usize>());
        assert_eq!(self.bytes, slices().map(BatchSlice::bytes).sum::<usize>());
        assert!(!self.phases.values().any(|open| open.slices.is_empty()), "a phase is listed only if it has records");
    }
}
