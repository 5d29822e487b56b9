//! Carries out the steps of a transaction, and says by their error codes what a failure means.

use super::producer::Producer;
use super::records::{self, RecordWriter};
use crate::client::{
    FENCED_OFFSET_COMMIT, Logger, NEEDS_KIP_447, REQUEST_TIMEOUT, code_of, explained, is_permanent, retry,
};
use crate::context::Context;
use crate::settings::Settings;
use anyhow::anyhow;
use inphase_core::instance::{
    OffsetCommit, ProducerEffect, ProducerSpec, Proof, RunError, StateOffsets, TaskCommit, TransactionFailure,
};
use rdkafka::consumer::ConsumerGroupMetadata;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use rdkafka::producer::Producer as _;
use rdkafka::{ClientConfig, Offset as Position, TopicPartitionList};
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct Transactor {
    producer: Producer,
    records: RecordWriter,
    /// Past this, the broker has surely aborted a transaction, or has been away for long.
    pub timeout: Duration,
    /// That of the current transaction.
    deadline: Instant,
    /// These three are for the producer's successor.
    settings: Settings,
    config: ClientConfig,
    logger: Logger,
}

fn number_of(config: &ClientConfig, name: &str) -> anyhow::Result<u32> {
    config.get(name).and_then(|text| text.parse().ok()).ok_or_else(|| anyhow!("`{name}` must be written in digits"))
}

impl Transactor {
    /// Creates the topics that it will write, and ends any transaction that an earlier producer with its id left open.
    pub fn open(context: &Context<'_>, spec: ProducerSpec) -> Result<Self, RunError> {
        let Context { settings, logger, stop, topics, .. } = context;
        let ProducerSpec { transactional_id, transaction_timeout, plan, tasks } = spec;
        let mut limits = topics.prepare_outputs(context, &plan)?;
        limits.extend(topics.internal_limits(context, tasks)?);
        let config = settings.producer(&transactional_id, records::max_batch_bytes(&limits), transaction_timeout);
        let timeout = 2 * Duration::from_millis(number_of(&config, "transaction.timeout.ms")?.into());
        let records = RecordWriter {
            encoders: settings.schemas.encoders(&plan.topology, stop)?,
            plan,
            state_topic: settings.state_topic(),
            dead_letter_topic: settings.dead_letter_topic(),
            exchange_topic: settings.exchange_topic(tasks),
            limits,
            max_record_bytes: number_of(&config, "message.max.bytes")? as usize,
            logger: logger.clone(),
        };

        let mut producer = Producer::open(settings, &config, logger)?;
        retry(stop, format_args!("begin transactions as `{transactional_id}`"), || {
            // A producer that a rival has fenced stays so.
            if producer.client().fatal_error().is_some() {
                let fresh = Producer::open(settings, &config, logger);
                producer = fresh.map_err(|error| KafkaError::ClientCreation(error.to_string()))?;
            }
            producer.take_epoch()
        })?;
        let settings = Settings::clone(settings);
        Ok(Self { producer, records, timeout, deadline: Instant::now(), settings, config, logger: logger.clone() })
    }

    pub fn carry_out(&mut self, effect: ProducerEffect) {
        match effect {
            ProducerEffect::Begin(reply) => reply.send(self.begin()),
            ProducerEffect::SendOffsets(offsets, proof, reply) => reply.send(self.send_offsets(&offsets, &proof)),
            ProducerEffect::SendRecords(commits, reply) => reply.send(self.send_records(&commits)),
            ProducerEffect::Commit(reply) => reply.send(self.commit()),
            ProducerEffect::Abort(reply) => reply.send(self.abort().is_ok()),
            ProducerEffect::HasUnansweredEnd(reply) => reply.send(self.producer.observed().unanswered_ends != 0),
            ProducerEffect::RenewEpoch(reply) => reply.send(self.renew_epoch()),
        }
    }

    fn begin(&mut self) -> Result<(), TransactionFailure> {
        *self.producer.observed() = Default::default();
        self.deadline = Instant::now() + self.timeout;
        self.producer.begin_transaction().map_err(|error| self.failure(&error))
    }

    fn send_offsets(&self, offsets: &[OffsetCommit], Proof(proof): &Proof) -> Result<(), TransactionFailure> {
        let metadata: &ConsumerGroupMetadata = proof.downcast_ref().expect("`GroupMember` makes every proof");
        let send = |list| self.persist(|| self.producer.send_offsets_to_transaction(&list, metadata, REQUEST_TIMEOUT));
        offset_list(offsets).and_then(send).map_err(|error| self.failure(&error))?;
        // The start has checked some brokers, but the group's coordinator can move to any.
        if self.producer.observed().offset_commit_version < Some(FENCED_OFFSET_COMMIT) {
            let group = &self.settings.group;
            let cause = format!("the broker that coordinates the group `{group}` is too old: {NEEDS_KIP_447}");
            return Err(TransactionFailure { cause, is_abortable: true, is_fatal: true });
        }
        Ok(())
    }

    fn send_records(&mut self, commits: &[Arc<TaskCommit>]) -> Result<StateOffsets, TransactionFailure> {
        self.records.send(&self.producer, commits, self.deadline).map_err(|error| self.failure(&error))?;
        Ok(std::mem::take(&mut self.producer.observed().state_offsets))
    }

    /// librdkafka refuses it if any record has failed.
    fn commit(&self) -> Result<(), TransactionFailure> {
        self.persist(|| self.producer.commit_transaction(REQUEST_TIMEOUT)).map_err(|error| self.failure(&error))
    }

    fn abort(&self) -> KafkaResult<()> {
        // Undelivered reports would block the abort.
        self.producer.flush(self.deadline)?;
        self.persist(|| self.producer.abort_transaction(REQUEST_TIMEOUT))
    }

    fn renew_epoch(&mut self) -> Result<bool, RunError> {
        self.producer = Producer::open(&self.settings, &self.config, &self.logger)?;
        Ok(self.persist(|| self.producer.take_epoch()).is_ok())
    }

    fn failure(&self, error: &KafkaError) -> TransactionFailure {
        let failed_record = self.producer.observed().first_failure.take();
        let requires_abort = matches!(error, KafkaError::Transaction(error) if error.txn_requires_abort());
        let is_abortable =
            (requires_abort || failed_record.is_some()) && self.producer.client().fatal_error().is_none();
        // The member's own poll tells of a second instance with its id, in better words.
        let is_refusal = |code| is_permanent(code) && code != RDKafkaErrorCode::FencedInstanceId;
        let refusal = match failed_record {
            Some((topic, cause)) if code_of(&cause).is_some_and(is_permanent) => {
                Some(format!("cannot write to the topic `{topic}`: {}", explained(&cause)))
            }
            _ if code_of(error).is_some_and(is_refusal) => Some(format!("cannot commit: {}", explained(error))),
            _ => None,
        };
        let is_fatal = refusal.is_some();
        TransactionFailure { cause: refusal.unwrap_or_else(|| error.to_string()), is_abortable, is_fatal }
    }

    /// Repeats a transactional call for as long as librdkafka says that it may be resumed.
    fn persist(&self, mut call: impl FnMut() -> KafkaResult<()>) -> KafkaResult<()> {
        loop {
            match call() {
                Err(KafkaError::Transaction(error)) if error.is_retriable() && Instant::now() < self.deadline => {
                    std::thread::sleep(Duration::from_millis(10));
                }
                result => return result,
            }
        }
    }
}

fn offset_list(offsets: &[OffsetCommit]) -> KafkaResult<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for OffsetCommit { partition: (topic, number), offset, metadata } in offsets {
        let mut element = list.add_partition(topic, *number);
        element.set_offset(Position::Offset(offset.0))?;
        if !metadata.is_empty() {
            element.set_metadata(metadata);
        }
    }
    Ok(list)
}
