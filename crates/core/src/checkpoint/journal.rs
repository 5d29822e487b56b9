//! Batches of records, each for a stage, and then how far that brings their reader.
//!
//! A journal entry has this form. The graph is deterministic, so it is enough to bring a task from one marker to
//! the next. So has a message from one task to another.

use super::batch;
use super::bytes::{self, Corrupt, Reader};
use crate::data::{FiledBatch, Parcel, Phase};
use crate::plan::stages::{StageId, Staging};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub struct Entry<T> {
    pub batches: Vec<(StageId, FiledBatch)>,
    pub ending: T,
}

#[derive(Default)]
pub struct EntryWriter {
    bytes: Vec<u8>,
}

impl EntryWriter {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The parcels must be of one batch.
    pub fn add(&mut self, stage: StageId, parcels: &[(Phase, Parcel)]) {
        if !parcels.is_empty() {
            bytes::put(&mut self.bytes, &Some(stage));
            batch::write(&mut self.bytes, parcels);
        }
    }

    /// All that was added, leaving room for as much again.
    pub fn take(&mut self) -> Self {
        let next = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 4);
        Self { bytes: std::mem::replace(&mut self.bytes, next) }
    }

    pub fn finish(&mut self, ending: &impl Serialize) -> Vec<u8> {
        bytes::put(&mut self.bytes, &(None::<StageId>, ending));
        std::mem::take(&mut self.bytes)
    }
}

impl<T: DeserializeOwned> Entry<T> {
    pub fn read(bytes: &[u8], staging: &Staging) -> Result<Self, Corrupt> {
        let (mut reader, mut batches) = (Reader(bytes), Vec::new());
        while let Some(stage) = reader.take::<Option<StageId>>()? {
            let batch = batch::read(&mut reader, &staging.formats)?;
            let inlets = staging.stages.get(stage).map_or(&[][..], |stage| &stage.plan.inlets);
            if batch.first().is_some_and(|(_, parcel)| inlets.iter().all(|inlet| inlet.number != parcel.batch.source)) {
                return Err(Corrupt::new("records for a stage that does not take them"));
            }
            batches.push((stage, batch));
        }
        Ok(Self { batches, ending: reader.take()? })
    }
}
