//! Writes the commits of some tasks as one Kafka transaction, behind the fence.
//!
//! The fence is the group's offsets. A broker takes them only from a member of the group's current generation, so the
//! transaction of an instance that has lost a task fails before it has written anything.

use super::machine::Port;
use super::topics::TopicPartition;
use super::{Answer, Effect, Instance, Machine, ProducerSpec, Proof, Reply, RunError};
use crate::data::Offset;
use crate::task::Commit;
use anyhow::anyhow;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The metadata of every offset that inphase commits outside its state topic. It tells our groups from other people's.
pub const OFFSET_MARK: &str = "inphase";

/// One task's part of a transaction.
pub struct TaskCommit {
    pub task: usize,
    pub commit: Commit,
    /// Where its state partition ended after its last commit.
    pub state_end: Offset,
}

pub struct OffsetCommit {
    pub partition: TopicPartition,
    pub offset: Offset,
    pub metadata: String,
}

/// By task: the offsets that its state records got in one transaction.
pub type StateOffsets = BTreeMap<usize, Range<Offset>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TransactionId(u64);

pub enum Outcome {
    Committed(StateOffsets),
    /// Surely not committed, for this reason. It may be sent again.
    Aborted(String),
    /// Committed or not: only a restore can tell, with a new producer.
    Unknown(String),
}

/// Why a step of a transaction failed. A driver tells the kinds apart by their error codes.
pub struct TransactionFailure {
    pub cause: String,
    /// The transaction has not been committed, and the producer can still abort it.
    pub is_abortable: bool,
    /// No new try and no new producer can help, as when an ACL is missing.
    pub is_fatal: bool,
}

/// The steps of a transaction. A driver tries each only until the transaction's timeout.
pub enum ProducerEffect {
    Begin(Reply<Result<(), TransactionFailure>>),
    SendOffsets(Vec<OffsetCommit>, Proof, Reply<Result<(), TransactionFailure>>),
    /// Sends the sink records, dead letters, state and messages, and waits until all are delivered.
    SendRecords(Vec<Arc<TaskCommit>>, Reply<Result<StateOffsets, TransactionFailure>>),
    Commit(Reply<Result<(), TransactionFailure>>),
    /// The answer is whether it succeeded.
    Abort(Reply<bool>),
    /// Whether a request to end this transaction got no answer, even if it was sent again and answered then.
    HasUnansweredEnd(Reply<bool>),
    /// Replaces the producer with one of a newer epoch. The answer is whether the broker gave one.
    RenewEpoch(Answer<bool>),
}

pub struct Transaction {
    pub id: TransactionId,
    offsets: Vec<OffsetCommit>,
    commits: Vec<Arc<TaskCommit>>,
    proof: Proof,
}

impl Transaction {
    pub fn into_machine(self, now: Instant) -> Machine<ProducerEffect, Infallible, Result<Outcome, RunError>> {
        Machine::new(now, async move |port| self.write(&port).await)
    }

    async fn write(self, port: &Port<ProducerEffect>) -> Result<Outcome, RunError> {
        let outcome = match self.commit(port).await {
            Ok(offsets) => Outcome::Committed(offsets),
            Err(failure) => abort(port, failure).await?,
        };
        if matches!(outcome, Outcome::Unknown(_)) || !port.ask(ProducerEffect::HasUnansweredEnd).await {
            return Ok(outcome);
        }
        // Without KIP-890 a broker cannot tell which transaction a request is meant for. The unanswered one may yet
        // arrive, and would commit half of the next transaction unless that has a newer epoch.
        //
        // The epoch is taken now, and not at the next write. If this producer is given up meanwhile, its new epoch may
        // fence the instance's next producer, and it must then have nothing left to write.
        tracing::warn!("the broker did not answer the end of a transaction at first, so a new producer takes over");
        let is_renewed = port.ask(ProducerEffect::RenewEpoch).await?;
        Ok(if is_renewed { outcome } else { Outcome::Unknown("the new producer got no epoch".into()) })
    }

    async fn commit(self, port: &Port<ProducerEffect>) -> Result<StateOffsets, TransactionFailure> {
        let Self { offsets, commits, proof, .. } = self;
        port.ask(ProducerEffect::Begin).await?;
        // The offsets go first, so that no record of ours is open in a log unless a new owner's restore waits for it.
        port.ask(|reply| ProducerEffect::SendOffsets(offsets, proof, reply)).await?;
        let state_offsets = port.ask(|reply| ProducerEffect::SendRecords(commits, reply)).await?;
        port.ask(ProducerEffect::Commit).await?;
        Ok(state_offsets)
    }
}

/// Even a fatal failure is aborted if it can be, so that readers need not wait for the transaction to time out.
async fn abort(port: &Port<ProducerEffect>, failure: TransactionFailure) -> Result<Outcome, RunError> {
    let is_aborted = failure.is_abortable && port.ask(ProducerEffect::Abort).await;
    match failure {
        TransactionFailure { cause, is_fatal: true, .. } => Err(anyhow!(cause).into()),
        TransactionFailure { cause, .. } if is_aborted => Ok(Outcome::Aborted(cause)),
        TransactionFailure { cause, .. } => Ok(Outcome::Unknown(cause)),
    }
}

/// The instance's hold on its driver's transactional producer. Dropping it closes the producer.
///
/// A transaction that is still being written then is safe. It has only the proof of its own time, the next producer with
/// its id fences it, and a restore waits for it to end.
pub(super) struct Producer<'a> {
    instance: &'a Instance,
    exchange_topic: Option<String>,
    /// After this long, a transaction will not succeed.
    pub timeout: Duration,
}

impl<'a> Producer<'a> {
    pub async fn open(instance: &'a Instance, spec: ProducerSpec) -> Result<Self, RunError> {
        let exchange_topic = instance.config.exchange_topic(spec.tasks);
        let timeout = instance.port.ask(|reply| Effect::OpenProducer(spec, reply)).await?;
        Ok(Self { instance, exchange_topic, timeout })
    }

    /// Starts to write the commits as one transaction.
    pub fn begin(&self, commits: Vec<Arc<TaskCommit>>, proof: Proof) -> TransactionId {
        let id = TransactionId(self.instance.new_id());
        let offsets = commits.iter().flat_map(|commit| self.offsets_of(commit)).collect();
        self.instance.port.emit(Effect::Transact(Transaction { id, offsets, commits, proof }));
        id
    }

    /// The first is in the task's state partition. Every commit has that one, so a restore knows which to wait for. The
    /// others are only for tools that show lag.
    fn offsets_of(&self, TaskCommit { task, commit, state_end }: &TaskCommit) -> Vec<OffsetCommit> {
        let config = &self.instance.config;
        let own_partition = *task as i32;
        let mut offsets = vec![OffsetCommit {
            partition: (config.state_topic(), own_partition),
            offset: *state_end,
            metadata: config.advertised.clone().unwrap_or_default(),
        }];
        let marked = |topic: &String, number: i32, offset: Offset| OffsetCommit {
            partition: (topic.clone(), number),
            offset,
            metadata: OFFSET_MARK.into(),
        };
        offsets.extend(commit.offsets.iter().map(|(topic, number, offset)| marked(topic, *number, *offset)));
        if let (Some(topic), Some(offset)) = (&self.exchange_topic, commit.exchange_offset) {
            offsets.push(marked(topic, own_partition, offset));
        }
        offsets
    }
}

impl Drop for Producer<'_> {
    fn drop(&mut self) {
        self.instance.port.emit(Effect::CloseProducer);
    }
}
