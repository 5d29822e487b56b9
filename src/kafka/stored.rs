//! Reads what a group has stored.
//!
//! An owner that has lost its task may have had its offsets accepted just before, and can then still commit
//! until its transaction times out. Restoring before that is settled would miss its last checkpoint, and write
//! its output again.

use super::Instance;
use super::client::{
    CancelToken, Logger, REQUEST_TIMEOUT, RunError, Throttle, code_of, explained, is_permanent, retry,
};
use super::connection::Connection;
use anyhow::anyhow;
use inphase_core::checkpoint::{Corrupt, Layout, LogReader, StateRecord, StoredState};
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Plan;
use inphase_core::task::Task;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message, Offset, TopicPartitionList};
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

const SETTLING: &str = "restore before the last owner's transaction has ended";
/// The longest timeout that inphase gives a transaction by default.
const HANGING_AFTER: Duration = Duration::from_secs(60);

pub fn unusable(topic: &str, task: usize, why: impl Display) -> RunError {
    RunError::Failed(anyhow!("the state in partition {task} of `{topic}` cannot be used, and was left as it is: {why}"))
}

pub fn corrupt(topic: &str, task: usize) -> impl Fn(Corrupt) -> RunError {
    move |what| unusable(topic, task, format_args!("it holds {what}"))
}

pub fn at_offset(offset: i64) -> impl Fn(Corrupt) -> Corrupt {
    move |Corrupt(what)| Corrupt(format!("{what}, at offset {offset}"))
}

/// Tells now and then how far a long step of a restore has come.
pub struct Gauge {
    task: usize,
    told_at: Instant,
}

impl Gauge {
    pub fn new(task: usize) -> Self {
        Self { task, told_at: Instant::now() }
    }

    pub fn show(&mut self, step: &str, done: u64, all: u64) {
        if self.told_at.elapsed() >= Duration::from_secs(1) {
            tracing::info!(
                "restoring task {}: {step}, {}%",
                self.task,
                done.saturating_mul(100) / all.max(done).max(1)
            );
            self.told_at = Instant::now();
        }
    }
}

pub enum Found {
    Nothing,
    State(Box<StoredState>),
    /// The partition is of another layout than was asked for.
    Superseded,
}

pub struct Store<'a> {
    instance: &'a Instance<'a>,
    stop: &'a CancelToken,
    topic: String,
    consumer: Connection<BaseConsumer<Logger>>,
}

impl<'a> Store<'a> {
    pub fn open(instance: &'a Instance<'a>, stop: &'a CancelToken) -> Result<Self, RunError> {
        let config = instance.settings.reader(&[("max.partition.fetch.bytes", "8388608")]);
        let consumer = Connection::open(instance.settings, &config, instance.logger.clone())?;
        Ok(Self { instance, stop, topic: instance.settings.state_topic(), consumer })
    }

    /// The first offset, and the last stable one.
    fn range(&self, topic: &str, task: usize) -> Result<(i64, i64), RunError> {
        retry(self.stop, format_args!("find the offsets of `{topic}`"), || {
            self.consumer.fetch_watermarks(topic, task as i32, REQUEST_TIMEOUT)
        })
    }

    /// Visits the committed records from an offset on. False if that offset is gone, or goes meanwhile.
    fn read(
        &self,
        topic: &str,
        task: usize,
        from: i64,
        mut visit: impl FnMut(i64, &[u8]) -> Result<(), Corrupt>,
    ) -> Result<bool, RunError> {
        let mut partition = TopicPartitionList::new();
        partition.add_partition_offset(topic, task as i32, Offset::Offset(from))?;
        self.consumer.assign(&partition)?;
        let is_whole = loop {
            if self.stop.is_cancelled() {
                return Err(RunError::Stopped);
            }
            match self.consumer.poll(Duration::from_millis(100)) {
                Some(Ok(message)) => visit(message.offset(), message.payload().unwrap_or_default())
                    .map_err(at_offset(message.offset()))
                    .map_err(corrupt(topic, task))?,
                Some(Err(KafkaError::PartitionEOF(_))) => break true,
                Some(Err(KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset))) => break false,
                Some(Err(error)) if code_of(&error).is_some_and(is_permanent) => {
                    return Err(anyhow!("cannot read `{topic}`: {}", explained(&error)).into());
                }
                Some(Err(_)) | None => {}
            }
        };
        self.consumer.unassign()?;
        Ok(is_whole)
    }

    /// The layout, from the last records that tell of it. Only a restore can be sure that it still holds.
    pub fn layout(&self) -> Result<Option<Layout>, RunError> {
        let mut span: i64 = 8;
        loop {
            let ((begin, end), mut layout) = (self.range(&self.topic, 0)?, None);
            let from = begin.max(end - span);
            let note = |_, value: &[u8]| StateRecord::layout(value).map(|told| layout = told.or(layout));
            if begin >= end || (self.read(&self.topic, 0, from, note)? && (layout.is_some() || from == begin)) {
                return Ok(layout);
            }
            span = span.saturating_mul(8);
        }
    }

    /// A task's partition as it now stands, unless it is of another layout than `wanted`.
    fn log(&self, task: usize, wanted: Option<Layout>) -> Result<Found, RunError> {
        loop {
            let (begin, end) = self.range(&self.topic, task)?;
            let (mut log, mut gauge) = (LogReader::default(), Gauge::new(task));
            let push = |offset: i64, value: &[u8]| {
                gauge.show("reading its state", (offset - begin) as u64, (end - begin) as u64);
                log.push(value)
            };
            // If not, an owner has only now trimmed what its last snapshot replaced.
            if begin < end && !self.read(&self.topic, task, begin, push)? {
                continue;
            }
            if log.layout().is_some_and(|layout| Some(layout) != wanted) {
                return Ok(Found::Superseded);
            }
            return match log.finish() {
                Ok(Some(stored)) => Ok(Found::State(Box::new(stored))),
                Ok(None) if begin == 0 && wanted.is_none() => Ok(Found::Nothing),
                // An owner has trimmed for a snapshot whose transaction this partition did not yet show as ended.
                _ if self.await_stable_end(&self.topic, task)? > end => continue,
                Err(what) => Err(corrupt(&self.topic, task)(what)),
                Ok(None) => Err(unusable(
                    &self.topic,
                    task,
                    "its records have all been deleted. To start afresh, use `inphase reset`",
                )),
            };
        }
    }

    /// The topology of a layout. `None` if that is no longer the group's.
    pub fn plan(&self, layout: Layout) -> Result<Option<Arc<Plan>>, RunError> {
        let Found::State(stored) = self.log(0, Some(layout))? else { return Ok(None) };
        let topology = Topology::load(stored.topology().map_err(corrupt(&self.topic, 0))?).0;
        let plan = topology.map(Plan::new).filter(|plan| plan.fingerprint() == layout.topology);
        plan.map(Some).ok_or_else(|| unusable(&self.topic, 0, "it holds a topology that is not the one that it names"))
    }

    /// A committed reader's end stops at the first open transaction, so it must catch up with the true end.
    fn await_stable_end(&self, topic: &str, task: usize) -> Result<i64, RunError> {
        let true_end = || self.instance.cluster.edges(&[(topic.into(), task as i32)], Offset::End);
        let end = retry(self.stop, format_args!("find the end of `{topic}`"), true_end)?[0];
        let (began, mut warnings) = (Instant::now(), Throttle::default());
        retry(self.stop, SETTLING, || {
            let (_, stable) = self.consumer.fetch_watermarks(topic, task as i32, REQUEST_TIMEOUT)?;
            if stable < end && began.elapsed() >= HANGING_AFTER && warnings.is_open() {
                tracing::warn!(
                    "it seems that a transaction is hanging at offset {stable} of partition {task} of `{topic}`, which \
                     only Kafka can end. It may have been committed, so read docs/operations.md before you abort it"
                );
            }
            if stable >= end { Ok(end) } else { Err(KafkaError::OffsetFetch(RDKafkaErrorCode::UnstableOffsetCommit)) }
        })
    }

    /// The broker withholds a group's offsets while a transaction that has sent some is open.
    fn group_offsets(&self, partitions: &TopicPartitionList) -> Result<Vec<Offset>, RunError> {
        retry(self.stop, SETTLING, || {
            let answer = self.consumer.committed_offsets(partitions.clone(), REQUEST_TIMEOUT)?;
            answer.elements().iter().map(|element| element.error().map(|()| element.offset())).collect()
        })
    }

    /// A task's state once no earlier owner can add to it, and where its partition ends.
    pub fn state(&self, task: usize, wanted: Option<Layout>) -> Result<(Found, i64), RunError> {
        let mut fence = TopicPartitionList::new();
        fence.add_partition(&self.topic, task as i32);
        self.group_offsets(&fence)?;
        let end = self.await_stable_end(&self.topic, task)?;
        Ok((self.log(task, wanted)?, end))
    }

    /// Gives a restored task all that was sent to it.
    pub fn receive_all(&self, topic: &str, number: usize, task: &mut Task) -> Result<(), RunError> {
        let (end, from) = (self.await_stable_end(topic, number)?, task.exchange_position().unwrap_or(0));
        if from == end || self.read(topic, number, from, |offset, value| task.receive(offset, value))? {
            return Ok(());
        }
        Err(lost_messages(topic, number, from))
    }

    /// The state alone says where to read. Whoever has moved the group's offsets expects otherwise.
    pub fn warn_of_moved_offsets(&self, task: &Task) -> Result<(), RunError> {
        let mut partitions = TopicPartitionList::new();
        task.positions().for_each(|(topic, number, _)| _ = partitions.add_partition(topic, number));
        if partitions.count() == 0 {
            return Ok(());
        }
        let moved =
            task.positions().zip(self.group_offsets(&partitions)?).filter_map(|((topic, number, own), offset)| {
                let Offset::Offset(offset) = offset else { return None };
                (offset != own).then(|| format!("partition {number} of `{topic}` from {own} to {offset}"))
            });
        let moved: Vec<_> = moved.collect();
        if !moved.is_empty() {
            tracing::warn!(
                "the group's offsets were moved ({}). That has no effect, since the state goes with the old ones. \
                 To read from elsewhere, stop the group, run `inphase reset`, and start it with --start",
                moved.join(", ")
            );
        }
        Ok(())
    }
}

pub fn lost_messages(topic: &str, task: usize, offset: i64) -> RunError {
    unusable(
        topic,
        task,
        format_args!("it no longer has offset {offset}, which was not read. To start afresh, use `inphase reset`"),
    )
}
