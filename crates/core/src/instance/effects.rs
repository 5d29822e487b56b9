//! All that an instance can ask of its driver, and all that the driver tells it.
//!
//! A driver deals with outages itself: unless an effect says otherwise, it tries again until Kafka answers, refuses, or
//! the machine's stop token is cancelled.

use super::topics::TopicPartition;
use super::{FollowJob, JobId, NewLayout, Outcome, Reply, RunError, SettleJob, TaskJob, Transaction, TransactionId};
use crate::data::Offset;
use crate::lang::expr::time::Start;
use crate::plan::Plan;
use crate::task::{Commit, Report, Task};
use std::any::Any;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

/// The reply to an effect that can fail.
pub type Answer<T> = Reply<Result<T, RunError>>;

pub enum Effect {
    Read(ReadEffect),
    Group(GroupEffect),
    Admin(AdminEffect),
    /// Takes a new epoch of a transactional id, which ends any transaction that an earlier one left open. The answer is
    /// how long a transaction can take at most and still succeed.
    OpenProducer(ProducerSpec, Answer<Duration>),
    /// Must not wait for a transaction that is being written. That may go on by itself.
    CloseProducer,
    /// Runs its machine on the producer, in the background. It ends in `Event::Transacted`.
    Transact(Transaction),
    /// Restores a task and runs it, in the background. It sends `Event::Task`.
    StartTask(TaskJob),
    /// Tells a task that the commit which it handed over is in, and where its state partition now ends.
    AcknowledgeCommit(JobId, Offset),
    /// The task's `abandon` token is cancelled, and nothing more is wanted of it.
    ForgetTask(JobId),
    /// Runs its machine in the background. It ends in `Event::Settled`.
    Settle(SettleJob),
    /// Runs its machine in the background. It sends no event.
    Follow(FollowJob),
    Report(Report),
}

pub enum Event {
    Task(JobId, TaskEvent),
    Transacted(TransactionId, Result<Outcome, RunError>),
    Settled(Result<Option<NewLayout>, RunError>),
}

pub enum TaskEvent {
    /// With the offset at which its state partition ends.
    Restored(Offset),
    /// It hands over no other until this one is acknowledged.
    Commit(Box<Commit>),
    Report(Report),
    Exited(Result<TaskExit, RunError>),
}

pub enum TaskExit {
    /// A drain is complete or a stop was asked for, and everything is committed.
    Finished,
    /// The group has another layout by now.
    Superseded,
}

pub struct ProducerSpec {
    pub transactional_id: String,
    /// After this long, the broker aborts an open transaction.
    pub transaction_timeout: Duration,
    /// Whose sinks it writes.
    pub plan: Arc<Plan>,
    /// The number of tasks, which names the exchange topic.
    pub tasks: usize,
}

/// Reads offsets and records, as a `read_committed` consumer that is no member of the group.
pub enum ReadEffect {
    /// One try at the group's committed offsets in these partitions.
    GroupOffsets(Vec<TopicPartition>, Answer<GroupOffsets>),
    /// From a partition's first offset to where its first open transaction begins, or to its end if it has none.
    StableRange(TopicPartition, Answer<Range<Offset>>),
    /// Where each partition ends, counting the records of open transactions.
    TrueEnds(Vec<TopicPartition>, Answer<Vec<Offset>>),
    /// The first committed record at or after an offset.
    Fetch(TopicPartition, Offset, Answer<Fetched>),
    /// The names of all topics that this user may see.
    Topics(Answer<Vec<String>>),
    /// Waits for a source topic to exist, and finds where each of its partitions is to be read from.
    FirstOffsets(String, Start, Answer<Vec<Offset>>),
    /// Gives a warming task its sources' records until it has drained. Those that have been deleted are passed over.
    Drain(Box<Task>, Answer<Box<Task>>),
    /// Nothing more will be read for now.
    Close,
}

pub enum GroupOffsets {
    /// In the order of the partitions.
    Stable(Vec<Option<Offset>>),
    /// The broker withholds them while a transaction that has sent any of them is open. A driver may not be able to
    /// tell that from an outage, so it gives the error that it got.
    Withheld(String),
}

pub enum Fetched {
    Record {
        offset: Offset,
        value: Vec<u8>,
    },
    /// There is none before the first open transaction.
    End,
    /// The offset has been deleted.
    Trimmed,
}

/// An instance is at most one member of its consumer group at a time.
pub enum GroupEffect {
    /// Makes a member, with an instance id if it is static. It enters the group at its first `Subscribe`.
    Join(Option<String>, Answer<()>),
    /// Replaces the member's subscription.
    Subscribe(Vec<String>, Answer<()>),
    /// What has happened since the last poll. The group takes a `Revoked` as agreed to once it is told here.
    Poll(Answer<Vec<GroupEvent>>),
    /// The member's id and generation as they now are. `None` if it has been dropped from the group.
    Prove(Reply<Option<Proof>>),
    Leave,
    /// Needs no member.
    CountMembers(Answer<usize>),
}

pub enum GroupEvent {
    /// These come on top of what the member has. There may be none.
    Assigned(Vec<TopicPartition>),
    Revoked(Vec<TopicPartition>),
    /// The member has nothing any more.
    Lost,
    /// Another member holds this one's instance id, so this one will never be let in.
    ShutOut,
}

/// A member's id and generation, in the driver's own form. With it, a broker can refuse a former owner's transaction.
pub struct Proof(pub Box<dyn Any + Send>);

pub enum AdminEffect {
    /// Gives the internal topics a partition for each of this many tasks.
    PrepareTasks(usize, Answer<()>),
    /// Fails if the state topic is not the one that it was at the start. Going on with another would write all output
    /// again.
    ConfirmStateTopic(Answer<()>),
    /// Fails if Kafka or the registry would refuse this instance's topology anything.
    Preflight(Answer<()>),
    /// One try. `None` if Kafka did not answer.
    TopicExists(String, Reply<Option<bool>>),
    /// Deletes each partition's records before an offset, in the background. A failure only costs disk.
    Trim(Vec<(TopicPartition, Offset)>),
}

impl From<ReadEffect> for Effect {
    fn from(effect: ReadEffect) -> Self {
        Effect::Read(effect)
    }
}

impl From<GroupEffect> for Effect {
    fn from(effect: GroupEffect) -> Self {
        Effect::Group(effect)
    }
}

impl From<AdminEffect> for Effect {
    fn from(effect: AdminEffect) -> Self {
        Effect::Admin(effect)
    }
}
