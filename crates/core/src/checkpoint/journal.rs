//! Batches of records, each for a stage, and then how far that brings their reader.
//!
//! A journal entry has this form. The graph is deterministic, so it is enough to bring a task from one marker to
//! the next. So has a message from one task to another.

use super::batch;
use super::bytes::{self, Corrupt, Reader};
use crate::data::{BatchSlice, Phase, PhasedBatch};
use crate::plan::stages::{PhysicalPlan, StageId};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// In place of a stage: source records for phases that have run, which wait for a correction.
pub const OVERDUE: StageId = u32::MAX as StageId;

pub struct Entry<T> {
    pub batches: Vec<(StageId, PhasedBatch)>,
    pub ending: T,
}

#[derive(Default)]
pub struct EntryWriter {
    bytes: Vec<u8>,
    batches: usize,
}

impl EntryWriter {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    pub fn batches(&self) -> usize {
        self.batches
    }

    /// The slices must be of one batch.
    pub fn add(&mut self, stage: StageId, slices: &[(Phase, BatchSlice)]) {
        if !slices.is_empty() {
            bytes::put(&mut self.bytes, &Some(stage));
            batch::write(&mut self.bytes, slices);
            self.batches += 1;
        }
    }

    /// All that was added, leaving room for as much again.
    pub fn take(&mut self) -> Self {
        let next = Vec::with_capacity(self.bytes.len() + self.bytes.len() / 4);
        Self { bytes: std::mem::replace(&mut self.bytes, next), batches: std::mem::take(&mut self.batches) }
    }

    pub fn finish(&mut self, ending: &impl Serialize) -> Vec<u8> {
        bytes::put(&mut self.bytes, &(None::<StageId>, ending));
        std::mem::take(&mut self.bytes)
    }
}

impl<T: DeserializeOwned> Entry<T> {
    pub fn read(bytes: &[u8], physical: &PhysicalPlan, format: u16) -> Result<Self, Corrupt> {
        let mut reader = Reader(bytes);
        let mut batches = Vec::new();
        while let Some(stage) = reader.take::<Option<StageId>>()? {
            let batch = batch::read(&mut reader, &physical.formats, format)?;
            let input_ports = physical.stages.get(stage).map_or(&[][..], |stage| &stage.plan.input_ports);
            let is_taken = |port: usize| match stage {
                OVERDUE => port < physical.source_routes.len(),
                _ => input_ports.iter().any(|input_port| input_port.number == port),
            };
            if !batch.first().is_some_and(|(_, slice)| is_taken(slice.batch.source)) {
                return Err(Corrupt::new("records for a stage that does not take them"));
            }
            batches.push((stage, batch));
        }
        Ok(Self { batches, ending: reader.take()? })
    }
}
