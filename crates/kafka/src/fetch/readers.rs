//! Reads the source partitions and the exchange into a task. A partition that the task does not want is simply not
//! read: its queue fills, and librdkafka stops fetching it. Pausing would throw the queue away.

use super::queue::{Fetched, Queue, Signal};
use super::resolver::Resolver;
use super::sources::{self, MetadataUpdate, Sources};
use crate::client::{Connection, Logger, REQUEST_TIMEOUT, explained, is_permanent, poll_past_logs, retry};
use crate::context::Context;
use anyhow::{Context as _, anyhow};
use crossbeam_channel::Receiver;
use inphase_core::data::{Nanos, Offset};
use inphase_core::format::RawRecords;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, Damage, RunError};
use inphase_core::task::{IngestError, PartitionId, Task};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset as Position, TopicPartitionList};
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 2048;
/// A round stops early with this many, so that many partitions do not mean much memory.
const ROUND_RECORDS: usize = 16_384;
/// The exchange's records are far larger.
const BATCH_MESSAGES: usize = 64;

/// How long a task takes an id for unusable before it asks again. The registry's client remembers for longer.
const UNUSABLE_FOR: Duration = Duration::from_secs(1);

/// Each limit is for one partition, and bounds what it holds while it is held back. They are shares of a budget, since
/// a fetched record takes some 400 bytes besides its own.
pub fn open_consumer(context: &Context<'_>, partitions: usize) -> anyhow::Result<Connection<BaseConsumer<Logger>>> {
    let share = |budget: usize, least, most| (budget / partitions.max(1)).clamp(least, most).to_string();
    let config = context.settings.reader(&[
        ("queued.min.messages", &share(16_384, 512, 8192)),
        ("queued.max.messages.kbytes", "1024"),
        ("max.partition.fetch.bytes", &share(2 << 20, 256 << 10, 1 << 20)),
        ("fetch.max.bytes", "16777216"),
        ("fetch.queue.backoff.ms", "2"),
    ]);
    Connection::open(context.settings, &config, context.logger.clone())
}

/// What one round of reading came to. Of two, the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Empty,
    Found,
    /// The partitions are no longer as they were, or one lacks the offset that was asked for. New readers will
    /// find out why.
    Outdated,
}

/// What one round has taken from the source partitions' queues.
#[derive(Default)]
struct Taken<'c> {
    batches: Vec<(PartitionId, Fetched<'c>)>,
    /// Each with the index of its partition. They hold once the task has the batches.
    signals: Vec<(usize, Signal)>,
}

pub struct Readers<'c> {
    context: &'c Context<'c>,
    consumer: &'c BaseConsumer<Logger>,
    partitions: &'c [TopicPartition],
    /// These two are in the order of the partitions.
    ids: Vec<PartitionId>,
    queues: Vec<Queue<'c>>,
    /// The index of the partition whose turn is next.
    next: usize,
    exchange: Option<(TopicPartition, Queue<'c>)>,
    /// Records that the task cannot take until the resolver has their schemas. No source is read meanwhile.
    held: Option<(Taken<'c>, Resolver)>,
    /// When the task first took records after a resolver, since it last forgot the unusable ids.
    resolved_at: Option<Instant>,
}

impl<'c> Readers<'c> {
    /// Reads on from the task's offsets, after checking that they still exist.
    pub fn start(
        context: &'c Context<'c>,
        consumer: &'c BaseConsumer<Logger>,
        Sources { partitions, edges, .. }: &'c Sources,
        task: &mut Task,
        stop: &CancelToken,
    ) -> Result<Self, RunError> {
        let split = |(topic, number): &TopicPartition| {
            Queue::split(consumer, topic, *number).context("a partition has no queue")
        };
        let mut readers = Self {
            context,
            consumer,
            partitions,
            ids: Vec::new(),
            queues: partitions.iter().map(split).collect::<Result<_, _>>()?,
            next: 0,
            exchange: None,
            held: None,
            resolved_at: None,
        };
        let mut assignment = readers.find_positions(task, edges)?;
        if let Some((topic, position)) =
            context.settings.exchange_topic(task.layout().tasks).zip(task.exchange_position())
        {
            let partition = (topic, task.number() as i32);
            readers.check_exchange(&partition, position, stop)?;
            assignment.add_partition_offset(&partition.0, partition.1, Position::Offset(position.0))?;
            let queue = split(&partition)?;
            readers.exchange = Some((partition, queue));
        }
        consumer.assign(&assignment)?;
        Ok(readers)
    }

    pub fn partition(&self, id: PartitionId) -> Option<&TopicPartition> {
        self.partitions.get(self.ids.iter().position(|&known| known == id)?)
    }

    pub fn awaits_schemas(&self) -> bool {
        self.held.is_some()
    }

    fn edges(&self, partitions: &[TopicPartition], stop: &CancelToken) -> Result<Vec<(Offset, Offset)>, RunError> {
        let edges =
            |which| retry(stop, "find the partitions' offsets", || self.context.cluster.edges(partitions, which));
        Ok(edges(Position::Beginning)?.into_iter().zip(edges(Position::End)?).collect())
    }

    fn find_positions(&mut self, task: &mut Task, edges: &[(Offset, Offset)]) -> Result<TopicPartitionList, RunError> {
        let mut assignment = TopicPartitionList::new();
        let mut losses = Vec::new();
        for ((topic, number), &(begin, end)) in self.partitions.iter().zip(edges) {
            // A partition that appears later holds nothing older than the first start, so all of it is wanted.
            let id = task.partition(topic, *number, |_| begin);
            let position = task.position(id);
            if position > end {
                return Err(anyhow!(
                    "partition {number} of `{topic}` ends at offset {end}, but was read up to {position}: \
                     Kafka has lost records that it had committed. To start afresh, use `inphase reset`"
                )
                .into());
            }
            if position < begin {
                losses.push(format!("offsets {position} to {} of partition {number} of `{topic}`", begin - 1));
                task.skip_to(id, begin);
            }
            self.ids.push(id);
            assignment.add_partition_offset(topic, *number, Position::Offset(position.max(begin).0))?;
        }
        if !losses.is_empty() && !task.is_warming() {
            let lost = format!("Kafka deleted records before they were read: {}", losses.join("; "));
            sources::accept_loss(self.context, &lost, "go on without them", "Going on without them")?;
        }
        Ok(assignment)
    }

    fn check_exchange(&self, partition: &TopicPartition, position: Offset, stop: &CancelToken) -> Result<(), RunError> {
        let (begin, end) = self.edges(std::slice::from_ref(partition), stop)?[0];
        if (begin..=end).contains(&position) {
            return Ok(());
        }
        Err(Damage::lost_messages(&partition.0, partition.1 as usize, position).into())
    }

    /// One round over the exchange and the partitions that the task wants.
    pub fn read(&mut self, task: &mut Task, updates: &Receiver<MetadataUpdate>, now: Nanos) -> Result<Round, RunError> {
        // The consumer's own queue gets no records, but its events would pile up.
        poll_past_logs(self.consumer);
        let round = self.read_exchange(task)?.max(self.read_sources(task, now)?);
        for update in updates.try_iter() {
            let MetadataUpdate::Ends(ends, asked_at) = update else {
                tracing::info!("a source topic or its partitions have changed");
                return Ok(Round::Outdated);
            };
            for (&id, end) in self.ids.iter().zip(ends) {
                task.heard_of_end(id, end, asked_at);
            }
        }
        Ok(if task.positions().count() > self.ids.len() { Round::Outdated } else { round })
    }

    fn read_exchange(&mut self, task: &mut Task) -> Result<Round, RunError> {
        let Some((partition, queue)) = self.exchange.as_mut().filter(|_| !task.is_full()) else {
            return Ok(Round::Empty);
        };
        let mut signals = Vec::new();
        let fetched = queue.take(BATCH_MESSAGES, &mut signals);
        for message in (0..fetched.len()).map(|index| fetched.get(index)) {
            let received = task.receive(message.offset, message.payload.unwrap_or_default());
            received.map_err(|what| Damage::corrupt_at(&partition.0, task.number(), message.offset, what))?;
        }
        let mut round = if fetched.len() > 0 { Round::Found } else { Round::Empty };
        for signal in signals {
            match signal {
                Signal::End(offset) => task.skip_exchange_to(offset),
                Signal::Error(code) => round = round.max(on_error(self.context, partition, code)?),
            }
        }
        Ok(round)
    }

    fn read_sources(&mut self, task: &mut Task, now: Nanos) -> Result<Round, RunError> {
        let Some(mut taken) = self.next_records(task)? else { return Ok(Round::Empty) };
        match task.ingest(&mut taken.batches, now) {
            Err(IngestError::MissingSchemas(missing)) => {
                self.held = Some((taken, Resolver::start(&self.context.settings.schemas, missing, task.schemas())?));
                return Ok(Round::Empty);
            }
            ingested => ingested?,
        }
        if self.resolved_at.take_if(|at| at.elapsed() >= UNUSABLE_FOR).is_some() {
            task.schemas().forget_unusable();
        }

        let mut round = if taken.batches.is_empty() && taken.signals.is_empty() { Round::Empty } else { Round::Found };
        for (index, signal) in taken.signals {
            match signal {
                // Transaction markers take offsets, so a partition can end well after its last record.
                Signal::End(offset) => task.skip_to(self.ids[index], offset),
                Signal::Error(code) => round = round.max(on_error(self.context, &self.partitions[index], code)?),
            }
        }
        Ok(round)
    }

    /// Those that were held, or else new ones. `None` while the held ones still lack their schemas.
    fn next_records(&mut self, task: &Task) -> Result<Option<Taken<'c>>, RunError> {
        let Some((_, resolver)) = &self.held else { return Ok(Some(self.take_from_queues(task))) };
        if !resolver.has_finished()? {
            return Ok(None);
        }
        self.resolved_at.get_or_insert_with(Instant::now);
        Ok(self.held.take().map(|(taken, _)| taken))
    }

    fn take_from_queues(&mut self, task: &Task) -> Taken<'c> {
        let mut taken = Taken::default();
        let mut records = 0;
        for _ in 0..self.queues.len() {
            let index = self.next;
            let id = self.ids[index];
            self.next = (index + 1) % self.queues.len();
            if !task.wants(id) {
                continue;
            }
            let (fetched, signals) = self.take_up_to(index, task.drain_end(id));
            taken.signals.extend(signals.into_iter().map(|signal| (index, signal)));
            records += fetched.len();
            taken.batches.extend((fetched.len() > 0).then_some((id, fetched)));
            if records >= ROUND_RECORDS {
                break;
            }
        }
        taken
    }

    /// One batch of one partition, without any record from the end of a drain on.
    fn take_up_to(&mut self, index: usize, drain_end: Option<Offset>) -> (Fetched<'c>, Vec<Signal>) {
        let mut signals = Vec::new();
        let mut fetched = self.queues[index].take(BATCH_RECORDS, &mut signals);
        if let Some(end) = drain_end.filter(|&end| fetched.len() > 0 && fetched.get(fetched.len() - 1).offset >= end) {
            // Another task may yet raise the end, and what is dropped here is then wanted after all.
            let (topic, number) = &self.partitions[index];
            fetched.cut_at(end);
            signals = vec![Signal::End(end)];
            let sought = self.consumer.seek(topic, *number, Position::Offset(end.0), REQUEST_TIMEOUT);
            signals.extend(sought.err().map(|_| Signal::Error(RDKafkaErrorCode::AutoOffsetReset)));
        }
        (fetched, signals)
    }
}

fn on_error(
    context: &Context<'_>,
    (topic, number): &TopicPartition,
    code: RDKafkaErrorCode,
) -> Result<Round, RunError> {
    if code == RDKafkaErrorCode::AutoOffsetReset {
        return Ok(Round::Outdated);
    }
    if is_permanent(code) {
        let why = match code {
            RDKafkaErrorCode::BadCompression => {
                "a batch is damaged, or unpacks to over the limit of -X receive.message.max.bytes (100 MB)".into()
            }
            _ => explained(&KafkaError::MessageConsumption(code)),
        };
        return Err(anyhow!("cannot read partition {number} of `{topic}`: {why}").into());
    }
    context.logger.warn(format_args!("reading partition {number} of `{topic}`: {code}"));
    Ok(Round::Empty)
}
