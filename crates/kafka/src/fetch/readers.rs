//! Reads the source partitions and the exchange into a task. A partition that the task does not want is simply not
//! read, and so is soon fetched no further.

use super::fetcher::{Fault, Purpose, Subscription};
use super::resolver::Resolver;
use super::sources::{self, Sources};
use crate::client::retry;
use crate::context::Context;
use anyhow::anyhow;
use inphase_core::data::{Nanos, Offset};
use inphase_core::format::RawRecords;
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{CancelToken, Damage, RunError};
use inphase_core::record_batch::Records;
use inphase_core::task::{IngestError, PartitionId, Task};
use rdkafka::Offset as Position;
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 2048;
/// A round stops early with this many records or bytes, so that many partitions do not mean much memory.
const ROUND_RECORDS: usize = 16_384;
const ROUND_BYTES: usize = 8 << 20;
/// The exchange's records are far larger.
const BATCH_MESSAGES: usize = 64;

/// How long a task takes an id for unusable before it asks again. The registry's client remembers for longer.
const UNUSABLE_FOR: Duration = Duration::from_secs(1);

/// What one round of reading came to. Of two, the greater counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Round {
    Empty,
    Found,
    /// The partitions are no longer as they were, or one lacks the offset that was asked for. New readers will
    /// find out why.
    Outdated,
}

/// What one round has taken from the source partitions.
#[derive(Default)]
struct Taken {
    batches: Vec<(PartitionId, Records)>,
    /// By the index of a partition: how far it has been read once the task has the batches, or why it cannot be.
    positions: Vec<(usize, Result<Offset, Fault>)>,
}

pub struct Readers<'c> {
    context: &'c Context<'c>,
    sources: Sources,
    /// In the order of the sources' partitions.
    subscriptions: Vec<(PartitionId, Subscription)>,
    /// The index of the partition whose turn is next.
    next: usize,
    exchange: Option<Subscription>,
    /// Records that the task cannot take until the resolver has their schemas. No source is read meanwhile.
    held: Option<(Taken, Resolver)>,
    /// When the task first took records after a resolver, since it last forgot the unusable ids.
    resolved_at: Option<Instant>,
}

impl<'c> Readers<'c> {
    /// Reads on from the task's offsets, after checking that they still exist.
    pub fn start(context: &'c Context<'c>, task: &mut Task, stop: &CancelToken) -> Result<Self, RunError> {
        let sources = Sources::find(context, task, stop)?;
        let ids = find_positions(context, &sources, task)?;
        let mut exchange = None;
        if let Some((topic, position)) =
            context.settings.exchange_topic(task.layout().tasks).zip(task.exchange_position())
        {
            let partition = (topic, task.number() as i32);
            check_exchange(context, &partition, position, stop)?;
            exchange = Some(context.fetcher.follow(&partition, position)?);
        }
        let mut subscriptions = Vec::new();
        for (partition, id) in sources.partitions.iter().zip(ids) {
            let topic_id = sources.ids.get(&partition.0).copied();
            subscriptions
                .push((id, context.fetcher.subscribe(partition, topic_id, task.position(id), Purpose::Following)?));
        }
        Ok(Self { context, sources, subscriptions, next: 0, exchange, held: None, resolved_at: None })
    }

    pub fn partition(&self, id: PartitionId) -> Option<&TopicPartition> {
        self.subscriptions.iter().find(|(known, _)| *known == id).map(|(_, subscription)| subscription.partition())
    }

    pub fn awaits_schemas(&self) -> bool {
        self.held.is_some()
    }

    /// One round over the exchange and the partitions that the task wants.
    pub fn read(&mut self, task: &mut Task, now: Nanos) -> Result<Round, RunError> {
        let round = self.read_exchange(task)?.max(self.read_sources(task, now)?);
        if self.sources.have_changed(self.context) {
            tracing::info!("a source topic or its partitions have changed");
            return Ok(Round::Outdated);
        }
        for (id, subscription) in self.subscriptions.iter().filter(|_| self.sources.are_followed()) {
            if let Some((end, as_of)) = subscription.news_of_end() {
                task.heard_of_end(*id, end, as_of);
            }
        }
        Ok(if task.positions().count() > self.subscriptions.len() { Round::Outdated } else { round })
    }

    fn read_exchange(&mut self, task: &mut Task) -> Result<Round, RunError> {
        let Some(exchange) = self.exchange.as_mut().filter(|_| !task.is_full()) else { return Ok(Round::Empty) };
        let taken = exchange.take(BATCH_MESSAGES, Offset::MAX);
        let partition = exchange.partition();
        let messages = match taken {
            Ok(messages) => messages,
            Err(Fault::OutOfRange) => return Ok(Round::Outdated),
            Err(Fault::Truncated(at)) => return Err(Damage::lost_messages(&partition.0, task.number(), at).into()),
            Err(fault) => return Err(unreadable(partition, &fault).into()),
        };
        for message in (0..messages.len()).map(|index| messages.get(index)) {
            let received = task.receive(message.offset, message.payload.unwrap_or_default());
            received.map_err(|what| Damage::corrupt_at(&partition.0, task.number(), message.offset, what))?;
        }
        task.skip_exchange_to(exchange.position());
        Ok(if messages.len() > 0 { Round::Found } else { Round::Empty })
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

        let round = if taken.positions.is_empty() { Round::Empty } else { Round::Found };
        for (index, position) in taken.positions {
            let (id, subscription) = &self.subscriptions[index];
            match position {
                // Transaction markers take offsets, so a partition can end well after its last record.
                Ok(position) => task.skip_to(*id, position),
                Err(fault) => return on_fault(subscription, &fault).map(|()| Round::Outdated),
            }
        }
        Ok(round)
    }

    /// Those that were held, or else new ones. `None` while the held ones still lack their schemas.
    fn next_records(&mut self, task: &Task) -> Result<Option<Taken>, RunError> {
        let Some((_, resolver)) = &self.held else { return Ok(Some(self.take_fetched(task))) };
        if !resolver.has_finished()? {
            return Ok(None);
        }
        self.resolved_at.get_or_insert_with(Instant::now);
        Ok(self.held.take().map(|(taken, _)| taken))
    }

    fn take_fetched(&mut self, task: &Task) -> Taken {
        let mut taken = Taken::default();
        let mut count = 0;
        let mut bytes = 0;
        // One thread had better decode each batch while that is in its cache.
        let enough = if self.context.settings.execution.pool.is_some() { ROUND_RECORDS } else { BATCH_RECORDS };
        for _ in 0..self.subscriptions.len() {
            let index = self.next;
            self.next = (index + 1) % self.subscriptions.len();
            let (id, subscription) = &mut self.subscriptions[index];
            if !task.wants(*id) {
                continue;
            }
            let before = subscription.position();
            match subscription.take(BATCH_RECORDS, task.drain_end(*id).unwrap_or(Offset::MAX)) {
                Ok(_) if subscription.position() == before => {}
                Ok(records) => {
                    count += records.len();
                    bytes += records.bytes();
                    taken.batches.extend((records.len() > 0).then_some((*id, records)));
                    taken.positions.push((index, Ok(subscription.position())));
                }
                Err(fault) => taken.positions.push((index, Err(fault))),
            }
            if count >= enough || bytes >= ROUND_BYTES {
                break;
            }
        }
        taken
    }
}

/// Fails unless new readers can deal with it.
fn on_fault(subscription: &Subscription, fault: &Fault) -> Result<(), RunError> {
    let partition @ (topic, number) = subscription.partition();
    let position = subscription.position();
    match fault {
        Fault::OutOfRange => Ok(()),
        Fault::Truncated(at) => Err(anyhow!(
            "Kafka has lost offsets {at} to {} of partition {number} of `{topic}` in a change of leader, after they were \
             read. A restart goes on from offset {position} once there is one, and misses the new records before it. To \
             start afresh, use `inphase reset`",
            position - 1
        )
        .into()),
        _ => Err(unreadable(partition, fault).into()),
    }
}

pub fn unreadable((topic, number): &TopicPartition, fault: &Fault) -> anyhow::Error {
    anyhow!("cannot read partition {number} of `{topic}`: {fault}")
}

/// Adds the partitions to the task, and gives their ids.
fn find_positions(context: &Context<'_>, sources: &Sources, task: &mut Task) -> Result<Vec<PartitionId>, RunError> {
    let mut ids = Vec::new();
    let mut losses = Vec::new();
    for ((topic, number), &(begin, end)) in sources.partitions.iter().zip(&sources.edges) {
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
        ids.push(id);
    }
    if !losses.is_empty() && !task.is_warming() {
        let lost = format!("Kafka deleted records before they were read: {}", losses.join("; "));
        sources::accept_loss(context, &lost, "go on without them", "Going on without them")?;
    }
    Ok(ids)
}

fn check_exchange(
    context: &Context<'_>,
    partition: &TopicPartition,
    position: Offset,
    stop: &CancelToken,
) -> Result<(), RunError> {
    let partitions = std::slice::from_ref(partition);
    let edge = |which| retry(stop, "find the partitions' offsets", || Ok(context.cluster.edges(partitions, which)?[0]));
    if (edge(Position::Beginning)?..=edge(Position::End)?).contains(&position) {
        return Ok(());
    }
    Err(Damage::lost_messages(&partition.0, partition.1 as usize, position).into())
}
