//! The tasks that this instance has: a worker for each, and one stream of transactions for all their commits.
//! A task that stays through a rebalance keeps running.

use super::client::{CancelToken, RunError};
use super::cluster::TopicPartition;
use super::committer::Committer;
use super::group::{Group, Tenure};
use super::producer::StateOffsets;
use super::transaction::{Outcome, Share};
use super::worker::{self, Ending, Link, Note};
use super::{Duty, Instance, POLL_EVERY, janitor};
use crossbeam_channel::{Receiver, Select, Sender};
use inphase_core::task::{Activity, Report};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::thread::{Scope, ScopedJoinHandle};
use std::time::{Duration, Instant};

/// A commit that takes this long is told of, and the instance is not ready meanwhile.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// And it is given up after this long if a stop was asked for, well within the time that supervisors allow.
const STOPPING_PATIENCE: Duration = Duration::from_secs(12);

/// Smaller ones are routine, and not worth a line in the log.
const LARGE_SNAPSHOT: usize = 256 << 20;

pub enum End {
    Finished,
    TasksLost,
    Superseded,
    /// The last commit may or may not be in.
    CommitFailed(String),
}

/// One task's worker.
struct Hand<'scope> {
    tenure: Tenure,
    thread: ScopedJoinHandle<'scope, Result<Ending, RunError>>,
    abandon: CancelToken,
    committed: Sender<()>,
    is_restoring: bool,
    /// Kept until it is committed, so that a refused transaction costs no restore.
    waiting: Option<(Arc<Share>, Instant)>,
    state_end: i64,
    /// The offset of the first state record that the snapshot now being written needs.
    snapshot_start: i64,
    /// When that began, and the commits and bytes since.
    upload: (Instant, usize, usize),
}

impl Hand<'_> {
    fn committed(&mut self, Share { task, commit, .. }: &Share, state_offsets: Range<i64>) {
        (self.waiting, self.state_end) = (None, self.state_end.max(state_offsets.end));
        if commit.begins_snapshot {
            (self.snapshot_start, self.upload) = (state_offsets.start, (Instant::now(), 0, 0));
        }
        let (began, commits, bytes) = &mut self.upload;
        (*commits, *bytes) = (*commits + 1, *bytes + commit.state.iter().map(|record| record.0.len()).sum::<usize>());
        if commit.ends_snapshot && *bytes >= LARGE_SNAPSHOT {
            let (megabytes, took) = (*bytes / 1_000_000, began.elapsed());
            tracing::info!(
                "task {task} wrote a snapshot: {megabytes} MB with the journal meanwhile, in {commits} commits and {took:.1?}"
            );
        }
        _ = self.committed.send(());
        self.thread.thread().unpark();
    }
}

/// The transaction that is being written.
struct Flight {
    shares: Vec<(Tenure, Arc<Share>)>,
    began: Instant,
}

struct Crew<'scope, 'env> {
    instance: &'env Instance<'env>,
    duty: &'env Duty,
    group: &'env Group,
    committer: &'env Committer,
    scope: &'scope Scope<'scope, 'env>,
    tell: Sender<(Tenure, Note)>,
    notes: Receiver<(Tenure, Note)>,
    cuts: Sender<(TopicPartition, i64)>,
    hands: BTreeMap<usize, Hand<'scope>>,
    /// Raised by a stop, or when a task has seen the whole group's drain complete.
    finish: CancelToken,
    flight: Option<Flight>,
    not_before: Instant,
    trouble: String,
    activity: Option<Activity>,
}

/// Runs for as long as the instance has any task.
pub fn serve(instance: &Instance<'_>, duty: &Duty, group: &Group, committer: &Committer) -> Result<End, RunError> {
    let ((cuts, to_cut), (tell, notes)) = (crossbeam_channel::unbounded(), crossbeam_channel::unbounded());
    std::thread::scope(|scope| {
        if let Some(admin) = &instance.admin {
            scope.spawn(move || janitor::sweep(instance, admin, duty.state_id, &to_cut));
        }
        let mut crew = Crew {
            instance,
            duty,
            group,
            committer,
            scope,
            tell,
            notes,
            cuts,
            hands: BTreeMap::new(),
            finish: CancelToken::default().or(instance.stop),
            flight: None,
            not_before: Instant::now(),
            trouble: String::new(),
            activity: None,
        };
        loop {
            if let Some(end) = crew.turn()? {
                return Ok(end);
            }
        }
    })
}

impl Drop for Crew<'_, '_> {
    fn drop(&mut self) {
        (self.instance.report)(Report::Activity(Activity::Connecting));
        while let Some(&task) = self.hands.keys().next() {
            self.dismiss(task);
        }
    }
}

impl<'scope> Crew<'scope, '_> {
    fn turn(&mut self) -> Result<Option<End>, RunError> {
        self.group.poll()?;
        self.follow_group()?;
        if self.hands.is_empty() {
            return Ok(Some(if self.finish.is_cancelled() { End::Finished } else { End::TasksLost }));
        }
        self.begin_transaction();

        let mut either = Select::new();
        either.recv(&self.notes);
        either.recv(&self.committer.outcomes);
        _ = either.ready_timeout(POLL_EVERY);
        let ended: Vec<_> =
            self.hands.iter().filter(|(_, hand)| hand.thread.is_finished()).map(|(&task, _)| task).collect();
        self.take_notes();
        for thread in ended.into_iter().filter_map(|task| self.dismiss(task)).collect::<Vec<_>>() {
            match thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)) {
                Ok(Ending::Finished) => self.finish.cancel(),
                Ok(Ending::Superseded) => return Ok(Some(End::Superseded)),
                Err(RunError::Stopped) => {}
                Err(failure) => return Err(failure),
            }
        }

        match self.committer.outcome(Duration::ZERO)? {
            Some(Outcome::Committed(offsets)) => self.committed(&offsets),
            Some(Outcome::Unknown(error)) => return Ok(Some(End::CommitFailed(error.to_string()))),
            // Any rebalance can cause one, even if the tasks stay here.
            Some(Outcome::Aborted(error)) => {
                (self.instance.report)(Report::Aborted);
                (self.flight, self.trouble) = (None, error.to_string());
                self.not_before = Instant::now() + (self.longest_wait() / 4).min(Duration::from_millis(500));
            }
            None => {}
        }
        Ok(self.watch_the_clock())
    }

    fn follow_group(&mut self) -> Result<(), RunError> {
        let tenures = self.duty.tenures(self.group);
        let lost =
            self.hands.iter().filter(|(task, hand)| tenures.get(task) != Some(&hand.tenure)).map(|(&task, _)| task);
        let lost: Vec<_> = lost.collect();
        if !lost.is_empty() || (tenures.len() > self.hands.len() && !self.finish.is_cancelled()) {
            (self.instance.report)(Report::Rebalanced);
        }
        for task in lost {
            tracing::info!(
                "gave up task {task}, in a rebalance or by being out of touch with Kafka; its next owner goes on from the last commit"
            );
            self.dismiss(task);
        }
        for (task, tenure) in tenures {
            if !self.hands.contains_key(&task) && !self.finish.is_cancelled() {
                self.hire(task, tenure)?;
            }
        }
        Ok(())
    }

    fn hire(&mut self, task: usize, tenure: Tenure) -> std::io::Result<()> {
        let (instance, duty, abandon) = (self.instance, self.duty, CancelToken::default());
        let (tell_committed, committed) = crossbeam_channel::unbounded();
        let link = Link {
            task,
            tenure,
            notes: self.tell.clone(),
            committed,
            abandon: abandon.clone(),
            finish: self.finish.clone(),
        };
        let thread = std::thread::Builder::new().name(format!("task-{task}")).stack_size(crate::STACK_BYTES);
        let thread = thread.spawn_scoped(self.scope, move || worker::work(instance, duty, &link))?;
        let hand = Hand {
            tenure,
            thread,
            abandon,
            committed: tell_committed,
            is_restoring: true,
            waiting: None,
            state_end: 0,
            snapshot_start: 0,
            upload: (Instant::now(), 0, 0),
        };
        self.hands.insert(task, hand);
        Ok(())
    }

    /// Does not wait for its thread.
    fn dismiss(&mut self, task: usize) -> Option<ScopedJoinHandle<'scope, Result<Ending, RunError>>> {
        let hand = self.hands.remove(&task)?;
        hand.abandon.cancel();
        hand.thread.thread().unpark();
        (self.instance.report)(Report::Ended(task));
        Some(hand.thread)
    }

    fn take_notes(&mut self) {
        for (tenure, note) in self.notes.try_iter() {
            let Some(hand) = self.hands.values_mut().find(|hand| hand.tenure == tenure) else { continue };
            match note {
                Note::Commit(share) => {
                    hand.state_end = hand.state_end.max(share.state_end);
                    hand.waiting = Some((Arc::new(Share { state_end: hand.state_end, ..share }), Instant::now()));
                }
                Note::Report(report) => {
                    hand.is_restoring = false;
                    (self.instance.report)(report);
                }
            }
        }
    }

    fn begin_transaction(&mut self) {
        if self.flight.is_some() || Instant::now() < self.not_before {
            return;
        }
        let waiting = self.hands.values().filter_map(|hand| Some((hand.tenure, hand.waiting.as_ref()?.0.clone())));
        let (tenures, shares): (Vec<_>, Vec<_>) = waiting.unzip();
        if let Some(proof) = (!shares.is_empty()).then(|| self.group.proof_of(&tenures)).flatten() {
            self.committer.begin(shares.clone(), proof);
            self.flight = Some(Flight { shares: tenures.into_iter().zip(shares).collect(), began: Instant::now() });
        }
    }

    fn committed(&mut self, offsets: &StateOffsets) {
        let Some(Flight { shares, began }) = self.flight.take() else { return };
        let settings = self.instance.settings;
        (self.instance.report)(Report::committed(shares.iter().map(|(_, share)| &share.commit), began.elapsed()));
        self.trouble.clear();
        for (tenure, share) in shares {
            let Share { task, commit, .. } = &*share;
            let Some(hand) = self.hands.get_mut(task).filter(|hand| hand.tenure == tenure) else { continue };
            hand.committed(share.as_ref(), offsets.get(task).cloned().unwrap_or_default());
            if !commit.views.is_empty() {
                (self.instance.report)(Report::Views(*task, commit.views.clone()));
            }
            let state = commit.ends_snapshot.then(|| (settings.state_topic(), hand.snapshot_start));
            let exchange = settings.exchange_topic(self.duty.layout.tasks).zip(commit.exchange_offset);
            state
                .into_iter()
                .chain(exchange)
                .for_each(|(topic, offset)| _ = self.cuts.send(((topic, *task as i32), offset)));
        }
    }

    fn longest_wait(&self) -> Duration {
        let waits = self.hands.values().filter_map(|hand| Some(hand.waiting.as_ref()?.1));
        waits
            .chain(self.flight.as_ref().map(|flight| flight.began))
            .min()
            .map_or(Duration::ZERO, |since| since.elapsed())
    }

    fn watch_the_clock(&mut self) -> Option<End> {
        let waited = self.longest_wait();
        let trouble = if self.trouble.is_empty() { "Kafka does not answer" } else { &self.trouble };
        if waited >= if self.instance.stop.is_cancelled() { STOPPING_PATIENCE } else { self.committer.timeout } {
            return Some(End::CommitFailed(trouble.into()));
        }
        let activity = match self.hands.values().any(|hand| hand.is_restoring) {
            _ if waited >= STALLED_AFTER => Activity::Stalled,
            true => Activity::Restoring,
            false => Activity::Running,
        };
        if self.activity.replace(activity) != Some(activity) {
            if activity == Activity::Stalled {
                tracing::warn!("a commit has been waiting for {STALLED_AFTER:?}, and all output with it: {trouble}");
            }
            (self.instance.report)(Report::Activity(activity));
        }
        None
    }
}
