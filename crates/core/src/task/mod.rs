//! A task as a state machine: records and the time go in, commits come out. It does no I/O and reads no clock,
//! so `run`, `replay` and the tests all drive this very code.
//!
//! A `TaskLoop` decides when it runs, marks and commits. Its driver only gives it input: `ingest` for the partitions
//! that it `wants`, and `receive` for the exchange.
//!
//! A task that is the only one has one stage, and files its records straight into it.

mod assign_phases;
mod checkpoint;
mod counts;
mod gauges;
mod local_group;
mod migration;
mod output;
mod report;
mod restore;
mod stage;
mod task_loop;
#[cfg(test)]
pub mod tests;

pub use crate::time::partitions::PartitionId;
pub use assign_phases::DeadLetter;
pub use checkpoint::{CheckpointPolicy, Commit, MarkerKind};
pub use counts::{Counts, LateCause, NodeCounts, Reason, SourceCounts};
pub use gauges::{Gauges, PartitionGauges};
pub use local_group::LocalGroup;
pub use migration::Settled;
pub use output::Encoders;
pub use report::{Activity, Committed, Report, TaskQuery};
pub use restore::{JournalReplay, Restored};
pub use task_loop::{TaskEffect, TaskLoop};

use crate::checkpoint::{Corrupt, Drain, Layout, ProgressReport, TopicId};
use crate::data::{BatchSlice, Phase};
use crate::dataflow::{Execution, View};
use crate::format::avro::{SchemaRef, Schemas};
use crate::format::{Decoded, Decoder, RawRecords};
use crate::plan::Plan;
use crate::plan::stages::{PhysicalPlan, Stage};
use crate::shuffle::Exchange;
use crate::time::OPEN_RECORDS_BUDGET;
use crate::time::partitions::Inputs;
use checkpoint::Checkpoints;
use rayon::prelude::*;
use stage::StageRun;
use std::collections::BTreeMap;
use std::sync::Arc;

/// `advance` returns after this many rounds, so that its driver can attend to other things.
const MAX_ROUNDS: usize = 256;

#[derive(Clone)]
pub struct TaskOptions {
    pub execution: Execution,
    /// The first phase that writes to sinks. A restored task keeps the one it started with.
    pub emit_from: Phase,
    /// The first phase not to run. When all input has ended, every earlier one runs.
    pub until: Option<Phase>,
    /// `None` stores nothing: commits then hold only output.
    pub checkpoints: Option<CheckpointPolicy>,
    pub schemas: Arc<Schemas>,
}

impl TaskOptions {
    pub fn without_checkpoints(execution: Execution, until: Option<Phase>) -> Self {
        Self { execution, emit_from: Phase::MIN, until, checkpoints: None, schemas: Arc::default() }
    }
}

/// What keeps time from going on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum WatermarkHolder {
    Partition(PartitionId),
    Task(usize),
    /// That task drains and this one does not, or the other way round, or they drain to different ends.
    DrainOf(usize),
}

/// Why a task has taken none of the batches that it was given.
#[derive(Debug, thiserror::Error)]
pub enum IngestError {
    /// They can be given again once these have been added to the task's `schemas`.
    #[error("the records name schemas that the registry has not been asked for")]
    MissingSchemas(Vec<SchemaRef>),
    #[error(
        "the level {level} has {keys} live keys, which is over the limit of {limit} (--max-keys). Nothing is lost: raise \
         that, or give its sources a `forget_after`"
    )]
    TooManyKeys { level: String, keys: usize, limit: usize },
}

pub struct Task {
    plan: Arc<Plan>,
    physical: Arc<PhysicalPlan>,
    number: usize,
    layout: Layout,
    options: TaskOptions,
    decoders: Vec<Decoder>,
    inputs: Inputs,
    drain: Option<Arc<Drain>>,
    /// All partitions of all tasks, as of the last `advance`.
    has_input_ended: bool,
    /// In a migration: the phase that it runs up to, whatever its partitions say.
    settles_at: Option<Phase>,
    exchange: Option<Exchange>,
    stages: Vec<StageRun>,
    checkpoints: Checkpoints,
    sources: Vec<SourceCounts>,
}

impl Task {
    pub fn new(physical: &Arc<PhysicalPlan>, number: usize, epoch: u32, options: TaskOptions) -> Self {
        let (plan, sources) = (&physical.plan, &physical.plan.topology.sources);
        let stage = |stage: &Stage| StageRun::new(&stage.plan, options.execution.clone(), options.emit_from);
        Self {
            plan: plan.clone(),
            physical: physical.clone(),
            number,
            layout: Layout { epoch, tasks: physical.tasks, topology: plan.fingerprint() },
            decoders: sources
                .iter()
                .enumerate()
                .map(|(id, source)| Decoder::new(id, source, &options.schemas))
                .collect(),
            inputs: Inputs::new(plan.clone()),
            drain: None,
            has_input_ended: false,
            settles_at: None,
            exchange: (physical.tasks > 1).then(|| Exchange::new(physical, number, epoch, Phase::MIN)),
            stages: physical.stages.iter().map(stage).collect(),
            checkpoints: Checkpoints::default(),
            sources: sources.iter().map(SourceCounts::new).collect(),
            options,
        }
    }

    pub fn number(&self) -> usize {
        self.number
    }

    pub fn layout(&self) -> Layout {
        self.layout
    }

    pub fn reads(&self, topic: &str, partition: i32) -> bool {
        self.physical.reader_of(topic, partition) == self.number
    }

    /// Adds a partition, or finds it if it was restored. `start` gives a source's first offset in it.
    pub fn partition(&mut self, topic: &str, number: i32, start: impl Fn(usize) -> i64) -> PartitionId {
        self.inputs.partition(topic, number, start)
    }

    /// True if the task knew another topic by this name. It then forgets that one's partitions, and so all
    /// partitions' ids must be asked for again.
    pub fn identify_topic(&mut self, topic: &str, id: TopicId) -> bool {
        self.inputs.identify_topic(topic, id)
    }

    /// Each partition's topic, number and next offset.
    pub fn positions(&self) -> impl Iterator<Item = (&str, i32, i64)> {
        self.inputs.positions()
    }

    pub fn position(&self, partition: PartitionId) -> i64 {
        self.inputs.partitions[partition].position()
    }

    /// There is nothing to read in the partition before this offset.
    pub fn skip_to(&mut self, partition: PartitionId, offset: i64) {
        self.checkpoints.has_news |= self.inputs.partitions[partition].skip_to(offset);
    }

    /// Asks for a drain to these offsets, or to greater ones that another task is asked for.
    pub fn drain_to(&mut self, ends: BTreeMap<(String, TopicId, i32), i64>) {
        self.drain = Some(Arc::new(Drain { ends, until: self.options.until }));
    }

    /// No record from this offset on may be given to the task.
    pub fn drain_end(&self, partition: PartitionId) -> Option<i64> {
        self.inputs.drain_end(&self.inputs.partitions[partition], self.drain.as_ref()?)
    }

    /// Nothing more will be read from the partition.
    pub fn end(&mut self, partition: PartitionId) {
        let partition = &mut self.inputs.partitions[partition];
        (partition.is_exhausted, partition.has_ended) = (true, true);
    }

    /// The broker, asked at `asked_at`, said that the partition ends at `end_offset`.
    pub fn heard_of_end(&mut self, partition: PartitionId, end_offset: i64, asked_at: i64) {
        let partition = &mut self.inputs.partitions[partition];
        partition.end = Some(end_offset);
        partition.idleness.answered(asked_at, partition.position() >= end_offset);
    }

    /// The first phase that can still take a record of this task's partitions.
    fn first_open(&self) -> Phase {
        self.exchange.as_ref().map_or(self.stages[0].frontier, |exchange| exchange.promised)
    }

    /// Whether to read from it now. Holding back the partitions that are ahead is what bounds memory.
    pub fn wants(&self, partition: PartitionId) -> bool {
        let partition = &self.inputs.partitions[partition];
        let has_room = match (&self.exchange, &self.stages[0]) {
            (Some(exchange), _) => exchange.has_room_for(partition.first_open()),
            (None, StageRun { open, closed_to, frontier, .. }) => {
                (partition.first_open() <= *closed_to && frontier >= closed_to) || open.records() < OPEN_RECORDS_BUDGET
            }
        };
        // An idle partition is always read, since time would otherwise pass it by when it wakes.
        !partition.has_ended && !self.is_full() && (has_room || partition.is_idle)
    }

    pub fn watermark_holder(&self) -> Option<WatermarkHolder> {
        let (partitions, group) = (&self.inputs.partitions, self.exchange.as_ref());
        let is_awaited = match group.and_then(|exchange| exchange.watermark_holder(self.drain.as_ref())) {
            Some((task, false)) => return Some(WatermarkHolder::DrainOf(task)),
            Some((task, true)) if task != self.number => return Some(WatermarkHolder::Task(task)),
            own => own.is_some(),
        };
        let is_awaited = is_awaited || partitions.iter().any(|partition| partition.first_open() > self.closed_to());
        partitions
            .iter()
            .position(|partition| self.is_held_by(partition))
            .filter(|_| is_awaited)
            .map(WatermarkHolder::Partition)
    }

    /// The first phase that this task's partitions have not all closed.
    fn closed_to(&self) -> Phase {
        self.exchange.as_ref().map_or(self.stages[0].closed_to, |exchange| exchange.promised)
    }

    fn is_held_by(&self, partition: &crate::time::partitions::Partition) -> bool {
        !partition.has_ended && !partition.is_idle && partition.first_open() <= self.closed_to()
    }

    /// The greatest of the stages' frontiers.
    pub fn farthest(&self) -> Phase {
        self.stages.iter().map(|stage| stage.frontier).max().unwrap_or(Phase::MIN)
    }

    /// Has each stage put a view in a commit, once it has run just the phases before `frontier`. False if one is past that.
    pub fn look_at(&mut self, frontier: Phase) -> bool {
        let is_in_time = frontier >= self.farthest() && frontier > Phase::MIN;
        self.stages.iter_mut().filter(|_| is_in_time).for_each(|stage| stage.look_at(frontier));
        is_in_time
    }

    /// By stage, for a task that has drained.
    pub fn last_views(&mut self) -> Vec<Arc<View>> {
        self.stages.iter_mut().map(StageRun::view_now).collect()
    }

    pub fn schemas(&self) -> &Arc<Schemas> {
        &self.options.schemas
    }

    /// Decodes the batches, on several threads if that pays, and files them in the order given.
    pub fn ingest<R: RawRecords>(&mut self, batches: &mut [(PartitionId, R)], now: i64) -> Result<(), IngestError> {
        self.check_keys()?;
        let (partitions, decoders, execution) = (&self.inputs.partitions, &self.decoders, &self.options.execution);
        let decode = |(id, records): &mut (PartitionId, R)| -> Vec<Decoded> {
            let partition = &partitions[*id];
            partition
                .readers
                .iter()
                .map(|reader| decoders[reader.source].decode(records, partition.number, now))
                .collect()
        };
        let records: usize = batches.iter().map(|(_, records)| records.len()).sum();
        let decoded: Vec<_> = match &execution.pool {
            Some(pool) if batches.len() > 1 && records as u64 >= execution.min_shared_rows => {
                pool.install(|| batches.par_iter_mut().map(decode).collect())
            }
            _ => batches.iter_mut().map(decode).collect(),
        };
        let missing: Vec<_> = decoded.iter().flatten().flat_map(|decoded| &decoded.missing_schemas).cloned().collect();
        if !missing.is_empty() {
            return Err(IngestError::MissingSchemas(missing));
        }
        for ((partition, records), decoded) in batches.iter().zip(decoded) {
            self.file(*partition, records, decoded, now);
        }
        Ok(())
    }

    /// Turning new keys away instead would make the output depend on the number of tasks.
    fn check_keys(&self) -> Result<(), IngestError> {
        let limit = self.options.execution.max_keys;
        let mut levels = self.stages.iter().flat_map(|stage| stage.engine.rows());
        let Some((level, keys)) = levels.find(|&(_, keys)| keys > limit) else { return Ok(()) };
        Err(IngestError::TooManyKeys { level: self.plan.topology.show_level(level.named()), keys, limit })
    }

    /// Takes the records of the phases that have closed away from a task that is the only one, before it runs them.
    pub fn take_closed_phases(&mut self, now: i64) -> Vec<(Phase, Vec<BatchSlice>)> {
        let time = self.inputs.time(now, self.drain.as_deref());
        let closed_to = time.closed_to(self.plan.topology.phase, self.options.until);
        std::iter::from_fn(|| self.stages[0].open.take_before(closed_to)).collect()
    }

    /// The next offset to read in the task's partition of the exchange topic, if it has one.
    pub fn exchange_position(&self) -> Option<i64> {
        Some(self.exchange.as_ref()?.inbox.position)
    }

    /// There is nothing to read there before this offset.
    pub fn skip_exchange_to(&mut self, offset: i64) {
        self.exchange.iter_mut().for_each(|exchange| exchange.inbox.position = exchange.inbox.position.max(offset));
    }

    /// Takes a record from there.
    pub fn receive(&mut self, offset: i64, value: &[u8]) -> Result<(), Corrupt> {
        let Some(exchange) = &mut self.exchange else { return Ok(()) };
        for (stage, batch) in exchange.receive(offset, value)? {
            if batch.iter().any(|(phase, _)| *phase < self.stages[stage].frontier) {
                return Err(Corrupt::new("records of a phase that has already run"));
            }
            self.take_in(stage, batch);
        }
        Ok(())
    }

    /// Closes the phases that can close, and runs what it can without waiting.
    pub fn advance(&mut self, now: i64) {
        if let Some(frontier) = self.settles_at {
            if let Some(exchange) = &mut self.exchange {
                exchange.settle_credits();
            }
            return self.run_stages(frontier);
        }
        let added = self.exchange.as_ref().zip(self.drain.as_mut()).map(|(exchange, drain)| exchange.widen(drain));
        // An instance that started later has seen more partitions. They hold time back until the driver reads them.
        for (topic, id, number) in added.into_iter().flatten() {
            if self.inputs.topic_id(&topic) == id && self.reads(&topic, number) {
                self.partition(&topic, number, |_| 0);
            }
        }
        let mut time = self.inputs.time(now, self.drain.as_deref());
        if let Some(exchange) = &mut self.exchange {
            time = exchange.promise(time, self.inputs.first_open(), self.drain.as_ref());
        }
        self.has_input_ended = time.has_ended();
        self.run_stages(time.closed_to(self.plan.topology.phase, self.options.until));
    }

    /// `closed_to` is for a task that is the only one. Otherwise the exchange tells.
    fn run_stages(&mut self, closed_to: Phase) {
        for (id, stage) in self.stages.iter_mut().enumerate() {
            let closed_to = self.exchange.as_ref().map_or(closed_to, |exchange| exchange.closed_to(id));
            stage.closed_to = closed_to.min(self.options.until.unwrap_or(Phase::MAX)).max(stage.frontier);
        }
        for id in 0..self.stages.len() {
            for _ in 0..MAX_ROUNDS {
                let (may_feed, stage) = (self.may_feed(id), &mut self.stages[id]);
                let has_fed = may_feed && stage.feed(stage.closed_to);
                stage.engine.start_work();
                self.collect();
                if !has_fed {
                    break;
                }
            }
        }
    }

    fn may_feed(&self, id: usize) -> bool {
        let stage = &self.stages[id];
        stage.frontier < stage.closed_to
            && !self.has_much_output()
            && self.exchange.as_ref().is_none_or(|exchange| exchange.may_run(id))
    }

    /// Works until the oldest phase or marker has left each graph. False if there was none.
    pub fn finish_oldest(&mut self) -> bool {
        let was_busy = self.stages.iter().any(|stage| stage.engine.load().oldest.is_some());
        self.stages.iter_mut().for_each(|stage| stage.engine.finish_oldest());
        self.collect();
        was_busy
    }

    /// For when there is nothing to read. False if there is also nothing to do until more is read or committed.
    pub fn wait(&mut self) -> bool {
        self.finish_oldest() || (0..self.stages.len()).any(|id| self.may_feed(id))
    }

    pub fn emit_from(&self) -> Phase {
        self.options.emit_from
    }

    /// The first phase with records that this task has run.
    pub fn first_phase(&self) -> Option<Phase> {
        self.stages.iter().filter_map(|stage| stage.first_phase).min()
    }

    /// The first phase that some stage has not been given.
    pub fn frontier(&self) -> Phase {
        self.stages.iter().map(|stage| stage.frontier).min().unwrap_or(Phase::MIN)
    }

    /// Whether all input has ended, and every phase has been given to the graph. With several tasks, whether all
    /// have also committed theirs.
    pub fn is_drained(&self) -> bool {
        match &self.exchange {
            Some(exchange) => self.drain.as_ref().is_some_and(|drain| exchange.is_drained(drain)),
            None => self.has_input_ended && self.stages[0].frontier >= self.stages[0].closed_to,
        }
    }

    fn frontiers(&self) -> Vec<Phase> {
        self.stages.iter().map(|stage| stage.frontier).collect()
    }

    fn report(&self) -> Option<ProgressReport> {
        Some(self.exchange.as_ref()?.report(self.frontiers(), self.drain.clone()))
    }

    /// How many of the partition's records were read, and how many of those every source turned away.
    pub fn partition_counts(&self, partition: PartitionId) -> (u64, u64) {
        let partition = &self.inputs.partitions[partition];
        (partition.records, partition.turned_away)
    }
}

#[cfg(test)]
impl Task {
    /// Panics if the task's parts contradict themselves or each other.
    pub fn check_invariants(&self) {
        for stage in &self.stages {
            stage.open.check_invariants();
            assert!(
                stage.open.first().is_none_or(|phase| phase >= stage.frontier),
                "records wait for a phase that has run"
            );
        }
        self.checkpoints.check_invariants(self.stages.iter().map(|stage| stage.marked.len()).max().unwrap_or(0));
        if let Some(exchange) = &self.exchange {
            exchange.check_invariants(&self.frontiers());
        }
    }
}
