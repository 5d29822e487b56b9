//! How a task stands at one moment: what it holds, and what it waits for.

use super::{Task, WatermarkHolder};
use crate::lang::topology::Level;
use crate::plan::Author;
use std::collections::BTreeMap;

#[derive(Debug, Clone)]
pub struct PartitionGauges {
    pub topic: String,
    pub number: i32,
    /// Offsets that have not been read, once its end is known.
    pub lag: Option<i64>,
    /// The least of its sources', once it has shown a time.
    pub watermark: Option<i64>,
    pub is_idle: bool,
    /// The next phase cannot close before this partition has.
    pub holds_time: bool,
}

#[derive(Debug, Clone, Default)]
pub struct Gauges {
    pub partitions: Vec<PartitionGauges>,
    pub awaited_task: Option<usize>,
    pub phases_in_flight: usize,
    pub rows: Vec<(Level, usize)>,
    /// By sink.
    pub firing: Vec<usize>,
    /// What a restore would read.
    pub snapshot_bytes: usize,
    pub journal_bytes: usize,
}

impl Task {
    /// Also gives the nanoseconds that have gone into each part of the graph.
    pub(super) fn gauges(&self) -> (Gauges, BTreeMap<Author, u64>) {
        let (stage_gauges, topology): (Vec<_>, _) =
            (self.stages.iter().map(|stage| stage.engine.census()).collect(), &self.plan.topology);
        let awaited_task = match self.watermark_holder() {
            Some(WatermarkHolder::Task(task) | WatermarkHolder::DrainOf(task)) => Some(task),
            _ => None,
        };
        let partitions = self.inputs.partitions.iter().enumerate().map(|(id, partition)| {
            let watermarks = (partition.readers.iter())
                .map(|reader| Some(reader.watermark.newest()?.saturating_sub(topology.sources[reader.source].grace)));
            PartitionGauges {
                topic: partition.topic.clone(),
                number: partition.number,
                lag: self.drain_end(id).or(partition.end).map(|end| end.saturating_sub(partition.position()).max(0)),
                watermark: watermarks.min().flatten(),
                is_idle: partition.is_idle,
                holds_time: awaited_task.is_none() && self.is_held_by(partition),
            }
        });
        let rows = self.physical.levels().into_iter().map(|(level, (_, stage))| {
            (level, stage_gauges[stage].rows.iter().find(|(known, _)| *known == level).map_or(0, |&(_, rows)| rows))
        });
        let mut busy = BTreeMap::new();
        for (census, stage) in stage_gauges.iter().zip(&self.physical.stages) {
            for (vertex, (columns, nanos)) in stage.plan.vertices.iter().zip(&census.busy).enumerate() {
                let author = columns.first().filter(|_| vertex > 0).and_then(|&column| self.plan.authors.get(column));
                *busy.entry(author.copied().unwrap_or(Author::Sources)).or_default() += nanos;
            }
        }
        let gauges = Gauges {
            partitions: partitions.collect(),
            awaited_task,
            phases_in_flight: stage_gauges.iter().map(|census| census.in_flight).sum(),
            rows: rows.collect(),
            firing: (0..topology.sinks.len())
                .map(|sink| stage_gauges.iter().map(|census| census.firing[sink]).sum())
                .collect(),
            snapshot_bytes: self.checkpoints.since_snapshot.snapshot_bytes,
            journal_bytes: self.checkpoints.since_snapshot.journal_bytes,
        };
        (gauges, busy)
    }
}
