//! Writes the commits of some tasks as one Kafka transaction.

use super::client::{Halt, Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, retry};
use super::connection::Connection;
use super::topics::SizeLimits;
use super::{Instance, SINK_HEADER, dead_letter};
use crate::engine::SinkBatch;
use crate::plan::Plan;
use crate::task::{Commit, Encoders};
use crate::topology::Sink;
use anyhow::anyhow;
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message, Offset, TopicPartitionList};
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// librdkafka's own default.
const BATCH_BYTES: usize = 1_000_000;
/// The least room that librdkafka needs around a record of the largest size.
const RECORD_OVERHEAD: usize = 200;
/// With this many of a partition's records unanswered and more waiting, librdkafka spins until the answer comes.
const RECORDS_IN_FLIGHT: usize = 5;

/// One task's part of a transaction.
pub struct Share {
    pub task: usize,
    pub commit: Commit,
    /// Where its state partition ended after its last commit.
    pub state_end: i64,
}

/// By task: the offsets of the state records in one transaction.
pub type StateOffsets = HashMap<usize, Range<i64>>;

/// Who writes, and what.
pub struct Purpose<'a> {
    pub transactional_id: String,
    pub timeout: Duration,
    /// Whose sinks are written.
    pub plan: &'a Arc<Plan>,
    pub exchange_topic: Option<String>,
}

struct Context {
    logger: Logger,
    state_topic: String,
    deliveries: Mutex<Deliveries>,
}

#[derive(Default)]
struct Deliveries {
    state_offsets: StateOffsets,
    first_failure: Option<(String, KafkaError)>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ProducerContext for Context {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        match result {
            Ok(message) if message.topic() == self.state_topic => {
                let (offsets, offset) = (&mut self.deliveries.lock().state_offsets, message.offset());
                offsets.entry(message.partition() as usize).or_insert(offset..offset).end = offset + 1;
            }
            Ok(_) => {}
            Err((error, message)) => {
                self.deliveries.lock().first_failure.get_or_insert_with(|| (message.topic().into(), error.clone()));
            }
        }
    }
}

pub enum Outcome {
    Committed(StateOffsets),
    /// Surely not committed, and it may be sent again.
    Aborted(KafkaError),
    /// Committed or not: only a restore can tell, with a new producer.
    Unknown(KafkaError),
}

pub struct Transactor {
    producer: Connection<BaseProducer<Context>>,
    plan: Arc<Plan>,
    encoders: Encoders,
    dead_letter_topic: String,
    exchange_topic: Option<String>,
    advertised: Option<String>,
    limits: SizeLimits,
    /// The producer's own limit on a record.
    most_bytes: usize,
    /// Past this, the broker has surely aborted the transaction, or has been away for long.
    pub patience: Duration,
}

impl Transactor {
    /// Also ends any transaction that an earlier producer with this id left open.
    pub fn new(
        Instance { settings, logger, stop, .. }: &Instance<'_>,
        Purpose { transactional_id: id, timeout, plan, exchange_topic }: Purpose<'_>,
        limits: SizeLimits,
    ) -> Result<Self, Halt> {
        let encoders = Encoders::for_kafka(&plan.topology, |sink, side, schema| {
            settings.schemas.prefix(sink, side, schema, stop)
        })?;
        let smallest =
            limits.values().map(|limit| limit.saturating_sub(RECORD_OVERHEAD).max(1)).fold(BATCH_BYTES, usize::min);
        let config = settings.producer(&id, smallest, timeout);
        let number = |name| {
            config
                .get(name)
                .and_then(|text| text.parse::<u32>().ok())
                .ok_or_else(|| anyhow!("`{name}` must be written in digits"))
        };
        let (most_bytes, patience) = (
            number("message.max.bytes")? as usize,
            2 * Duration::from_millis(number("transaction.timeout.ms")?.into()),
        );
        let context =
            Context { logger: logger.clone(), state_topic: settings.state_topic(), deliveries: Mutex::default() };
        let producer: Connection<BaseProducer<_>> = Connection::open(settings, &config, context)?;
        retry(stop, format_args!("begin transactions as `{id}`"), || {
            producer.poll(Duration::ZERO);
            producer.init_transactions(REQUEST_TIMEOUT)
        })?;
        Ok(Self {
            producer,
            plan: Arc::clone(plan),
            encoders,
            dead_letter_topic: settings.dead_letter_topic(),
            exchange_topic,
            advertised: settings.advertised.clone(),
            limits,
            most_bytes,
            patience,
        })
    }

    pub fn write(&mut self, shares: &[Arc<Share>], proof: &ConsumerGroupMetadata) -> anyhow::Result<Outcome> {
        *self.producer.context().deliveries.lock() = Deliveries::default();
        let deadline = Instant::now() + self.patience;
        let error = match self.attempt(shares, proof, deadline) {
            Ok(()) => {
                return Ok(Outcome::Committed(std::mem::take(
                    &mut self.producer.context().deliveries.lock().state_offsets,
                )));
            }
            Err(error) => error,
        };
        let failure = self.producer.context().deliveries.lock().first_failure.take();
        let is_abortable =
            matches!(&error, KafkaError::Transaction(error) if error.txn_requires_abort()) || failure.is_some();
        // Undelivered reports would block the abort.
        let is_aborted = is_abortable
            && self.producer.client().fatal_error().is_none()
            && self
                .flush(deadline)
                .and_then(|()| persist(deadline, || self.producer.abort_transaction(REQUEST_TIMEOUT)))
                .is_ok();
        match failure {
            Some((topic, cause)) if code_of(&cause).is_some_and(is_permanent) => {
                Err(anyhow!("cannot write to the topic `{topic}`: {}", explained(&cause)))
            }
            _ if code_of(&error)
                .is_some_and(|code| is_permanent(code) && code != RDKafkaErrorCode::FencedInstanceId) =>
            {
                Err(anyhow!("cannot commit: {}", explained(&error)))
            }
            _ if is_aborted => Ok(Outcome::Aborted(error)),
            _ => Ok(Outcome::Unknown(error)),
        }
    }

    fn attempt(&mut self, shares: &[Arc<Share>], proof: &ConsumerGroupMetadata, deadline: Instant) -> KafkaResult<()> {
        self.producer.begin_transaction()?;
        // The offsets are the fence, so each task has one. They go first, so that no record of ours can be open in
        // the log unless a new owner's restore is made to wait for it.
        let offsets = self.offsets(shares)?;
        persist(deadline, || self.producer.send_offsets_to_transaction(&offsets, proof, REQUEST_TIMEOUT))?;
        shares.iter().try_for_each(|share| self.send_output(&share.commit))?;
        self.send_stored(shares, deadline)?;
        persist(deadline, || self.producer.commit_transaction(REQUEST_TIMEOUT))
    }

    fn offsets(&self, shares: &[Arc<Share>]) -> KafkaResult<TopicPartitionList> {
        let mut offsets = TopicPartitionList::new();
        for Share { task, commit, state_end } in shares.iter().map(Arc::as_ref) {
            let mut state = offsets.add_partition(&self.producer.context().state_topic, *task as i32);
            state.set_offset(Offset::Offset(*state_end))?;
            self.advertised.iter().for_each(|address| state.set_metadata(address));
            let exchange = self.exchange_topic.as_ref().zip(commit.exchange_offset);
            let exchange = exchange.map(|(topic, offset)| (topic, *task as i32, offset));
            let sources = commit.offsets.iter().map(|(topic, partition, offset)| (topic, *partition, *offset));
            for (topic, partition, offset) in sources.chain(exchange) {
                offsets.add_partition_offset(topic, partition, Offset::Offset(offset))?;
            }
        }
        Ok(offsets)
    }

    /// State and messages, in waves, after each of which everything has been delivered.
    fn send_stored(&self, shares: &[Arc<Share>], deadline: Instant) -> KafkaResult<()> {
        let mut by_partition: HashMap<(&str, usize), Vec<&[u8]>> = HashMap::new();
        for Share { task, commit, .. } in shares.iter().map(Arc::as_ref) {
            let own = by_partition.entry((&self.producer.context().state_topic, *task)).or_default();
            own.extend(commit.state.iter().map(|record| &record.0[..]));
            for (topic, (receiver, record)) in self.exchange_topic.iter().cycle().zip(&commit.messages) {
                by_partition.entry((topic, *receiver)).or_default().push(&record.0);
            }
        }
        loop {
            for (&(topic, partition), records) in &mut by_partition {
                let bytes = records.iter().scan(0, |sum, record| Some(*sum + record.len()).inspect(|&all| *sum = all));
                let in_a_batch = bytes.take_while(|&bytes| bytes <= BATCH_BYTES / 2).count();
                for record in records.drain(..in_a_batch.max(RECORDS_IN_FLIGHT).min(records.len())) {
                    send(&self.producer, BaseRecord::to(topic).partition(partition as i32).payload(record))?;
                }
            }
            self.flush(deadline)?;
            if by_partition.values().all(Vec::is_empty) {
                return Ok(());
            }
        }
    }

    fn send_output(&mut self, commit: &Commit) -> KafkaResult<()> {
        commit.written.iter().try_for_each(|batch| self.send_rows(batch))?;
        let (topic, topology) = (&self.dead_letter_topic, &self.plan.topology);
        let mut letters = commit.dead_letters.iter();
        letters.try_for_each(|letter| {
            send(&self.producer, dead_letter::record(topic, letter, topology, self.room_in(topic)))
        })
    }

    /// For one record's key, value and headers.
    fn room_in(&self, topic: &str) -> usize {
        self.limits
            .get(topic)
            .map_or(self.most_bytes, |&limit| limit.min(self.most_bytes))
            .saturating_sub(RECORD_OVERHEAD)
    }

    fn send_rows(&mut self, batch: &SinkBatch) -> KafkaResult<()> {
        let Sink { name, topic, .. } = &self.plan.topology.sinks[batch.sink];
        let (producer, room) = (&self.producer, self.room_in(topic));
        let is_shared = self.plan.topology.sinks.iter().filter(|sink| sink.topic == *topic).count() > 1;
        let header = is_shared.then_some(Header { key: SINK_HEADER, value: Some(name) });
        let header_bytes = header.as_ref().map_or(0, |header| header.key.len() + name.len());
        self.encoders.records(batch, |key, payload| {
            let bytes = key.map_or(0, <[u8]>::len) + payload.map_or(0, <[u8]>::len) + header_bytes;
            if bytes <= room {
                // Without a key, any partition would do for Java, but a row's records must stay in order.
                let partition = key.is_none().then_some(0);
                let headers = header.clone().map(|header| OwnedHeaders::new().insert(header));
                return send(producer, BaseRecord { key, payload, partition, headers, ..BaseRecord::to(topic) });
            }
            let cause = format!("a record of {bytes} bytes does not fit in `{topic}` (see `max.message.bytes`)");
            producer.context().logger.warn(format_args!("sink `{name}`: {cause}; its start goes to the dead letters"));
            send(producer, dead_letter::too_large(&self.dead_letter_topic, name, payload.or(key), &cause))
        })
    }

    /// The crate's own flush sleeps in steps of 100 ms, which would be most of a commit's time.
    fn flush(&self, deadline: Instant) -> KafkaResult<()> {
        while serve_deliveries(&self.producer) > 0 {
            if Instant::now() >= deadline {
                return Err(KafkaError::Flush(RDKafkaErrorCode::OperationTimedOut));
            }
            self.producer.hurry();
        }
        Ok(())
    }
}

/// Gives how many records and events are left.
fn serve_deliveries(producer: &BaseProducer<Context>) -> i32 {
    loop {
        let before = producer.in_flight_count();
        producer.poll(Duration::ZERO);
        match producer.in_flight_count() {
            0 => return 0,
            left if left < before => {}
            left => return left,
        }
    }
}

fn send(producer: &Connection<BaseProducer<Context>>, mut record: BaseRecord<'_, [u8], [u8]>) -> KafkaResult<()> {
    loop {
        match producer.send(record) {
            Ok(()) => return Ok(()),
            Err((KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull), unsent)) => record = unsent,
            Err((error, unsent)) => {
                producer.context().deliveries.lock().first_failure.get_or_insert((unsent.topic.into(), error.clone()));
                return Err(error);
            }
        }
        producer.hurry();
        serve_deliveries(producer);
    }
}

/// Repeats a transactional call for as long as librdkafka says that it may be resumed.
fn persist(deadline: Instant, mut call: impl FnMut() -> KafkaResult<()>) -> KafkaResult<()> {
    loop {
        match call() {
            Err(KafkaError::Transaction(error)) if error.is_retriable() && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10));
            }
            result => return result,
        }
    }
}
