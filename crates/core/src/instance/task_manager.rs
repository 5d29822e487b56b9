//! The tasks that this instance owns, and one stream of transactions for all their commits.
//! A task that stays through a rebalance keeps running.

use super::lifecycle::Deployment;
use super::membership::Member;
use super::transaction::Producer;
use super::truncator::LogTruncator;
use super::warm_copy::CopyHandle;
use super::{
    AssignmentEpoch, CancelToken, Damage, Effect, Event, Instance, JobId, Outcome, POLL_EVERY, RunError, StateOffsets,
    TaskCommit, TaskEvent, TaskExit, TaskJob, TransactionId,
};
use crate::data::Offset;
use crate::task::{Activity, Commit, Committed, Report};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A commit that takes this long is told of, and the instance is not ready meanwhile.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// A commit is given up after this long if a stop was asked for, well within the time that supervisors allow.
const STOP_TIMEOUT: Duration = Duration::from_secs(12);
const MAX_RETRY_BACK_OFF: Duration = Duration::from_millis(500);
/// Smaller ones are routine, and not worth a line in the log.
const LARGE_SNAPSHOT_BYTES: usize = 256 << 20;

/// Why the instance has no task any more.
pub(super) enum End {
    Finished,
    TasksLost,
    /// The group has another layout by now.
    Superseded,
    /// The last commit may or may not be in, for this reason.
    CommitFailed(String),
}

/// The snapshot that a task began last.
struct SnapshotUpload {
    began: Instant,
    commits: usize,
    bytes: usize,
}

/// The manager's view of one task. Dropping it abandons the task.
struct TaskHandle {
    job: JobId,
    epoch: AssignmentEpoch,
    abandon: CancelToken,
    /// Where its state partition ends. `None` until it is restored.
    state_end: Option<Offset>,
    /// With the time of its handover. It is kept until it is committed, so that a refused transaction costs no restore.
    uncommitted: Option<(Arc<TaskCommit>, Instant)>,
    snapshot: Option<SnapshotUpload>,
    /// What the task exited with, while the group is being asked whether this instance still owns it.
    suspected: Option<anyhow::Error>,
}

impl TaskHandle {
    fn hand_over(&mut self, task: usize, commit: Commit, now: Instant) {
        let state_end = self.state_end.unwrap_or(Offset::ZERO);
        self.uncommitted = Some((Arc::new(TaskCommit { task, commit, state_end }), now));
    }

    fn committed(&mut self, TaskCommit { task, commit, .. }: &TaskCommit, at: Range<Offset>, now: Instant) {
        self.uncommitted = None;
        self.state_end = self.state_end.max(Some(at.end));
        if commit.begins_snapshot {
            self.snapshot = Some(SnapshotUpload { began: now, commits: 0, bytes: 0 });
        }
        let Some(upload) = &mut self.snapshot else { return };
        upload.commits += 1;
        upload.bytes += commit.state.iter().map(|record| record.0.len()).sum::<usize>();
        if let Some(SnapshotUpload { began, commits, bytes }) = self.snapshot.take_if(|_| commit.ends_snapshot)
            && bytes >= LARGE_SNAPSHOT_BYTES
        {
            tracing::info!(
                "task {task} wrote a snapshot: {} MB with the journal meanwhile, in {commits} commits and {:.1?}",
                bytes / 1_000_000,
                now.saturating_duration_since(began)
            );
        }
    }
}

impl Drop for TaskHandle {
    fn drop(&mut self) {
        self.abandon.cancel();
    }
}

struct InFlightTransaction {
    id: TransactionId,
    commits: Vec<Arc<TaskCommit>>,
    began: Instant,
}

struct TaskManager<'a> {
    instance: &'a Instance,
    deployment: &'a Deployment,
    producer: &'a Producer<'a>,
    truncator: LogTruncator<'a>,
    tasks: BTreeMap<usize, TaskHandle>,
    /// For the first task that starts.
    copy: Option<CopyHandle>,
    /// Is cancelled by a stop, or when a task has seen the whole group's drain complete.
    finish: CancelToken,
    in_flight: Option<InFlightTransaction>,
    /// No transaction begins before this time.
    retry_at: Instant,
    /// Why the last transaction was aborted, unless one has been committed since.
    abort_cause: Option<String>,
    activity: Option<Activity>,
}

/// Runs for as long as the instance has any task.
pub(super) async fn run_tasks(
    instance: &Instance,
    deployment: &Deployment,
    member: &mut Member<'_>,
    producer: &Producer<'_>,
    copy: Option<CopyHandle>,
) -> Result<End, RunError> {
    let mut manager = TaskManager {
        instance,
        deployment,
        producer,
        truncator: LogTruncator::new(instance),
        tasks: BTreeMap::new(),
        copy,
        finish: CancelToken::any_of(&[&instance.stop]),
        in_flight: None,
        retry_at: instance.port.now(),
        abort_cause: None,
        activity: None,
    };
    loop {
        #[cfg(test)]
        manager.check_invariants();
        if let Some(end) = manager.turn(member).await? {
            return Ok(end);
        }
    }
}

impl Drop for TaskManager<'_> {
    fn drop(&mut self) {
        self.instance.report_activity(Activity::Connecting);
        while let Some(&task) = self.tasks.keys().next() {
            self.revoke_task(task);
        }
    }
}

impl TaskManager<'_> {
    async fn turn(&mut self, member: &mut Member<'_>) -> Result<Option<End>, RunError> {
        member.poll().await?;
        self.follow_assignment(member);
        if self.tasks.is_empty() {
            return Ok(Some(if self.finish.is_cancelled() { End::Finished } else { End::TasksLost }));
        }
        self.begin_transaction(member).await;
        self.truncator.trim_if_due();

        self.instance.port.wait(POLL_EVERY).await;
        for event in self.instance.port.take_events() {
            let end = match event {
                Event::Task(job, event) => self.on_task_event(job, event)?,
                Event::Transacted(id, outcome) => self.on_outcome(id, outcome)?,
                Event::Settled(_) => None,
            };
            if end.is_some() {
                return Ok(end);
            }
        }
        Ok(self.check_timeouts())
    }

    fn follow_assignment(&mut self, member: &Member<'_>) {
        let mut owned = self.deployment.tasks_of(member);
        let is_lost = |(task, handle): &(&usize, &TaskHandle)| owned.get(task) != Some(&handle.epoch);
        let lost: Vec<usize> = self.tasks.iter().filter(is_lost).map(|(&task, _)| task).collect();
        for &task in &lost {
            tracing::info!(
                "gave up task {task}, in a rebalance or by being out of touch with Kafka; its next owner goes on from \
                 the last commit"
            );
            self.revoke_task(task);
        }
        owned.retain(|task, _| !self.tasks.contains_key(task) && !self.finish.is_cancelled());
        if !lost.is_empty() || !owned.is_empty() {
            self.instance.report(Report::Rebalanced);
        }
        for (task, epoch) in owned {
            self.start_task(task, epoch);
        }
    }

    fn start_task(&mut self, task: usize, epoch: AssignmentEpoch) {
        let job = JobId(self.instance.new_id());
        let abandon = CancelToken::default();
        self.instance.port.emit(Effect::StartTask(TaskJob {
            id: job,
            task,
            layout: self.deployment.layout,
            abandon: abandon.clone(),
            finish: self.finish.clone(),
            physical: self.deployment.physical.clone(),
            config: self.instance.config.clone(),
            incarnation: self.instance.random(),
            copy: self.copy.take().map(Arc::new),
        }));
        let handle =
            TaskHandle { job, epoch, abandon, state_end: None, uncommitted: None, snapshot: None, suspected: None };
        self.tasks.insert(task, handle);
    }

    fn revoke_task(&mut self, task: usize) {
        if let Some(handle) = self.tasks.remove(&task) {
            self.instance.port.emit(Effect::ForgetTask(handle.job));
            self.instance.report(Report::Ended(task));
        }
    }

    fn on_task_event(&mut self, job: JobId, event: TaskEvent) -> Result<Option<End>, RunError> {
        let now = self.instance.port.now();
        let Some((&task, handle)) = self.tasks.iter_mut().find(|(_, handle)| handle.job == job) else {
            return Ok(None);
        };
        match event {
            TaskEvent::Restored(state_end) => handle.state_end = Some(state_end),
            TaskEvent::Commit(commit) => handle.hand_over(task, *commit, now),
            TaskEvent::Report(report) => self.instance.report(report),
            TaskEvent::Exited(Ok(TaskExit::Finished)) => {
                self.revoke_task(task);
                self.finish.cancel();
            }
            TaskEvent::Exited(Ok(TaskExit::Superseded)) => return Ok(Some(End::Superseded)),
            TaskEvent::Exited(Err(RunError::Stopped)) => self.revoke_task(task),
            // A new owner may have read on and trimmed, or changed the layout. If so, an empty commit fails at the fence.
            TaskEvent::Exited(Err(RunError::Failed(error))) if error.is::<Damage>() && handle.state_end.is_some() => {
                handle.suspected = Some(error);
                handle.hand_over(task, Commit::default(), now);
            }
            TaskEvent::Exited(Err(failure)) => return Err(failure),
        }
        Ok(None)
    }

    async fn begin_transaction(&mut self, member: &Member<'_>) {
        if self.in_flight.is_some() || self.instance.port.now() < self.retry_at {
            return;
        }
        let ready =
            self.tasks.values().filter_map(|handle| Some((handle.epoch, handle.uncommitted.as_ref()?.0.clone())));
        let (epochs, commits): (Vec<_>, Vec<_>) = ready.unzip();
        if !commits.is_empty()
            && let Some(proof) = member.proof_of(&epochs).await
        {
            let id = self.producer.begin(commits.clone(), proof);
            self.in_flight = Some(InFlightTransaction { id, commits, began: self.instance.port.now() });
        }
    }

    fn on_outcome(&mut self, id: TransactionId, outcome: Result<Outcome, RunError>) -> Result<Option<End>, RunError> {
        let Some(transaction) = self.in_flight.take_if(|transaction| transaction.id == id) else { return Ok(None) };
        match outcome? {
            Outcome::Committed(offsets) => self.on_committed(&transaction, &offsets)?,
            // To send it again could write it twice, and to go on without it could lose it.
            Outcome::Unknown(cause) => return Ok(Some(End::CommitFailed(cause))),
            // Any rebalance can cause one, even if the tasks stay here.
            Outcome::Aborted(cause) => {
                self.instance.report(Report::Aborted);
                self.abort_cause = Some(cause);
                self.retry_at = self.instance.port.now() + MAX_RETRY_BACK_OFF.min(self.longest_wait() / 4);
            }
        }
        Ok(None)
    }

    fn on_committed(&mut self, transaction: &InFlightTransaction, offsets: &StateOffsets) -> Result<(), RunError> {
        let Instance { port, config, .. } = self.instance;
        let commits = transaction.commits.iter().map(|written| &written.commit);
        self.instance.report(Report::Committed(Committed::of(commits, port.since(transaction.began))));
        self.abort_cause = None;
        for written in &transaction.commits {
            let TaskCommit { task, commit, .. } = &**written;
            // The task may have been lost meanwhile, and even given back.
            let is_awaited = |handle: &&mut TaskHandle| {
                handle.uncommitted.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, written))
            };
            let Some(handle) = self.tasks.get_mut(task).filter(is_awaited) else { continue };
            if let Some(damage) = handle.suspected.take() {
                return Err(damage.into());
            }
            let state_offsets = offsets.get(task).cloned().unwrap_or_default();
            handle.committed(written, state_offsets, port.now());
            if let Some(offset) = commit.state_offset.filter(|&offset| offset > Offset::ZERO) {
                self.truncator.release_before((config.state_topic(), *task as i32), offset);
            }
            if let Some((topic, offset)) =
                config.exchange_topic(self.deployment.layout.tasks).zip(commit.exchange_offset)
            {
                self.truncator.release_before((topic, *task as i32), offset);
            }
            port.emit(Effect::AcknowledgeCommit(handle.job, handle.state_end.unwrap_or_default()));
            if !commit.views.is_empty() {
                self.instance.report(Report::Views(*task, commit.views.clone()));
            }
        }
        Ok(())
    }

    /// How long the oldest commit that is not yet in has been waiting.
    fn longest_wait(&self) -> Duration {
        let handovers = self.tasks.values().filter_map(|handle| Some(handle.uncommitted.as_ref()?.1));
        let oldest = handovers.chain(self.in_flight.as_ref().map(|transaction| transaction.began)).min();
        oldest.map_or(Duration::ZERO, |since| self.instance.port.since(since))
    }

    fn check_timeouts(&mut self) -> Option<End> {
        let waited = self.longest_wait();
        let cause = self.abort_cause.as_deref().unwrap_or("Kafka does not answer");
        let timeout = if self.instance.stop.is_cancelled() { STOP_TIMEOUT } else { self.producer.timeout };
        if waited >= timeout {
            return Some(End::CommitFailed(cause.into()));
        }
        let activity = if waited >= STALLED_AFTER {
            Activity::Stalled
        } else if self.tasks.values().any(|handle| handle.state_end.is_none()) {
            Activity::Restoring
        } else {
            Activity::Running
        };
        if self.activity.replace(activity) != Some(activity) {
            if activity == Activity::Stalled {
                tracing::warn!("a commit has been waiting for {STALLED_AFTER:?}, and all output with it: {cause}");
            }
            self.instance.report_activity(activity);
        }
        None
    }
}

#[cfg(test)]
impl TaskManager<'_> {
    fn check_invariants(&self) {
        for (&task, handle) in &self.tasks {
            assert!(task < self.deployment.layout.tasks && !handle.abandon.is_cancelled());
            if let Some((uncommitted, _)) = &handle.uncommitted {
                assert!(uncommitted.task == task && handle.state_end.is_some(), "a commit before a restore");
            }
            assert!(handle.suspected.is_none() || handle.uncommitted.is_some(), "the group is not asked about damage");
            let trim = handle.uncommitted.as_ref().and_then(|(uncommitted, _)| uncommitted.commit.state_offset);
            assert!(trim <= handle.state_end, "a trim would go past the end");
        }
    }
}
