//! A task's side towards its source partitions: it decodes their records, and knows how far each has come.

mod assign_phases;

pub use assign_phases::{Assignment, DeadLetter, Rejection};

use super::SourceCounts;
use crate::checkpoint::Drain;
use crate::data::{Nanos, Offset};
use crate::dataflow::Execution;
use crate::format::avro::Schemas;
use crate::format::{Decoded, Decoder, RawRecords};
use crate::plan::Plan;
use crate::time::partitions::{Inputs, PartitionId};
use rayon::prelude::*;
use std::sync::Arc;

pub struct Sources {
    plan: Arc<Plan>,
    /// By source, like `counts`.
    decoders: Vec<Decoder>,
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
            decoders: sources.iter().enumerate().map(|(id, source)| Decoder::new(id, source, schemas)).collect(),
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
        &self,
        batches: &mut [(PartitionId, R)],
        execution: &Execution,
        now: Nanos,
    ) -> Vec<Vec<Decoded>> {
        let decode = |(id, records): &mut (PartitionId, R)| -> Vec<Decoded> {
            let partition = &self.inputs.partitions[*id];
            let decoders = partition.readers.iter().map(|reader| &self.decoders[reader.source]);
            decoders.map(|decoder| decoder.decode(records, partition.number, now)).collect()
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
