//! Reads the source partitions into a task. One that the task does not want is simply not read: its queue
//! fills, and librdkafka stops fetching it. Pausing would throw the queue away.

use super::Instance;
use super::client::{Flag, Halt, Logger, is_permanent, retry};
use super::cluster::{Cluster, TopicPartition};
use super::queue::{Queue, Signal};
use crate::codec::RawRecords;
use crate::expr::duration::MILLISECOND;
use crate::expr::time::Start;
use crate::task::{PartitionId, Task};
use anyhow::{Context, anyhow};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::RDKafkaErrorCode;
use rdkafka::{Offset, TopicPartitionList};
use std::collections::HashMap;
use std::time::Duration;

const BATCH_RECORDS: usize = 2048;
/// A round stops early with this many, so that many partitions do not mean much memory.
const ROUND_RECORDS: usize = 16_384;

/// Each limit is for one partition, and bounds what it holds while it is held back.
pub const PROPERTIES: [(&str, &str); 4] = [
    ("queued.min.messages", "4096"),
    ("queued.max.messages.kbytes", "1024"),
    ("max.partition.fetch.bytes", "524288"),
    ("fetch.max.bytes", "16777216"),
];

#[derive(PartialEq, Eq)]
pub enum Round {
    Empty,
    Fruitful,
    /// A partition no longer has the offset that was asked for. New readers will find out why.
    Outgrown,
}

pub struct Readers<'c> {
    instance: &'c Instance<'c>,
    consumer: &'c BaseConsumer<Logger>,
    partitions: &'c [TopicPartition],
    /// These are in the order of the partitions.
    drain_ends: Option<Vec<i64>>,
    pub ids: Vec<PartitionId>,
    queues: Vec<Queue<'c>>,
    next: usize,
}

impl<'c> Readers<'c> {
    pub fn start(
        instance: &'c Instance<'c>,
        consumer: &'c BaseConsumer<Logger>,
        partitions: &'c [TopicPartition],
        task: &mut Task,
        is_first_start: bool,
        stop: &Flag,
    ) -> Result<Self, Halt> {
        let sources = &instance.plan.topology.sources;
        // A partition that appears later holds nothing older than the first start, so all of it is wanted.
        let start_of = |source: usize| {
            if is_first_start { sources[source].start.unwrap_or(instance.settings.start) } else { Start::Earliest }
        };
        let mut firsts: HashMap<Start, Vec<i64>> = HashMap::new();
        for start in (0..sources.len()).map(start_of) {
            if let std::collections::hash_map::Entry::Vacant(entry) = firsts.entry(start) {
                entry.insert(retry(stop, "find where to start reading", || {
                    first_offsets(&instance.cluster, partitions, start)
                })?);
            }
        }
        let add = |(index, (topic, number)): (usize, &TopicPartition)| {
            task.partition(topic, *number, |source| firsts[&start_of(source)][index])
        };
        let ids = partitions.iter().enumerate().map(add).collect();
        let queues = partitions.iter().map(|(topic, number)| Queue::split(consumer, topic, *number));
        let drain_ends = instance
            .drain_ends
            .as_ref()
            .map(|ends| partitions.iter().map(|partition| ends.get(partition).copied().unwrap_or(0)).collect());
        let readers = Self {
            instance,
            consumer,
            partitions,
            drain_ends,
            ids,
            queues: queues.collect::<Option<_>>().context("a partition has no queue")?,
            next: 0,
        };
        readers.assign(task, stop)?;
        Ok(readers)
    }

    /// Reads on from the task's offsets, after checking that they still exist.
    fn assign(&self, task: &mut Task, stop: &Flag) -> Result<(), Halt> {
        let (Instance { cluster, settings, .. }, partitions) = (self.instance, self.partitions);
        let edges = |which| retry(stop, "find the source partitions' offsets", || cluster.edges(partitions, which));
        let (begins, ends) = (edges(Offset::Beginning)?, edges(Offset::End)?);
        let (mut assignment, mut losses) = (TopicPartitionList::new(), Vec::new());
        for (index, (topic, number)) in partitions.iter().enumerate() {
            let (position, begin, end) = (task.position(self.ids[index]), begins[index], ends[index]);
            if position > end {
                return Err(anyhow!(
                    "partition {number} of `{topic}` ends at offset {end}, but was read up to {position}: \
                     Kafka has lost records that it had committed. Start afresh under another --group"
                )
                .into());
            }
            if position < begin {
                losses.push(format!("offsets {position} to {} of partition {number} of `{topic}`", begin - 1));
                task.skip_to(self.ids[index], begin);
            }
            assignment.add_partition_offset(topic, *number, Offset::Offset(position.max(begin)))?;
        }
        if !losses.is_empty() {
            let lost = format!("Kafka deleted records before they were read: {}", losses.join("; "));
            if !settings.skips_lost {
                return Err(anyhow!(
                    "{lost}. Pass --skip-lost to go on without them, keeping the state, and consider longer retention"
                )
                .into());
            }
            tracing::warn!("{lost}. Going on without them, as --skip-lost asks");
        }
        Ok(self.consumer.assign(&assignment)?)
    }

    /// One round over the partitions that the task wants.
    pub fn read(&mut self, task: &mut Task, now: i64) -> Result<Round, Halt> {
        // The consumer's own queue gets no records, but its events would pile up.
        _ = self.consumer.poll(Duration::ZERO);
        let drain_ends = self.drain_ends.as_deref();
        let (mut batches, mut signals, mut records) = (Vec::new(), Vec::new(), 0);
        for _ in 0..self.queues.len() {
            let index = self.next;
            self.next = (index + 1) % self.queues.len();
            if !task.wants(self.ids[index]) {
                continue;
            }
            let mut own_signals = Vec::new();
            let mut fetched = self.queues[index].take(BATCH_RECORDS, &mut own_signals);
            if let Some(end) = drain_ends
                .map(|ends| ends[index])
                .filter(|&end| fetched.len() > 0 && fetched.get(fetched.len() - 1).offset >= end)
            {
                fetched.cut_at(end);
                own_signals.push(Signal::End(end));
            }
            signals.extend(own_signals.into_iter().map(|signal| (index, signal)));
            records += fetched.len();
            batches.extend((fetched.len() > 0).then_some((self.ids[index], fetched)));
            if records >= ROUND_RECORDS {
                break;
            }
        }
        task.ingest(&mut batches, now);

        let mut round = if records > 0 || !signals.is_empty() { Round::Fruitful } else { Round::Empty };
        for (index, signal) in signals {
            match signal {
                // Transaction markers take offsets, so a partition can end well after its last record.
                Signal::End(offset) => {
                    task.skip_to(self.ids[index], drain_ends.map_or(offset, |ends| ends[index].min(offset)))
                }
                Signal::Error(RDKafkaErrorCode::AutoOffsetReset) => round = Round::Outgrown,
                Signal::Error(code) => {
                    let (topic, number) = &self.partitions[index];
                    if is_permanent(code) {
                        return Err(anyhow!("cannot read partition {number} of `{topic}`: {code}").into());
                    }
                    self.instance.logger.warn(format_args!("reading partition {number} of `{topic}`: {code}"));
                }
            }
        }
        for (&id, &end) in self.ids.iter().zip(drain_ends.unwrap_or_default()) {
            if task.position(id) >= end || task.is_past_until(id) {
                task.end(id);
            }
        }
        Ok(round)
    }
}

fn first_offsets(
    cluster: &Cluster,
    partitions: &[TopicPartition],
    start: Start,
) -> rdkafka::error::KafkaResult<Vec<i64>> {
    let edges = cluster.edges(partitions, if start == Start::Earliest { Offset::Beginning } else { Offset::End })?;
    let Start::At(time) = start else { return Ok(edges) };
    let found = cluster.offsets(partitions, Offset::Offset((time / MILLISECOND).max(0)))?;
    Ok(found.into_iter().zip(edges).map(|(found, end)| found.unwrap_or(end)).collect())
}
