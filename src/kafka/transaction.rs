//! Writes the commits of some tasks as one Kafka transaction.

use super::client::{Logger, REQUEST_TIMEOUT, RunError, code_of, explained, is_permanent, retry};
use super::ownership::OFFSET_MARK;
use super::producer::{Producer, StateOffsets};
use super::topics::SizeLimits;
use super::versions::{FENCED_OFFSET_COMMIT, NEEDS_KIP_447};
use super::{Instance, SINK_HEADER, Settings, dead_letter};
use anyhow::{anyhow, bail};
use inphase_core::dataflow::SinkBatch;
use inphase_core::lang::topology::Sink;
use inphase_core::plan::Plan;
use inphase_core::task::{Commit, Encoders};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, Producer as _};
use rdkafka::{ClientConfig, Offset, TopicPartitionList};
use std::collections::HashMap;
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

/// Who writes, and what.
pub struct Purpose<'a> {
    pub transactional_id: String,
    pub timeout: Duration,
    /// Whose sinks are written.
    pub plan: &'a Arc<Plan>,
    pub exchange_topic: Option<String>,
}

pub enum Outcome {
    Committed(StateOffsets),
    /// Surely not committed, and it may be sent again.
    Aborted(KafkaError),
    /// Committed or not: only a restore can tell, with a new producer.
    Unknown(KafkaError),
}

pub struct Transactor {
    producer: Producer,
    /// These three are for the producer's successor.
    settings: Settings,
    config: ClientConfig,
    logger: Logger,
    plan: Arc<Plan>,
    encoders: Encoders,
    state_topic: String,
    dead_letter_topic: String,
    exchange_topic: Option<String>,
    limits: SizeLimits,
    /// The producer's own limit on a record.
    max_bytes: usize,
    /// Past this, the broker has surely aborted the transaction, or has been away for long.
    pub timeout: Duration,
}

impl Transactor {
    /// Also ends any transaction that an earlier producer with this id left open.
    pub fn new(
        Instance { settings, logger, stop, .. }: &Instance<'_>,
        Purpose { transactional_id: id, timeout, plan, exchange_topic }: Purpose<'_>,
        limits: SizeLimits,
    ) -> Result<Self, RunError> {
        let encoders = settings.schemas.encoders(&plan.topology, stop)?;
        let smallest =
            limits.values().map(|limit| limit.saturating_sub(RECORD_OVERHEAD).max(1)).fold(BATCH_BYTES, usize::min);
        let config = settings.producer(&id, smallest, timeout);
        let number = |name| {
            config
                .get(name)
                .and_then(|text| text.parse::<u32>().ok())
                .ok_or_else(|| anyhow!("`{name}` must be written in digits"))
        };
        let (max_bytes, timeout) = (
            number("message.max.bytes")? as usize,
            2 * Duration::from_millis(number("transaction.timeout.ms")?.into()),
        );
        let mut producer = Producer::open(settings, &config, logger)?;
        retry(stop, format_args!("begin transactions as `{id}`"), || {
            // A producer that a rival has fenced stays so.
            if producer.client().fatal_error().is_some() {
                let fresh = Producer::open(settings, &config, logger);
                producer = fresh.map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
            }
            producer.take_epoch()
        })?;
        Ok(Self {
            producer,
            settings: Settings::clone(settings),
            config,
            logger: logger.clone(),
            plan: Arc::clone(plan),
            encoders,
            state_topic: settings.state_topic(),
            dead_letter_topic: settings.dead_letter_topic(),
            exchange_topic,
            limits,
            max_bytes,
            timeout,
        })
    }

    pub fn write(&mut self, shares: &[Arc<Share>], proof: &ConsumerGroupMetadata) -> anyhow::Result<Outcome> {
        *self.producer.observed() = Default::default();
        let deadline = Instant::now() + self.timeout;
        let outcome = self.commit_or_abort(shares, proof, deadline)?;
        if matches!(outcome, Outcome::Unknown(_)) || self.producer.observed().unanswered_ends == 0 {
            return Ok(outcome);
        }
        // Now, and not at the next write. If this thread is given up meanwhile, its new epoch may fence the
        // instance's next producer, and it must then have nothing left to write.
        tracing::warn!("the broker did not answer the end of a transaction at first, so a new producer takes over");
        self.producer = Producer::open(&self.settings, &self.config, &self.logger)?;
        Ok(persist(deadline, || self.producer.take_epoch()).map_or_else(Outcome::Unknown, |()| outcome))
    }

    fn commit_or_abort(
        &mut self,
        shares: &[Arc<Share>],
        proof: &ConsumerGroupMetadata,
        deadline: Instant,
    ) -> anyhow::Result<Outcome> {
        let fenced = self.begin(shares, proof, deadline);
        // The start has checked some brokers, but the group's coordinator can move to any.
        if fenced.is_ok() && self.producer.observed().offset_commit_version < Some(FENCED_OFFSET_COMMIT) {
            _ = self.producer.abort_transaction(REQUEST_TIMEOUT);
            bail!("the broker that coordinates the group `{}` is too old: {NEEDS_KIP_447}", self.settings.group);
        }
        let Err(error) = fenced.and_then(|()| self.send_and_commit(shares, deadline)) else {
            return Ok(Outcome::Committed(std::mem::take(&mut self.producer.observed().state_offsets)));
        };
        let failure = self.producer.observed().first_failure.take();
        let is_abortable =
            matches!(&error, KafkaError::Transaction(error) if error.txn_requires_abort()) || failure.is_some();
        // Undelivered reports would block the abort.
        let is_aborted = is_abortable
            && self.producer.client().fatal_error().is_none()
            && self
                .producer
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

    /// The offsets are the fence, so each task has one. They go first, so that no record of ours can be open in
    /// the log unless a new owner's restore is made to wait for it.
    fn begin(&self, shares: &[Arc<Share>], proof: &ConsumerGroupMetadata, deadline: Instant) -> KafkaResult<()> {
        self.producer.begin_transaction()?;
        let offsets = self.offsets(shares)?;
        persist(deadline, || self.producer.send_offsets_to_transaction(&offsets, proof, REQUEST_TIMEOUT))
    }

    fn send_and_commit(&mut self, shares: &[Arc<Share>], deadline: Instant) -> KafkaResult<()> {
        shares.iter().try_for_each(|share| self.send_output(&share.commit))?;
        self.send_stored(shares, deadline)?;
        persist(deadline, || self.producer.commit_transaction(REQUEST_TIMEOUT))
    }

    fn offsets(&self, shares: &[Arc<Share>]) -> KafkaResult<TopicPartitionList> {
        let mut offsets = TopicPartitionList::new();
        for Share { task, commit, state_end } in shares.iter().map(Arc::as_ref) {
            let mut state = offsets.add_partition(&self.state_topic, *task as i32);
            state.set_offset(Offset::Offset(*state_end))?;
            if let Some(address) = &self.settings.advertised {
                state.set_metadata(address);
            }
            let exchange = self.exchange_topic.as_ref().zip(commit.exchange_offset);
            let exchange = exchange.map(|(topic, offset)| (topic, *task as i32, offset));
            let sources = commit.offsets.iter().map(|(topic, partition, offset)| (topic, *partition, *offset));
            for (topic, partition, offset) in sources.chain(exchange) {
                let mut element = offsets.add_partition(topic, partition);
                element.set_offset(Offset::Offset(offset))?;
                element.set_metadata(OFFSET_MARK);
            }
        }
        Ok(offsets)
    }

    /// State and messages, in waves, after each of which everything has been delivered.
    fn send_stored(&self, shares: &[Arc<Share>], deadline: Instant) -> KafkaResult<()> {
        let mut by_partition: HashMap<(&str, usize), Vec<&[u8]>> = HashMap::new();
        for Share { task, commit, .. } in shares.iter().map(Arc::as_ref) {
            let own = by_partition.entry((&self.state_topic, *task)).or_default();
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
                    self.producer.send(BaseRecord::to(topic).partition(partition as i32).payload(record))?;
                }
            }
            self.producer.flush(deadline)?;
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
            self.producer.send(dead_letter::record(topic, letter, topology, self.room_in(topic)))
        })
    }

    /// For one record's key, value and headers.
    fn room_in(&self, topic: &str) -> usize {
        self.limits
            .get(topic)
            .map_or(self.max_bytes, |&limit| limit.min(self.max_bytes))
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
                return producer.send(BaseRecord { key, payload, partition, headers, ..BaseRecord::to(topic) });
            }
            let cause = format!("a record of {bytes} bytes does not fit in `{topic}` (see `max.message.bytes`)");
            self.logger.warn(format_args!("sink `{name}`: {cause}; its start goes to the dead letters"));
            producer.send(dead_letter::too_large(&self.dead_letter_topic, name, payload.or(key), &cause))
        })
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
