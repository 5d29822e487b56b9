//! A task as a state machine: records and the time go in, commits come out. It does no I/O and reads no clock,
//! so `run`, `replay` and the tests all drive this very code.
//!
//! A driver loops: `ingest` from the partitions that the task `wants`, `advance`, `mark` when a marker is due,
//! and make each `take_commit` visible, whole or not at all, and in order.

mod checkpoint;
mod counts;
mod filing;
mod inputs;
mod output;
mod report;
mod restore;
#[cfg(test)]
pub mod tests;

pub use checkpoint::{CheckpointPolicy, Commit, Cut};
pub use counts::{Counts, LateCause, NodeCounts, Reason, SourceCounts};
pub use filing::DeadLetter;
pub use inputs::PartitionId;
pub use output::Encoders;
pub use report::{Report, Stage};
pub use restore::{RestoreError, Restored};

use crate::codec::{Decoded, Decoder, RawRecords};
use crate::engine::{Engine, Event, Execution, MOST_IN_FLIGHT};
use crate::phase::OpenPhases;
use crate::plan::Plan;
use crate::state::TopicId;
use crate::topology::Phase;
use checkpoint::Checkpoints;
use inputs::Inputs;
use rayon::prelude::*;
use std::sync::Arc;

/// With this many records waiting in open phases, only the partitions that hold time back are read.
const OPEN_RECORDS_BUDGET: usize = 100_000;
/// Phases are closed this far ahead of the oldest in the graph, at most. A marker can enter only after them.
const MOST_AHEAD: i64 = 2 * MOST_IN_FLIGHT as i64;
/// `advance` returns after this many rounds, so that its driver can attend to other things.
const MOST_ROUNDS: usize = 256;

#[derive(Clone)]
pub struct TaskOptions {
    pub execution: Execution,
    /// The first phase that writes to sinks. A restored task keeps the one it started with.
    pub emit_from: Phase,
    /// The first phase not to run. When all input has ended, every earlier one runs.
    pub until: Option<Phase>,
    /// `None` stores nothing: commits then hold only output.
    pub checkpoints: Option<CheckpointPolicy>,
    /// Whether commits also hold the records of the phases that ran.
    pub echoes_phases: bool,
}

impl TaskOptions {
    pub fn without_checkpoints(execution: Execution, until: Option<Phase>) -> Self {
        Self { execution, emit_from: Phase::MIN, until, checkpoints: None, echoes_phases: false }
    }
}

pub struct Task {
    plan: Arc<Plan>,
    options: TaskOptions,
    decoders: Vec<Decoder>,
    inputs: Inputs,
    open: OpenPhases,
    engine: Engine,
    /// The first phase that has not been given to the engine.
    frontier: Phase,
    /// The first phase that is not closed, as of the last `advance`.
    closed_to: Phase,
    ahead: i64,
    first_phase: Option<Phase>,
    checkpoints: Checkpoints,
    sources: Vec<SourceCounts>,
}

impl Task {
    pub fn new(plan: &Arc<Plan>, options: TaskOptions) -> Self {
        let sources = &plan.topology.sources;
        Self {
            plan: plan.clone(),
            decoders: sources.iter().enumerate().map(|(id, source)| Decoder::new(id, source)).collect(),
            inputs: Inputs::new(plan.clone()),
            open: OpenPhases::default(),
            engine: Engine::new(plan, options.execution.clone(), options.emit_from),
            frontier: Phase::MIN,
            closed_to: Phase::MIN,
            ahead: 1,
            first_phase: None,
            checkpoints: Checkpoints::new(plan.clone(), &options),
            sources: sources.iter().map(SourceCounts::new).collect(),
            options,
        }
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

    /// A partition that keeps a phase open although another has closed it.
    pub fn laggard(&self) -> Option<PartitionId> {
        let partitions = &self.inputs.partitions;
        let is_awaited = partitions.iter().any(|partition| partition.first_open() > self.closed_to);
        partitions.iter().position(|partition| {
            is_awaited && !partition.has_ended && !partition.is_idle && partition.first_open() <= self.closed_to
        })
    }

    pub fn position(&self, partition: PartitionId) -> i64 {
        self.inputs.partitions[partition].position()
    }

    /// There is nothing to read in the partition before this offset.
    pub fn skip_to(&mut self, partition: PartitionId, offset: i64) {
        self.checkpoints.has_news |= self.inputs.partitions[partition].skip_to(offset);
    }

    /// Nothing more will be read from the partition.
    pub fn end(&mut self, partition: PartitionId) {
        self.inputs.partitions[partition].has_ended = true;
    }

    /// Whether all that the partition can still bring is for phases from `until` on.
    pub fn is_past_until(&self, partition: PartitionId) -> bool {
        self.options.until.is_some_and(|until| self.inputs.partitions[partition].first_open() >= until)
    }

    /// The broker, asked at `asked_at`, said that the partition ends at `end_offset`.
    pub fn heard_of_end(&mut self, partition: PartitionId, end_offset: i64, asked_at: i64) {
        let partition = &mut self.inputs.partitions[partition];
        partition.quiet.answered(asked_at, partition.position() >= end_offset);
    }

    /// Whether to read from it now. Holding back the partitions that are ahead is what bounds memory.
    pub fn wants(&self, partition: PartitionId) -> bool {
        let partition = &self.inputs.partitions[partition];
        // An idle partition is always read, since time would otherwise pass it by when it wakes.
        let holds_time_back = partition.first_open() <= self.closed_to && self.frontier >= self.closed_to;
        let is_needed = holds_time_back || partition.is_idle;
        !partition.has_ended && !self.checkpoints.is_full() && (is_needed || self.open.records() < OPEN_RECORDS_BUDGET)
    }

    /// Decodes the batches, on several threads if that pays, and files them in the order given.
    pub fn ingest<R: RawRecords>(&mut self, batches: &mut [(PartitionId, R)], now: i64) {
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
            Some(pool) if batches.len() > 1 && records as u64 >= execution.least_shared_rows => {
                pool.install(|| batches.par_iter_mut().map(decode).collect())
            }
            _ => batches.iter_mut().map(decode).collect(),
        };
        for ((partition, records), decoded) in batches.iter().zip(decoded) {
            self.file(*partition, records, decoded, now);
        }
    }

    /// Closes the phases that can close, and runs what it can without waiting.
    pub fn advance(&mut self, now: i64) {
        self.closed_to = self.inputs.closed_to(now, self.options.until).max(self.frontier);
        for _ in 0..MOST_ROUNDS {
            let has_fed = !self.checkpoints.has_much_output() && self.feed(self.closed_to);
            self.engine.start_work();
            self.collect();
            if !has_fed {
                break;
            }
        }
    }

    /// Gives the engine some of the phases before `target`. False if it has no room, or there are none.
    fn feed(&mut self, target: Phase) -> bool {
        let load = self.engine.load();
        let next_work = load.oldest.or([self.open.first(), load.next_timer].into_iter().flatten().min());
        let mut limit = next_work.map_or(target, |phase| target.min(phase.saturating_add(self.ahead)));
        // A marker sent before any phase has closed lies at the very start of time, which is no place to go on from.
        if limit <= self.frontier || load.oldest == Some(Phase::MIN) || load.waiting_records >= OPEN_RECORDS_BUDGET {
            return false;
        }
        let mut waiting = load.waiting_records;
        while let Some((phase, parcels)) = self.open.take_before(limit) {
            waiting += parcels.iter().map(|parcel| parcel.rows.len()).sum::<usize>();
            self.first_phase.get_or_insert(phase);
            if self.options.echoes_phases {
                self.checkpoints.phases.push((phase, parcels.clone()));
            }
            self.engine.close(phase, parcels);
            if waiting >= OPEN_RECORDS_BUDGET {
                limit = phase + 1;
            }
        }
        self.engine.close(limit - 1, Vec::new());
        self.frontier = limit;
        self.ahead = MOST_AHEAD.min(self.ahead + 1);
        true
    }

    fn collect(&mut self) {
        while let Some(event) = self.engine.next_event() {
            match event {
                Event::Written(batches) => {
                    // Few phases at a time while they write much, or one transaction could outgrow its timeout.
                    let rows: usize = batches.iter().map(|batch| batch.rows.len()).sum();
                    self.ahead = self.ahead.min((checkpoint::MUCH_OUTPUT / rows.max(1)).max(1) as i64);
                    self.checkpoints.add_output(batches);
                }
                Event::Marker(sections) => self.checkpoints.marker_passed(sections),
            }
        }
    }

    /// Works until the oldest phase or marker has left the graph. False if there was none.
    pub fn finish_oldest(&mut self) -> bool {
        let was_busy = self.engine.load().oldest.is_some();
        self.engine.finish_oldest();
        self.collect();
        was_busy
    }

    /// For when there is nothing to read. False if there is also nothing to do until more is read or committed.
    pub fn wait(&mut self) -> bool {
        self.finish_oldest() || (self.frontier < self.closed_to && !self.checkpoints.has_much_output())
    }

    /// The first phase with records that this task has run.
    pub fn first_phase(&self) -> Option<Phase> {
        self.first_phase
    }

    /// Whether every partition has ended, and every phase has been given to the graph.
    pub fn is_drained(&self) -> bool {
        self.inputs.has_ended && self.frontier >= self.closed_to
    }

    /// `interval` is how often output should become visible.
    pub fn is_marker_due(&self, now: i64, interval: i64) -> bool {
        self.checkpoints.is_marker_due(now, interval)
    }

    /// Cuts here: after the phases given to the graph, and after the records filed.
    pub fn mark(&mut self, cut: Cut, now: i64) {
        if self.is_drained() {
            self.inputs.drained_to = self.frontier;
        }
        let work = || self.engine.counts().0.iter().map(|tally| tally.computed).sum();
        let saves_state = self.checkpoints.mark(cut, now, &self.inputs, self.frontier, &self.open, work);
        self.engine.mark(saves_state);
    }

    pub fn take_commit(&mut self) -> Option<Commit> {
        self.checkpoints.take_commit()
    }

    /// Whether a marker has yet to give its commit, or a snapshot needs more commits.
    pub fn is_checkpointing(&self) -> bool {
        self.checkpoints.is_unfinished()
    }

    /// How many of the partition's records were read, and how many of those every source turned away.
    pub fn partition_counts(&self, partition: PartitionId) -> (u64, u64) {
        let partition = &self.inputs.partitions[partition];
        (partition.records, partition.turned_away)
    }
}
