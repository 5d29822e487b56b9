//! A task's side towards its source partitions: it decodes their records, and knows how far each has come.

mod assign_phases;

pub use assign_phases::{Assignment, DeadLetter, Rejection};

use super::SourceCounts;
use crate::checkpoint::Drain;
use crate::data::{Nanos, Offset};
use crate::dataflow::Execution;
use crate::format::schemas::Schemas;
use crate::format::{Circumstances, Decoded, Decoder, RawRecords};
use crate::plan::Plan;
use crate::time::Reader;
use crate::time::partitions::{Inputs, PartitionId};
use rayon::prelude::*;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub struct Sources {
    plan: Arc<Plan>,
    schemas: Arc<Schemas>,
    /// By topic, in the order of a partition's readers. A registry keeps each topic's schemas apart.
    decoders: HashMap<String, Vec<Decoder>>,
    /// By source.
    counts: Vec<SourceCounts>,
    pub inputs: Inputs,
    /// Where reading ends, if it does.
    pub drain: Option<Arc<Drain>>,
}

impl Sources {
    pub fn new(plan: &Arc<Plan>, schemas: &Arc<Schemas>) -> Self {
        let sources = &plan.topology.sources;
        Self {
            plan: plan.clone(),
            schemas: schemas.clone(),
            decoders: HashMap::new(),
            counts: sources.iter().map(SourceCounts::new).collect(),
            inputs: Inputs::new(plan.clone()),
            drain: None,
        }
    }

    pub fn counts(&self) -> &[SourceCounts] {
        &self.counts
    }

    pub fn drain_end(&self, partition: PartitionId) -> Option<Offset> {
        self.inputs.drain_end(&self.inputs.partitions[partition], self.drain.as_ref()?)
    }

    /// For each batch, its records as each source of its partition reads them. It uses several threads if that pays.
    pub fn decode<R: RawRecords>(
        &mut self,
        batches: &mut [(PartitionId, R)],
        execution: &Execution,
        now: Nanos,
    ) -> Vec<Vec<Decoded>> {
        for topic in batches.iter().map(|(id, _)| &self.inputs.partitions[*id].topic) {
            if !self.decoders.contains_key(topic) {
                let decoder = |(id, source)| Decoder::new(id, source, topic, &self.schemas);
                self.decoders.insert(topic.clone(), self.plan.topology.sources_of(topic).map(decoder).collect());
            }
        }
        let room = AtomicUsize::new(execution.max_open_bytes);
        let decode = |(id, records): &mut (PartitionId, R)| -> Vec<Decoded> {
            let partition = &self.inputs.partitions[*id];
            let decode_for = |(reader, decoder): (&Reader, &Decoder)| {
                let newest = reader.watermark.newest();
                decoder.decode(records, Circumstances { partition: partition.number, now, newest, room: Some(&room) })
            };
            partition.readers.iter().zip(&self.decoders[&partition.topic]).map(decode_for).collect()
        };
        let records: usize = batches.iter().map(|(_, records)| records.len()).sum();
        match &execution.pool {
            Some(pool) if batches.len() > 1 && records as u64 >= execution.min_shared_rows => {
                pool.install(|| batches.par_iter_mut().map(decode).collect())
            }
            _ => batches.iter_mut().map(decode).collect(),
        }
    }
}
