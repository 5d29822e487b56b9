//! How a task stands at one moment: what it holds, and what it waits for.

use super::Task;
use crate::data::{Nanos, Phase};
use crate::lang::topology::Level;
use crate::plan::Author;
use crate::time::partitions::{Partition, PartitionId};
use crate::time::{Wait, WaitCause};
use std::collections::BTreeMap;

#[derive(Debug, Clone)]
pub struct PartitionGauges {
    pub topic: String,
    pub number: i32,
    /// Offsets that have not been read, once its end is known.
    pub lag: Option<i64>,
    /// The least of its sources', once it has shown a time.
    pub watermark: Option<Nanos>,
    pub is_idle: bool,
    /// How long time waits for it, and why. `None` once it has ended.
    pub wait: Option<Wait>,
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

/// What keeps time from going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatermarkHolder {
    Partition(PartitionId),
    Task(usize),
    /// That task drains and this one does not, or the other way round, or they drain to different ends.
    DrainOf(usize),
}

impl Task {
    pub fn watermark_holder(&self) -> Option<WatermarkHolder> {
        let drain = self.sources.drain.as_ref();
        let group_awaits_this_task = match self.exchange.as_ref().and_then(|exchange| exchange.watermark_holder(drain))
        {
            Some((task, false)) => return Some(WatermarkHolder::DrainOf(task)),
            Some((task, true)) if task != self.number => return Some(WatermarkHolder::Task(task)),
            own => own.is_some(),
        };
        let partitions = &self.sources.inputs.partitions;
        let is_any_ahead = partitions.iter().any(|partition| partition.held_at > self.closed_to());
        let holder = partitions.iter().position(|partition| self.is_held_by(partition));
        holder.filter(|_| group_awaits_this_task || is_any_ahead).map(WatermarkHolder::Partition)
    }

    /// The first phase that this task's partitions have not all closed.
    fn closed_to(&self) -> Phase {
        self.exchange.as_ref().map_or(self.stages[0].closed_to, |exchange| exchange.promised)
    }

    fn is_held_by(&self, partition: &Partition) -> bool {
        let lags = partition.wait.is_some_and(|wait| wait.cause == WaitCause::Lag);
        let is_awaited = !partition.is_idle && partition.held_at <= self.closed_to();
        !partition.has_ended && (is_awaited || (lags && partition.limit <= self.closed_to()))
    }

    /// Also gives the nanoseconds that have gone into each part of the graph.
    pub(super) fn gauges(&self) -> (Gauges, BTreeMap<Author, u64>) {
        let topology = &self.plan.topology;
        let stage_gauges: Vec<_> = self.stages.iter().map(|stage| stage.engine.gauges()).collect();
        let awaited_task = match self.watermark_holder() {
            Some(WatermarkHolder::Task(task) | WatermarkHolder::DrainOf(task)) => Some(task),
            _ => None,
        };
        let partitions = self.sources.inputs.partitions.iter().enumerate().map(|(id, partition)| {
            let watermarks =
                partition.readers.iter().map(|reader| reader.shown_watermark(&topology.sources[reader.source]));
            PartitionGauges {
                topic: partition.topic.clone(),
                number: partition.number,
                lag: self.drain_end(id).or(partition.idleness.end).map(|end| end.since(partition.position())),
                watermark: watermarks.min().flatten(),
                is_idle: partition.is_idle,
                wait: partition.wait,
                holds_time: awaited_task.is_none() && self.is_held_by(partition),
            }
        });
        let rows = self.physical.levels().into_iter().map(|(level, (_, stage))| {
            (level, stage_gauges[stage].rows.iter().find(|(known, _)| *known == level).map_or(0, |&(_, rows)| rows))
        });
        let mut busy = BTreeMap::new();
        for (gauges, stage) in stage_gauges.iter().zip(&self.physical.stages) {
            for (vertex, (columns, nanos)) in stage.plan.vertices.iter().zip(&gauges.busy).enumerate() {
                let author = columns.first().filter(|_| vertex > 0).and_then(|&column| self.plan.authors.get(column));
                *busy.entry(author.copied().unwrap_or(Author::Sources)).or_default() += nanos;
            }
        }
        let gauges = Gauges {
            partitions: partitions.collect(),
            awaited_task,
            phases_in_flight: stage_gauges.iter().map(|gauges| gauges.in_flight).sum(),
            rows: rows.collect(),
            firing: (0..topology.sinks.len())
                .map(|sink| stage_gauges.iter().map(|gauges| gauges.firing[sink]).sum())
                .collect(),
            snapshot_bytes: self.checkpoints.since_snapshot().snapshot_bytes,
            journal_bytes: self.checkpoints.since_snapshot().journal_bytes,
        };
        (gauges, busy)
    }
}
