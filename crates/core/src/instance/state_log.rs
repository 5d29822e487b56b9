//! Reads what a group has stored.
//!
//! An owner that has lost its task may have had its offsets accepted just before, and can then still commit until its
//! transaction times out. A restore before that is settled would miss its last checkpoint, and write its output again.
//! So `settled_state` waits twice: for the group's offset, and then for the state partition.

use super::machine::Port;
use super::topics::{self, TopicPartition};
use super::{CancelToken, Damage, Fetched, GroupOffsets, ReadEffect, RunError, Throttle};
use crate::checkpoint::{Corrupt, Layout, LogReader, SnapshotPlace, StateRecord, StoredState, Tail};
use crate::data::{Offset, Phase};
use crate::plan::Plan;
use crate::plan::stages::PhysicalPlan;
use crate::task::{JournalReplay, Position, Recall, Restored, Task, TaskOptions};
use crate::time::Timeline;
use std::ops::{ControlFlow, Range};
use std::sync::Arc;
use std::time::{Duration, Instant};

const CANNOT_RESTORE: &str = "cannot restore before the last owner's transaction has ended, and will keep trying";
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(50);
/// A shorter wait for a transaction is routine.
const WARN_AFTER: Duration = Duration::from_secs(2);
/// The longest timeout that inphase gives a transaction by default.
const HANGING_AFTER: Duration = Duration::from_secs(60);

pub(super) enum Found {
    Nothing,
    State(Box<StoredState>),
    /// The partition is of another layout than was asked for.
    Superseded,
}

#[derive(PartialEq, Eq)]
enum Read {
    ToTheEnd,
    /// Its first offset was trimmed away, or a later one was before it got there.
    OvertakenByTrim,
}

/// Tells now and then how far a long step of a restore has come.
struct ProgressLog {
    task: usize,
    step: &'static str,
    told_at: Instant,
}

impl ProgressLog {
    fn show(&mut self, now: Instant, done: u64, all: u64) {
        if now.saturating_duration_since(self.told_at) >= Duration::from_secs(1) {
            let percent = done.saturating_mul(100) / all.max(done).max(1);
            tracing::info!("restoring task {}: {}, {percent}%", self.task, self.step);
            self.told_at = now;
        }
    }
}

/// One wait for another producer's transaction.
struct Waiting {
    began: Instant,
    warnings: Throttle,
}

impl Waiting {
    fn is_warning_due(&mut self, now: Instant) -> bool {
        now.saturating_duration_since(self.began) >= WARN_AFTER && self.warnings.is_open(now)
    }
}

fn warn_of_open_transaction((topic, number): &TopicPartition, offset: Offset, waited: Duration) {
    if waited < HANGING_AFTER {
        tracing::warn!("{CANNOT_RESTORE}: it is open at offset {offset} of partition {number} of `{topic}`");
    } else {
        tracing::warn!(
            "it seems that a transaction is hanging at offset {offset} of partition {number} of `{topic}`, which only \
             Kafka can end. It may have been committed, so read docs/operating/troubleshooting.md before \
             you abort it"
        );
    }
}

pub(super) struct StateLog<'a, Effect: From<ReadEffect>, Event> {
    port: &'a Port<Effect, Event>,
    stop: &'a CancelToken,
    topic: String,
}

impl<Effect: From<ReadEffect>, Event> Drop for StateLog<'_, Effect, Event> {
    fn drop(&mut self) {
        self.port.emit(ReadEffect::Close);
    }
}

impl<'a, Effect: From<ReadEffect>, Event> StateLog<'a, Effect, Event> {
    pub fn new(port: &'a Port<Effect, Event>, group: &str, stop: &'a CancelToken) -> Self {
        Self { port, stop, topic: topics::state_topic(group) }
    }

    pub fn partition(&self, task: usize) -> TopicPartition {
        (self.topic.clone(), task as i32)
    }

    /// A task's state once no earlier owner can add to it, and where its partition ends.
    pub async fn settled_state(&self, task: usize, wanted: Option<Layout>) -> Result<(Found, Offset), RunError> {
        let end = self.await_earlier_owners(task).await?;
        Ok((self.state(task, wanted).await?, end))
    }

    /// Waits until none can add to the task's partition, and gives where that ends.
    pub async fn await_earlier_owners(&self, task: usize) -> Result<Offset, RunError> {
        let partition = self.partition(task);
        // A transaction that is past the fence may have no record in the partition yet. Only its offset shows it.
        self.await_group_offsets(std::slice::from_ref(&partition)).await?;
        // Its end reaches the partitions one by one, so the offsets' may have it before the state's does.
        let end = self.await_stable_end(&partition).await?;
        Ok(end)
    }

    async fn await_group_offsets(&self, partitions: &[TopicPartition]) -> Result<Vec<Option<Offset>>, RunError> {
        let mut waiting = self.begin_waiting();
        loop {
            match self.port.ask(|reply| ReadEffect::GroupOffsets(partitions.to_vec(), reply)).await? {
                GroupOffsets::Stable(offsets) => return Ok(offsets),
                GroupOffsets::Withheld(cause) if waiting.is_warning_due(self.port.now()) => {
                    tracing::warn!("{CANNOT_RESTORE}: {cause}");
                }
                GroupOffsets::Withheld(_) => self.port.sleep(ASK_AGAIN_AFTER, self.stop).await?,
            }
        }
    }

    /// A committed reader stops at the first open transaction, so this waits until it can reach the true end.
    async fn await_stable_end(&self, partition: &TopicPartition) -> Result<Offset, RunError> {
        let end = self.true_end(partition).await?;
        let mut waiting = self.begin_waiting();
        loop {
            let stable = self.stable_range(partition).await?.end;
            if stable >= end {
                return Ok(end);
            }
            if waiting.is_warning_due(self.port.now()) {
                warn_of_open_transaction(partition, stable, self.port.since(waiting.began));
            }
            self.port.sleep(ASK_AGAIN_AFTER, self.stop).await?;
        }
    }

    fn begin_waiting(&self) -> Waiting {
        Waiting { began: self.port.now(), warnings: Throttle::default() }
    }

    async fn stable_range(&self, partition: &TopicPartition) -> Result<Range<Offset>, RunError> {
        self.port.ask(|reply| ReadEffect::StableRange(partition.clone(), reply)).await
    }

    async fn true_end(&self, partition: &TopicPartition) -> Result<Offset, RunError> {
        Ok(self.port.ask(|reply| ReadEffect::TrueEnds(vec![partition.clone()], reply)).await?[0])
    }

    /// Visits the committed records from an offset on.
    async fn read(
        &self,
        partition: &TopicPartition,
        from: Offset,
        mut visit: impl FnMut(Offset, &[u8]) -> Result<(), Corrupt>,
    ) -> Result<Read, RunError> {
        self.read_until(partition, from, |offset, value| visit(offset, value).map(ControlFlow::Continue)).await
    }

    /// As `read`, but `visit` may say that it has seen enough.
    async fn read_until(
        &self,
        partition: &TopicPartition,
        mut from: Offset,
        mut visit: impl FnMut(Offset, &[u8]) -> Result<ControlFlow<()>, Corrupt>,
    ) -> Result<Read, RunError> {
        let (topic, number) = partition;
        loop {
            match self.port.ask(|reply| ReadEffect::Fetch(partition.clone(), from, reply)).await? {
                Fetched::Record { offset, value } => {
                    let damage = |what| Damage::corrupt_at(topic, *number as usize, offset, what);
                    if visit(offset, &value).map_err(damage)?.is_break() {
                        return Ok(Read::ToTheEnd);
                    }
                    from = offset + 1;
                }
                Fetched::End => return Ok(Read::ToTheEnd),
                Fetched::Trimmed => return Ok(Read::OvertakenByTrim),
            }
        }
    }

    /// A task's partition as it now stands, unless it is of another layout than `wanted`.
    pub async fn state(&self, task: usize, wanted: Option<Layout>) -> Result<Found, RunError> {
        let partition = self.partition(task);
        loop {
            let tail = self.tail(&partition).await?;
            let Range { start, end } = self.stable_range(&partition).await?;
            let start = if let Tail::Base(_, base) = tail { base.offset.clamp(start, end.max(start)) } else { start };
            let mut log = LogReader::new(tail);
            let mut progress = ProgressLog { task, step: "reading its state", told_at: self.port.now() };
            let mut read_to = start;
            let push = |offset: Offset, value: &[u8]| {
                read_to = offset + 1;
                progress.show(self.port.now(), offset.since(start) as u64, end.since(start) as u64);
                log.push(value)
            };
            let is_overtaken_by_trim =
                start < end && self.read(&partition, start, push).await? == Read::OvertakenByTrim;
            if is_overtaken_by_trim {
                continue;
            }
            if log.layout().is_some_and(|layout| Some(layout) != wanted) {
                return Ok(Found::Superseded);
            }
            let damage = match log.finish() {
                Ok(Some(stored)) => return Ok(Found::State(Box::new(stored.having_read_to(read_to)))),
                Ok(None) if start == Offset::ZERO && wanted.is_none() => return Ok(Found::Nothing),
                Ok(None) => Damage::new(
                    &self.topic,
                    task,
                    "its records have all been deleted. To start afresh, use `inphase reset`",
                ),
                Err(what) => Damage::corrupt(&self.topic, task, what),
            };
            // An owner may have trimmed for a snapshot whose transaction this partition did not yet show as ended.
            let has_more_by_now =
                self.await_stable_end(&partition).await? > end || self.tail(&partition).await? != tail;
            if !has_more_by_now {
                return Err(damage.into());
            }
        }
    }

    /// The group's layout, from the last records that tell of it. Only a restore can be sure that it still holds.
    pub async fn layout(&self) -> Result<Option<Layout>, RunError> {
        let note = |layout: &mut Option<Layout>, value: &[u8]| {
            StateRecord::layout(value).map(|told| *layout = told.or(*layout))
        };
        self.read_tail(&self.partition(0), || None, note, Option::is_some).await
    }

    /// How far a group has come that may still be running. `None` if it has another layout by now.
    pub async fn position(&self, layout: Layout, plan: &Arc<Plan>) -> Result<Option<Position>, RunError> {
        let physical = PhysicalPlan::new(plan, layout.tasks);
        let mut frontier = Phase::MAX;
        let mut timeline = Timeline::default();
        let mut offsets = Vec::new();
        let mut drained_to = Phase::MIN;
        for task in 0..layout.tasks {
            let new = || LogReader::new(Tail::LastSnapshot);
            let log = self.read_tail(&self.partition(task), new, LogReader::push, LogReader::has_ending).await?;
            let end = log.last_ending(layout, &physical).map_err(|what| Damage::corrupt(&self.topic, task, what))?;
            let Some(end) = end else {
                // If it is rather that the partition is damaged, this says how.
                return self.state(task, Some(layout)).await.map(|_| None);
            };
            frontier = end.progress.frontiers.into_iter().fold(frontier, Phase::min);
            timeline.merge(&end.timeline, plan.topology.phase);
            drained_to = drained_to.max(end.progress.reading.drained_to);
            offsets.extend(end.progress.reading.offsets);
        }
        if offsets.iter().any(|offset| offset.source >= plan.topology.sources.len()) {
            return Err(Damage::corrupt(&self.topic, 0, Corrupt::new("an offset of an unknown source")).into());
        }
        Ok(Some(Position::new(plan, [frontier, drained_to], &timeline, offsets)))
    }

    async fn tail(&self, partition: &TopicPartition) -> Result<Tail, RunError> {
        self.read_tail(partition, || Tail::Unknown, Tail::follow, |tail| *tail != Tail::Unknown).await
    }

    /// Reads ever more of a partition's last records, until what `note` makes of them `is_enough`.
    async fn read_tail<T>(
        &self,
        partition: &TopicPartition,
        new: impl Fn() -> T,
        note: impl Fn(&mut T, &[u8]) -> Result<(), Corrupt>,
        is_enough: impl Fn(&T) -> bool,
    ) -> Result<T, RunError> {
        let mut span: i64 = 8;
        loop {
            let Range { start, end } = self.stable_range(partition).await?;
            if start >= end {
                return Ok(new());
            }
            let from = start.max(end - span);
            let mut found = new();
            let is_whole = self.read(partition, from, |_, value| note(&mut found, value)).await? == Read::ToTheEnd;
            if is_whole && (is_enough(&found) || from == start) {
                return Ok(found);
            }
            span = span.saturating_mul(8);
        }
    }

    /// The plan of a layout. `None` if that is no longer the group's.
    pub async fn plan(&self, layout: Layout) -> Result<Option<Arc<Plan>>, RunError> {
        let Found::State(stored) = self.state(0, Some(layout)).await? else { return Ok(None) };
        Ok(Some(stored.plan().map_err(|what| Damage::corrupt(&self.topic, 0, what))?))
    }

    /// Rebuilds a task from its snapshot and journal.
    pub async fn rebuild(
        &self,
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        stored: StoredState,
    ) -> Result<(Task, Restored), RunError> {
        let replay = self.replay(physical, number, options, stored, None).await?;
        self.finish_rebuilding(number, replay).await
    }

    pub async fn finish_rebuilding(&self, number: usize, replay: JournalReplay) -> Result<(Task, Restored), RunError> {
        let (task, restored) = replay.finish().map_err(|what| Damage::corrupt(&self.topic, number, what))?;
        if restored.has_diverged {
            tracing::warn!(
                "the journal of task {number} now gives other output than when it was written, as it can after an \
                 upgrade. The sinks that differ write their present rows and alerts again"
            );
        }
        self.warn_of_moved_offsets(&task).await?;
        Ok((task, restored))
    }

    /// Restores a running task once more, for it to go back.
    pub async fn recall(
        &self,
        physical: &Arc<PhysicalPlan>,
        (number, layout): (usize, Layout),
        options: TaskOptions,
        Recall { base, last_marker, uncommitted, stop_at }: Recall,
    ) -> Result<Task, RunError> {
        let partition = self.partition(number);
        let damage = |what| Damage::corrupt(&self.topic, number, what);
        // The last commit is in, but the partition may not show that yet.
        self.await_stable_end(&partition).await?;
        let mut log = LogReader::new(Tail::Base(layout.epoch, base));
        let start = self.stable_range(&partition).await?.start.max(base.offset);
        // If a trim overtakes this, the task has another owner by now. Then the snapshot or some entries are missing.
        self.read(&partition, start, |_, value| log.push(value)).await?;
        uncommitted.iter().try_for_each(|record| log.push(&record.0)).map_err(damage)?;
        let stored = log.finish().map_err(damage)?.and_then(|stored| stored.up_to(last_marker));
        let stored = stored.ok_or_else(|| damage(Corrupt::new("less of its journal than was written")))?;
        Ok(self.replay(physical, number, options, stored, stop_at).await?.finish().map_err(damage)?.0)
    }

    /// A snapshot of a task that may be running, and its journal as far as `last_marker` or else to the end. `None` if
    /// they are not whole, as after a trim.
    pub async fn stretch(
        &self,
        (number, layout): (usize, Layout),
        base: SnapshotPlace,
        last_marker: Option<u64>,
    ) -> Result<Option<StoredState>, RunError> {
        let partition = self.partition(number);
        let mut log = LogReader::new(Tail::Base(layout.epoch, base));
        let start = self.stable_range(&partition).await?.start.max(base.offset);
        let push = |_, value: &[u8]| {
            log.push(value)?;
            let has_enough = last_marker.is_some_and(|marker| log.reaches(marker));
            Ok(if has_enough { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        let is_whole = self.read_until(&partition, start, push).await? == Read::ToTheEnd;
        Ok(log.finish().ok().flatten().filter(|_| is_whole))
    }

    /// Loads the snapshot, and replays every entry.
    pub async fn replay(
        &self,
        physical: &Arc<PhysicalPlan>,
        number: usize,
        options: TaskOptions,
        stored: StoredState,
        stop_at: Option<Phase>,
    ) -> Result<JournalReplay, RunError> {
        let damage = |what| Damage::corrupt(&self.topic, number, what);
        let mut progress = ProgressLog { task: number, step: "replaying its journal", told_at: self.port.now() };
        let mut replay = JournalReplay::begin_up_to(physical, number, options, stored, stop_at).map_err(damage)?;
        while !replay.is_done() {
            replay.check_memory()?;
            replay.replay_next().map_err(damage)?;
            // A long journal takes minutes, so the clock and the stop token are looked at after each entry.
            self.port.wait(Duration::ZERO).await;
            self.stop.check()?;
            let (done, all) = replay.progress();
            progress.show(self.port.now(), done as u64, all as u64);
        }
        Ok(replay)
    }

    /// The state alone says where to read. Whoever has moved the group's offsets expects otherwise.
    async fn warn_of_moved_offsets(&self, task: &Task) -> Result<(), RunError> {
        let partitions: Vec<_> = task.positions().map(|(topic, number, _)| (topic.to_string(), number)).collect();
        if partitions.is_empty() {
            return Ok(());
        }
        let mut moves = Vec::new();
        for ((topic, number, own), offset) in task.positions().zip(self.await_group_offsets(&partitions).await?) {
            if let Some(offset) = offset.filter(|&offset| offset != own) {
                moves.push(format!("partition {number} of `{topic}` from {own} to {offset}"));
            }
        }
        if !moves.is_empty() {
            tracing::warn!(
                "the group's offsets were moved ({}). That has no effect, since the state goes with the old ones. \
                 To read from elsewhere, stop the group, run `inphase reset`, and start it with --start",
                moves.join(", ")
            );
        }
        Ok(())
    }

    /// Gives a restored task all that was sent to it through the exchange topic.
    pub async fn receive_all(&self, topic: &str, task: &mut Task) -> Result<(), RunError> {
        let number = task.number();
        let partition = (topic.to_string(), number as i32);
        let end = self.await_stable_end(&partition).await?;
        let from = task.exchange_position().unwrap_or(Offset::ZERO);
        let receive = |offset, value: &[u8]| task.receive(offset, value);
        if from == end || self.read(&partition, from, receive).await? == Read::ToTheEnd {
            return Ok(());
        }
        Err(Damage::lost_messages(topic, number, from).into())
    }
}
