//! Writes a new layout, under the lock. Its snapshots may take many transactions, but all their manifests are in the
//! last. So the old layout holds, untouched, until the new one holds for every task.

use super::membership::Member;
use super::reconfigure::Change;
use super::transaction::Producer;
use super::{
    AdminEffect, AssignmentEpoch, CancelToken, Effect, Event, Instance, NewLayout, Outcome, POLL_EVERY, ProducerSpec,
    RunError, SettleJob, StateOffsets, TaskCommit, TransactionId,
};
use crate::checkpoint::StateRecord;
use crate::data::Offset;
use crate::plan::Plan;
use crate::task::{Commit, Committed, Report};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

/// 16 MiB.
const CHUNKS_PER_TRANSACTION: usize = 64;
/// A snapshot up to this size goes into the last transaction whole.
const SMALL_SNAPSHOT_BYTES: usize = 1 << 20;
/// Longer than a task's, since the last transaction also holds all the output that was on its way.
const TRANSACTION_TIMEOUT: Duration = Duration::from_secs(60);

/// The ownership of every task of the old layout, and of the state topic's first partition.
pub(super) struct Lock<'m, 'a> {
    pub member: &'m mut Member<'a>,
    pub epochs: Vec<AssignmentEpoch>,
}

/// Cancels a job if the procedure that waits for it ends first.
struct CancelOnDrop(CancelToken);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

struct Migration<'m, 'a> {
    instance: &'a Instance,
    lock: Lock<'m, 'a>,
    change: &'m mut Change,
    /// By task: the first offset of its state partition that the new layout needs.
    starts: BTreeMap<usize, Offset>,
}

#[derive(PartialEq, Eq)]
pub(super) enum Written {
    Committed,
    /// It may not be in: the lock was lost, the stored layout was not the expected one, or Kafka did not answer.
    InDoubt,
}

pub(super) async fn migrate<'m, 'a>(
    instance: &'a Instance,
    lock: Lock<'m, 'a>,
    change: &'m mut Change,
) -> Result<Written, RunError> {
    let Instance { config, port, .. } = instance;
    let began = port.now();
    let Change { tasks, is_for_reset, .. } = *change;
    let old = change.old.clone();
    if !is_for_reset {
        port.ask(|reply| AdminEffect::PrepareTasks(tasks, reply)).await?;
    }
    let mut migration = Migration { instance, lock, change, starts: BTreeMap::new() };
    // Before the restores, which would otherwise wait for the transaction of a migration that was interrupted.
    let mut producer = migration.open_producer(&migration.change.plan).await?;
    let Some(new) = migration.settle().await? else { return Ok(Written::InDoubt) };
    if is_for_reset && new.written.is_empty() {
        return Ok(Written::Committed);
    }
    // The old sinks are touched only if they are owed something: the edit may be the way out of one that is broken.
    if let Some(old) = old.as_ref().filter(|_| !new.written.is_empty()) {
        drop(producer);
        producer = migration.open_producer(&old.plan).await?;
    }
    if migration.write(&producer, new).await? == Written::InDoubt {
        return Ok(Written::InDoubt);
    }

    if old.is_none() {
        let plural = if tasks == 1 { "" } else { "s" };
        tracing::info!("first start of the group `{}`, with {tasks} task{plural}", config.group);
    } else if !is_for_reset {
        tracing::info!("moved the state to the new layout in {:.2?}", port.since(began));
        let needed = migration.starts.iter().map(|(&task, &offset)| ((config.state_topic(), task as i32), offset));
        port.emit(AdminEffect::Trim(needed.collect()));
    }
    Ok(Written::Committed)
}

impl<'a> Migration<'_, 'a> {
    async fn open_producer(&self, plan: &Arc<Plan>) -> Result<Producer<'a>, RunError> {
        let spec = ProducerSpec {
            // One id for all, so that each migration ends the transaction of the one before.
            transactional_id: format!("{}.migration", self.instance.config.group),
            transaction_timeout: TRANSACTION_TIMEOUT,
            plan: plan.clone(),
            tasks: self.change.tasks,
        };
        Producer::open(self.instance, spec).await
    }

    /// Has the new layout prepared in the background, and gives that up if the lock is lost.
    async fn settle(&mut self) -> Result<Option<NewLayout>, RunError> {
        let Instance { port, config, stop, .. } = self.instance;
        let job_stop = CancelOnDrop(CancelToken::any_of(&[stop]));
        port.emit(Effect::Settle(SettleJob {
            stop: job_stop.0.clone(),
            config: config.clone(),
            change: Box::new(Change {
                warmer: self.change.take_warmer(),
                old: self.change.old.clone(),
                plan: self.change.plan.clone(),
                edit: self.change.edit.clone(),
                ..*self.change
            }),
            incarnation: self.instance.random(),
        }));
        loop {
            port.wait(POLL_EVERY).await;
            self.lock.member.poll().await?;
            let has_lock = self.lock.member.holds(&self.lock.epochs);
            if !has_lock {
                job_stop.0.cancel();
            }
            for event in port.take_events() {
                if let Event::Settled(result) = event {
                    // Without the lock, what looks like damage may only be a new owner at work.
                    return if has_lock { result } else { Ok(None) };
                }
            }
        }
    }

    async fn write(&mut self, producer: &Producer<'_>, new: NewLayout) -> Result<Written, RunError> {
        let mut last = Vec::new();
        for (task, (mut upload, commit)) in new.tasks.into_iter().enumerate() {
            // Chunks without any manifest would look like damage, so a first start has only one transaction.
            let is_large = self.change.old.is_some() && upload.bytes > SMALL_SNAPSHOT_BYTES;
            while is_large && upload.has_chunks() {
                let chunks = std::iter::from_fn(|| upload.has_chunks().then(|| upload.next())?);
                let commit = Commit { state: chunks.take(CHUNKS_PER_TRANSACTION).collect(), ..Commit::default() };
                if self.transact(producer, vec![(task, commit)]).await? == Written::InDoubt {
                    return Ok(Written::InDoubt);
                }
            }
            last.push(Commit { state: upload.collect(), ..commit });
        }
        // An instance that still believes in the old layout must find that out in whichever partition it is given.
        for _ in last.len()..self.change.layout().map_or(0, |layout| layout.tasks) {
            last.push(Commit { state: vec![StateRecord::retirement(new.layout)], ..Commit::default() });
        }
        last[0].written = new.written;
        self.transact(producer, last.into_iter().enumerate().collect()).await
    }

    /// What a migration writes is for the old plan's sinks, and whoever watches knows only the new plan's.
    fn in_new_terms(&self, committed: Committed) -> Committed {
        let heir_of = |sink: usize| {
            let name = &self.change.old.as_ref()?.plan.topology.sinks[sink].name;
            self.change.plan.topology.sinks.iter().position(|new| new.name == *name)
        };
        let written =
            committed.written.iter().filter_map(|&(sink, occasion, rows)| Some((heir_of(sink)?, occasion, rows)));
        Committed { written: written.collect(), recent: Vec::new(), ..committed }
    }

    /// Writes each task's commit in one transaction, and tries again if that is aborted.
    async fn transact(&mut self, producer: &Producer<'_>, commits: Vec<(usize, Commit)>) -> Result<Written, RunError> {
        let port = &self.instance.port;
        let of_task = |(task, commit)| Arc::new(TaskCommit { task, commit, state_end: Offset::ZERO });
        let commits: Vec<_> = commits.into_iter().map(of_task).collect();
        let began = port.now();
        let mut in_flight: Option<TransactionId> = None;
        while port.since(began) < producer.timeout {
            port.wait(POLL_EVERY).await;
            self.lock.member.poll().await?;
            let Some(id) = in_flight else {
                self.instance.stop.check()?;
                let Some(proof) = self.lock.member.proof_of(&self.lock.epochs).await else { break };
                in_flight = Some(producer.begin(commits.clone(), proof));
                continue;
            };
            match self.outcome_of(id).transpose()? {
                Some(Outcome::Committed(offsets)) => {
                    let written = commits.iter().map(|written| &written.commit);
                    let committed = Committed::of(written, port.since(began));
                    self.instance.report(Report::Committed(self.in_new_terms(committed)));
                    self.note_starts(offsets);
                    return Ok(Written::Committed);
                }
                Some(Outcome::Unknown(_)) => break,
                Some(Outcome::Aborted(_)) => in_flight = None,
                None => {}
            }
        }
        Ok(Written::InDoubt)
    }

    fn outcome_of(&self, id: TransactionId) -> Option<Result<Outcome, RunError>> {
        self.instance.port.take_events().into_iter().find_map(|event| match event {
            Event::Transacted(ended, outcome) if ended == id => Some(outcome),
            _ => None,
        })
    }

    fn note_starts(&mut self, offsets: StateOffsets) {
        for (task, written) in offsets {
            self.starts.entry(task).or_insert(written.start);
        }
    }
}
