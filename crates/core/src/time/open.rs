//! Records that have been read, in phases that have not yet run.

use crate::data::{FiledBatch, Parcel, Phase};
use std::collections::BTreeMap;
use std::sync::Arc;

/// With this many records waiting in open phases, only the partitions that hold time back are read.
pub const OPEN_RECORDS_BUDGET: usize = 100_000;

#[derive(Default)]
pub struct OpenPhases {
    parcels: BTreeMap<Phase, Vec<Parcel>>,
    records: usize,
}

impl OpenPhases {
    pub fn records(&self) -> usize {
        self.records
    }

    pub fn len(&self) -> usize {
        self.parcels.len()
    }

    pub fn first(&self) -> Option<Phase> {
        self.parcels.first_key_value().map(|(&phase, _)| phase)
    }

    pub fn add(&mut self, batch: FiledBatch) {
        for (phase, parcel) in batch {
            self.records += parcel.rows.len();
            self.parcels.entry(phase).or_default().push(parcel);
        }
    }

    /// The first phase with records, if it is before `limit`.
    pub fn take_before(&mut self, limit: Phase) -> Option<(Phase, Vec<Parcel>)> {
        let (phase, parcels) = self.parcels.first_entry().filter(|first| *first.key() < limit)?.remove_entry();
        self.records -= parcels.iter().map(|parcel| parcel.rows.len()).sum::<usize>();
        Some((phase, parcels))
    }

    /// Everything, as it could be added again.
    pub fn batches(&self) -> Vec<FiledBatch> {
        let mut all: FiledBatch =
            self.parcels.iter().flat_map(|(&phase, parcels)| parcels.iter().map(move |p| (phase, p.clone()))).collect();
        all.sort_by_key(|(_, Parcel { batch, rows })| (batch.source, batch.partition, batch.offsets[rows.start]));
        all.chunk_by(|a, b| Arc::ptr_eq(&a.1.batch, &b.1.batch)).map(<[_]>::to_vec).collect()
    }
}
