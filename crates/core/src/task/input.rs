//! How a driver gives a task its input: records from its source partitions, and messages from the exchange.

use super::sources::Assignment;
use super::stage_run::StageRun;
use super::{PartitionId, Task};
use crate::checkpoint::{Corrupt, Drain, Entry, OVERDUE, TopicId};
use crate::data::{BatchSlice, Nanos, Offset, Phase, PhasedBatch};
use crate::format::schemas::{SchemaRef, Schemas};
use crate::format::{Decoded, RawRecords};
use crate::plan::stages::StageId;
use crate::time::OPEN_RECORDS_BUDGET;
use std::collections::BTreeMap;
use std::sync::Arc;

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
    #[error(
        "{records} records wait for their phases to close, and take over {limit} bytes (--max-open-bytes). Nothing is \
         lost: raise that, or use a shorter `phase` or `grace`"
    )]
    TooMuchOpen { records: usize, limit: usize },
    #[error(
        "the elements of one batch of Kafka records take over {limit} bytes (--max-open-bytes). Nothing is lost: raise \
         that, or read fewer or shorter fields"
    )]
    TooManyElements { limit: usize },
}

impl Task {
    pub fn reads(&self, topic: &str, partition: i32) -> bool {
        self.physical.reader_of(topic, partition) == self.number
    }

    /// Adds a partition, or finds it if it was restored. `start` gives a source's first offset in it.
    pub fn partition(&mut self, topic: &str, number: i32, start: impl Fn(usize) -> Offset) -> PartitionId {
        self.sources.inputs.partition(topic, number, start)
    }

    /// True if the task knew another topic by this name. It then forgets that one's partitions, and so all
    /// partitions' ids must be asked for again.
    pub fn identify_topic(&mut self, topic: &str, id: TopicId) -> bool {
        self.sources.inputs.identify_topic(topic, id)
    }

    /// All the topics that its sources now have. All partitions' ids must then be asked for again.
    pub fn set_existing_topics(&mut self, existing: &[String], now: Nanos) {
        self.sources.inputs.set_existing_topics(existing, now);
    }

    /// Each partition's topic, number and next offset.
    pub fn positions(&self) -> impl Iterator<Item = (&str, i32, Offset)> {
        self.sources.inputs.positions()
    }

    pub fn position(&self, partition: PartitionId) -> Offset {
        self.sources.inputs.partitions[partition].position()
    }

    /// There is nothing to read in the partition before this offset.
    pub fn skip_to(&mut self, partition: PartitionId, offset: Offset) {
        if self.sources.inputs.partitions[partition].skip_to(offset) {
            self.checkpoints.note_progress();
        }
    }

    /// Asks for a drain to these offsets, or to greater ones that another task is asked for.
    pub fn drain_to(&mut self, ends: BTreeMap<(String, TopicId, i32), Offset>) {
        self.sources.drain = Some(Arc::new(Drain { ends, until: self.options.until }));
    }

    /// No record from this offset on may be given to the task.
    pub fn drain_end(&self, partition: PartitionId) -> Option<Offset> {
        self.sources.drain_end(partition)
    }

    /// Nothing more will be read from the partition.
    pub fn end(&mut self, partition: PartitionId) {
        let partition = &mut self.sources.inputs.partitions[partition];
        partition.is_exhausted = true;
        partition.has_ended = true;
    }

    /// The broker, asked at `asked_at`, said that the partition ends at `end_offset`.
    pub fn heard_of_end(&mut self, partition: PartitionId, end_offset: Offset, asked_at: Nanos) {
        // It would make the task guess how long to wait.
        if self.options.is_warming {
            return;
        }
        let partition = &mut self.sources.inputs.partitions[partition];
        partition.idleness.answered(end_offset, asked_at, partition.position());
    }

    /// Whether to read from it now. Holding back the partitions that are ahead is what bounds memory.
    pub fn wants(&self, partition: PartitionId) -> bool {
        let partition = &self.sources.inputs.partitions[partition];
        let has_room = match (&self.exchange, &self.stages[0]) {
            (Some(exchange), _) => exchange.has_room_for(partition.held_at),
            (None, StageRun { open, closed_to, frontier, .. }) => {
                // A warming task reads on through the overlap, though it runs none of that.
                let is_awaited = partition.held_at <= *closed_to
                    || (self.options.is_warming && self.options.until.is_some_and(|until| *closed_to >= until));
                (is_awaited && frontier >= closed_to) || open.records() < OPEN_RECORDS_BUDGET
            }
        };
        // An idle partition is always read, since time would otherwise pass it by when it wakes.
        !partition.has_ended && !self.is_full() && !self.corrections.is_full() && (has_room || partition.is_idle)
    }

    /// How many of the partition's records were read, and how many of those every source turned away.
    pub fn partition_counts(&self, partition: PartitionId) -> (u64, u64) {
        let partition = &self.sources.inputs.partitions[partition];
        (partition.records, partition.turned_away)
    }

    pub fn schemas(&self) -> &Arc<Schemas> {
        &self.options.schemas
    }

    /// Decodes the batches, and takes them in the order given.
    pub fn ingest<R: RawRecords>(&mut self, batches: &mut [(PartitionId, R)], now: Nanos) -> Result<(), IngestError> {
        self.stages.check_keys(&self.physical, self.options.execution.max_keys)?;
        self.check_open_bytes()?;
        let decoded = self.sources.decode(batches, &self.options.execution, now);
        if decoded.iter().flatten().any(|decoded| decoded.is_cut_short) {
            return Err(IngestError::TooManyElements { limit: self.options.execution.max_open_bytes });
        }
        let missing: Vec<_> = decoded.iter().flatten().flat_map(|decoded| &decoded.missing_schemas).cloned().collect();
        if !missing.is_empty() {
            // Time must not pass these records by while they wait.
            for (id, _) in batches.iter() {
                self.sources.inputs.partitions[*id].idleness.forget();
            }
            return Err(IngestError::MissingSchemas(missing));
        }
        for ((partition, records), decoded) in batches.iter().zip(decoded) {
            self.take_decoded(*partition, records, decoded, now);
        }
        Ok(())
    }

    /// It counts only what cannot run yet. A correction opens phases again, and needs nothing read to close them.
    fn check_open_bytes(&self) -> Result<(), IngestError> {
        let limit = self.options.execution.max_open_bytes;
        let can_run = |stage: &StageRun| stage.open.first().is_some_and(|first| first < stage.closed_to);
        if self.stages.open_bytes() <= limit || !self.corrections.is_at_rest() || self.stages.iter().any(can_run) {
            return Ok(());
        }
        Err(IngestError::TooMuchOpen { records: self.stages.iter().map(|stage| stage.open.records()).sum(), limit })
    }

    fn take_decoded(&mut self, partition: PartitionId, records: &impl RawRecords, decoded: Vec<Decoded>, now: Nanos) {
        let Some(last) = records.len().checked_sub(1) else { return };
        let first_open = self.first_open();
        let final_to =
            if self.checkpoints.reach.allows_corrections() { self.corrections.final_to() } else { Phase::MAX };
        let assignment = Assignment { partition, first_open, final_to, options: &self.options, now };
        let assigned = self.sources.assign_phases(records, decoded, &assignment);
        for mut batch in assigned.batches {
            let overdue: PhasedBatch = batch.extract_if(.., |(phase, _)| *phase < first_open).collect();
            self.checkpoints.journal(OVERDUE, &overdue);
            self.corrections.overdue.add(overdue);
            self.admit(batch);
        }
        self.checkpoints.note_read(assigned.dead_letters, now);
        self.skip_to(partition, records.get(last).offset.next());
    }

    /// Gives records that this task has read to the stages that take them.
    pub(super) fn admit(&mut self, batch: PhasedBatch) {
        let Some(source) = batch.first().map(|(_, slice)| slice.batch.source) else { return };
        let topology = &self.plan.topology;
        let timeline = &mut self.sources.inputs.timeline;
        let is_preloaded = |time: &Nanos| topology.sources[source].preload_until.is_some_and(|until| *time <= until);
        for (phase, BatchSlice { batch, rows }) in &batch {
            if !batch.times[rows.clone()].iter().all(is_preloaded) {
                timeline.start =
                    if topology.starts_phases(source) { timeline.start.min(*phase) } else { timeline.start };
            }
            if *phase > Phase::MIN {
                timeline.add(*phase, topology.phase);
            }
        }
        match &mut self.exchange {
            Some(exchange) => exchange.send_records(source, &batch),
            None => self.add_to_open_phases(0, batch),
        }
    }

    fn add_to_open_phases(&mut self, stage: StageId, batch: PhasedBatch) {
        self.checkpoints.journal(stage, &batch);
        if self.corrections.is_rewinding() {
            self.corrections.hold_for_restored_stages(stage, batch);
        } else {
            self.stages[stage].open.add(batch);
        }
    }

    /// The next offset to read in the task's partition of the exchange topic, if it has one.
    pub fn exchange_position(&self) -> Option<Offset> {
        Some(self.exchange.as_ref()?.inbox.position)
    }

    /// There is nothing to read in its partition of the exchange topic before this offset.
    pub fn skip_exchange_to(&mut self, offset: Offset) {
        if let Some(exchange) = &mut self.exchange {
            exchange.inbox.position = exchange.inbox.position.max(offset);
        }
    }

    /// Takes a record from its partition of the exchange topic.
    pub fn receive(&mut self, offset: Offset, value: &[u8]) -> Result<(), Corrupt> {
        let Some(exchange) = &mut self.exchange else { return Ok(()) };
        let Some(Entry { batches, ending: timeline }) = exchange.receive(offset, value)? else { return Ok(()) };
        self.sources.inputs.timeline.merge(&timeline, self.plan.topology.phase);
        for (stage, batch) in batches {
            if stage == OVERDUE || !self.corrections.is_rewinding() {
                self.stages.check_in_time(stage, &batch)?;
            }
            self.add_to_open_phases(stage, batch);
        }
        self.follow_revisions();
        Ok(())
    }
}
