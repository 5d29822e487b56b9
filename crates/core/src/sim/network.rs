//! Carries out effects on the model of Kafka, through a network that delays requests and loses answers.

use super::kafka::{Fenced, Kafka, Membership, ProducerClient, TransactionNumber};
use super::scenario::{GROUP, Input, SOURCE_TOPIC, Scenario};
use crate::data::{Nanos, Offset};
use crate::instance::topics::{self, TopicPartition};
use crate::instance::{
    Damage, Fetched, GroupOffsets, OffsetCommit, ProducerEffect, Proof, ReadEffect, RunError, StateOffsets, TaskCommit,
    TransactionFailure,
};
use crate::plan::Plan;
use crate::task::Task;
use crate::task::tests::{drain, first_offsets, records};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A transactional producer as its process has it.
pub struct Producer {
    pub client: ProducerClient,
    /// The number of tasks of the layout that it writes.
    pub tasks: usize,
    pub plan: Arc<Plan>,
    pub has_unanswered_end: bool,
}

/// A task's commit whose records have been sent.
pub struct Sent {
    pub transaction: TransactionNumber,
    pub commit: Arc<TaskCommit>,
    pub tasks: usize,
    pub plan: Arc<Plan>,
}

pub struct Network {
    pub kafka: Kafka,
    pub scenario: Scenario,
    pub random: fastrand::Rng,
    /// Since the simulation began.
    pub now: Duration,
    began: Instant,
    pub has_faults: bool,
    /// It stands for the sinks' topics.
    pub sent: Vec<Sent>,
    /// Requests to commit that are still on their way, each with the time of its arrival.
    stray_commits: Vec<(Duration, ProducerClient)>,
}

fn failure(cause: &str, is_abortable: bool) -> TransactionFailure {
    TransactionFailure { cause: cause.into(), is_abortable, is_fatal: false }
}

impl From<Fenced> for TransactionFailure {
    fn from(Fenced: Fenced) -> Self {
        failure("the producer is fenced", false)
    }
}

impl Network {
    pub fn new(seed: u64, input: Input) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut kafka = Kafka::default();
        kafka.topics.ensure(&topics::state_topic(GROUP), 1);
        Self {
            kafka,
            scenario: Scenario::new(seed, input, &mut random),
            random,
            now: Duration::ZERO,
            // Only differences from it are ever used.
            began: Instant::now(),
            has_faults: true,
            sent: Vec::new(),
            stray_commits: Vec::new(),
        }
    }

    pub fn instant(&self) -> Instant {
        self.began + self.now
    }

    pub fn wall_clock(&self) -> Nanos {
        self.scenario.clock + Nanos(self.now.as_nanos() as i64)
    }

    /// True once in so many times, for as long as there are faults.
    pub fn fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.random.u32(..one_in) == 0
    }

    pub fn up_to(&mut self, millis: u64) -> Duration {
        Duration::from_micros(self.random.u64(..=1000 * millis))
    }

    /// How long a request and its answer take.
    pub fn latency(&mut self) -> Duration {
        if self.fault(150) { self.up_to(6000) } else { self.up_to(15) }
    }

    /// Those that arrive by `time`.
    pub fn deliver_stray_commits(&mut self, time: Duration) {
        for (_, producer) in self.stray_commits.extract_if(.., |(arrives_at, _)| *arrives_at <= time) {
            _ = self.kafka.transactions.end(&producer, true);
        }
    }

    pub fn read(&self, effect: ReadEffect) {
        let Kafka { topics, transactions, .. } = &self.kafka;
        match effect {
            ReadEffect::GroupOffsets(partitions, reply) => {
                reply.send(Ok(transactions
                    .stable_offsets(&partitions)
                    .map_or(GroupOffsets::Withheld("unstable".into()), GroupOffsets::Stable)));
            }
            ReadEffect::StableRange(partition, reply) => reply.send(Ok(topics.log(&partition).stable_range())),
            ReadEffect::TrueEnds(partitions, reply) => {
                reply.send(Ok(partitions.iter().map(|partition| topics.log(partition).true_end()).collect()));
            }
            ReadEffect::Fetch(partition, from, reply) => {
                reply.send(Ok(match topics.log(&partition).read(from).map(|mut records| records.next()) {
                    Some(Some((offset, value))) => Fetched::Record { offset, value: value.to_vec() },
                    Some(None) => Fetched::End,
                    None => Fetched::Trimmed,
                }));
            }
            ReadEffect::Topics(reply) => reply.send(Ok(vec!["in".into()])),
            ReadEffect::FirstOffsets(_, start, reply) => {
                let partitions = self.scenario.partitions.iter().enumerate();
                let arrived =
                    partitions.map(|(number, all)| &all[..self.scenario.arrived(number, self.now).0 as usize]);
                reply.send(Ok(first_offsets(&arrived.collect::<Vec<_>>(), start)));
            }
            ReadEffect::Drain(task, reply) => reply.send(Ok(Box::new(drain(*task, &self.scenario.partitions)))),
            ReadEffect::Close => {}
        }
    }

    /// Gives a task some of what is there for it. Returns whether there was anything.
    pub fn feed(&mut self, task: &mut Task) -> Result<bool, RunError> {
        let mut has_found = self.feed_messages(task)?;
        let now = self.wall_clock();
        for (number, all) in self.scenario.partitions.iter().enumerate() {
            if !task.reads(SOURCE_TOPIC, number as i32) {
                continue;
            }
            let id = task.partition(SOURCE_TOPIC, number as i32, |_| Offset::ZERO);
            let end = self.scenario.arrived(number, self.now);
            let from = task.position(id);
            let last = task.drain_end(id).map_or(end, |drain_end| drain_end.min(end));
            if task.wants(id) && from < last {
                let count = self.random.usize(1..12).min(last.since(from) as usize);
                task.ingest(&mut [(id, records(all, from, count))], now)?;
                has_found = true;
            }
            task.heard_of_end(id, end, now);
        }
        Ok(has_found)
    }

    fn feed_messages(&mut self, task: &mut Task) -> Result<bool, RunError> {
        let number = task.number();
        let Some((topic, from)) = topics::exchange_topic(GROUP, task.layout().tasks).zip(task.exchange_position())
        else {
            return Ok(false);
        };
        let log = self.kafka.topics.log(&(topic.clone(), number as i32));
        let mut messages = log.read(from).ok_or_else(|| Damage::lost_messages(&topic, number, from))?.peekable();
        let has_found = messages.peek().is_some();
        for (offset, value) in messages.by_ref().take(self.random.usize(1..12)) {
            task.receive(offset, value).map_err(|what| Damage::corrupt_at(&topic, number, offset, what))?;
        }
        if messages.peek().is_none() {
            task.skip_exchange_to(log.stable_range().end);
        }
        Ok(has_found)
    }

    pub fn write(&mut self, producer: &mut Producer, effect: ProducerEffect) {
        match effect {
            ProducerEffect::Begin(reply) => {
                producer.has_unanswered_end = false;
                reply.send(Ok(()));
            }
            ProducerEffect::SendOffsets(offsets, proof, reply) => {
                reply.send(self.send_offsets(producer, offsets, proof))
            }
            ProducerEffect::SendRecords(commits, reply) => reply.send(self.send_records(producer, commits)),
            ProducerEffect::Commit(reply) => reply.send(self.commit(producer)),
            ProducerEffect::Abort(reply) => reply.send(self.kafka.transactions.end(&producer.client, false).is_ok()),
            ProducerEffect::HasUnansweredEnd(reply) => reply.send(producer.has_unanswered_end),
            ProducerEffect::RenewEpoch(reply) => {
                self.kafka.transactions.renew(&mut producer.client);
                reply.send(Ok(true));
            }
        }
    }

    fn send_offsets(
        &mut self,
        producer: &Producer,
        offsets: Vec<OffsetCommit>,
        proof: Proof,
    ) -> Result<(), TransactionFailure> {
        let transaction = self.kafka.transactions.join(&producer.client, self.now)?;
        if !self.kafka.group.accepts(*proof.0.downcast::<Membership>().unwrap()) {
            return Err(failure("illegal generation", true));
        }
        let offsets = offsets.into_iter().map(|commit| (commit.partition, commit.offset)).collect();
        self.kafka.transactions.add_offsets(transaction, offsets);
        Ok(())
    }

    fn send_records(
        &mut self,
        producer: &Producer,
        commits: Vec<Arc<TaskCommit>>,
    ) -> Result<StateOffsets, TransactionFailure> {
        let mut state_offsets = StateOffsets::new();
        for commit in commits {
            let transaction = self.kafka.transactions.join(&producer.client, self.now)?;
            for record in &commit.commit.state {
                let offset = self.append(transaction, (topics::state_topic(GROUP), commit.task as i32), &record.0);
                state_offsets.entry(commit.task).or_insert(offset..offset).end = offset + 1;
            }
            if self.fault(100) {
                return Err(failure("a record timed out", true));
            }
            // A stray request does its harm if it arrives now, when only some of the records are in.
            self.deliver_stray_commits(self.now + Duration::from_secs(1));
            if self.kafka.transactions.is_committed(transaction) {
                return Err(failure("the transaction has ended", false));
            }
            for (receiver, record) in &commit.commit.messages {
                let topic = topics::exchange_topic(GROUP, producer.tasks).unwrap();
                self.append(transaction, (topic, *receiver as i32), &record.0);
            }
            self.sent.push(Sent { transaction, commit, tasks: producer.tasks, plan: producer.plan.clone() });
        }
        Ok(state_offsets)
    }

    fn append(&mut self, transaction: TransactionNumber, partition: TopicPartition, value: &[u8]) -> Offset {
        self.kafka.transactions.add_partition(transaction, &partition);
        self.kafka.topics.log_mut(&partition).append(transaction, value.to_vec())
    }

    fn commit(&mut self, producer: &mut Producer) -> Result<(), TransactionFailure> {
        if self.fault(60) {
            return Err(failure("the request was lost", false));
        }
        self.kafka.transactions.end(&producer.client, true)?;
        if self.fault(40) {
            return Err(failure("the answer was lost", false));
        }
        if self.fault(20) {
            // That was the request's second copy, and the first is still on its way.
            producer.has_unanswered_end = true;
            let arrives_at = self.now + self.up_to(3000);
            self.stray_commits.push((arrives_at, producer.client.clone()));
        }
        Ok(())
    }
}
