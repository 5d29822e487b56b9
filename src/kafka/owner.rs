//! One tenure of the task: starts its worker, and sees each of its commits through while polling the group.

use super::client::{Flag, Halt};
use super::committer::Committer;
use super::group::{Group, Role, Tenure};
use super::topics::Admin;
use super::transaction::Outcome;
use super::{Instance, POLL_EVERY, worker};
use crate::task::{Commit, Report, Stage};
use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use std::ops::Range;
use std::sync::Arc;
use std::thread::Thread;
use std::time::{Duration, Instant};

/// A commit that takes this long is told of, and the instance is not ready meanwhile.
const STALLED_AFTER: Duration = Duration::from_secs(5);
/// And it is given up after this long if a stop was asked for, well within the time that supervisors allow.
const STOPPING_PATIENCE: Duration = Duration::from_secs(12);

pub enum End {
    Finished,
    TaskLost,
    /// The last commit may or may not be in.
    CommitFailed(String),
}

pub struct Owner<'a> {
    instance: &'a Instance<'a>,
    group: &'a Group,
    admin: Option<&'a Admin>,
    committer: Committer,
    tenure: Tenure,
    state_end: i64,
    /// The offset of the first state record that the snapshot now being written needs.
    snapshot_start: i64,
}

impl<'a> Owner<'a> {
    pub fn new(
        instance: &'a Instance<'a>,
        group: &'a Group,
        admin: Option<&'a Admin>,
        committer: Committer,
        tenure: Tenure,
    ) -> Self {
        Self { instance, group, admin, committer, tenure, state_end: 0, snapshot_start: 0 }
    }

    pub fn serve(mut self) -> Result<End, Halt> {
        let ((commits, to_write), (written, committed)) =
            (crossbeam_channel::bounded(1), crossbeam_channel::bounded(1));
        let (instance, abandon) = (self.instance, Flag::default());
        let link = worker::Link { commits, committed, abandon: abandon.clone() };
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().name("task".into()).stack_size(crate::STACK_BYTES);
            let worker = worker.spawn_scoped(scope, move || worker::work(instance, &link))?;
            let end = self.commit_all(&to_write, &written, worker.thread());
            abandon.raise();
            worker.thread().unpark();
            match (end?, worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))) {
                (End::Finished, Err(halt)) => Err(halt),
                (end, _) => Ok(end),
            }
        })
    }

    fn is_owner(&self) -> Result<bool> {
        Ok(self.group.poll()? == Role::Owner(self.tenure))
    }

    fn commit_all(&mut self, commits: &Receiver<(Commit, i64)>, written: &Sender<()>, worker: &Thread) -> Result<End> {
        while self.is_owner()? {
            let (commit, restored_end) = match commits.recv_timeout(POLL_EVERY) {
                Ok((commit, restored_end)) => (Arc::new(commit), restored_end),
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Ok(End::Finished),
            };
            self.state_end = self.state_end.max(restored_end);
            let began = Instant::now();
            match self.commit(&commit, began)? {
                Ok(offsets) => {
                    (self.instance.report)(Report::committed(&commit, began.elapsed()));
                    self.note_state(&commit, offsets);
                }
                Err(end) => return Ok(end),
            }
            _ = written.send(());
            worker.unpark();
        }
        Ok(End::TaskLost)
    }

    /// Gives the offsets of its state records once it is committed.
    fn commit(&self, commit: &Arc<Commit>, began: Instant) -> Result<Result<Range<i64>, End>> {
        let (mut is_writing, mut is_stalled, mut trouble) = (false, false, "Kafka does not answer".to_string());
        loop {
            if !is_writing && let Some(proof) = self.group.proof_of(self.tenure) {
                self.committer.begin(commit, proof, self.state_end);
                is_writing = true;
            }
            match self.committer.outcome(POLL_EVERY)? {
                Some(Outcome::Committed(offsets)) => return Ok(Ok(offsets)),
                Some(Outcome::Unknown(error)) => return Ok(Err(End::CommitFailed(error.to_string()))),
                // Any rebalance can cause one, even if the task stays here.
                Some(Outcome::Aborted(error)) => {
                    (self.instance.report)(Report::Aborted);
                    (is_writing, trouble) = (false, error.to_string());
                    std::thread::sleep((began.elapsed() / 4).min(Duration::from_millis(500)));
                }
                None => {}
            }
            if !self.is_owner()? {
                return Ok(Err(End::TaskLost));
            }
            if began.elapsed()
                >= if self.instance.stop.is_raised() { STOPPING_PATIENCE } else { self.committer.patience }
            {
                return Ok(Err(End::CommitFailed(trouble)));
            }
            if began.elapsed() >= STALLED_AFTER && !std::mem::replace(&mut is_stalled, true) {
                tracing::warn!("a commit has been waiting for {STALLED_AFTER:?}, and all output with it: {trouble}");
                (self.instance.report)(Report::Stage(Stage::Stalled));
            }
        }
    }

    fn note_state(&mut self, commit: &Commit, offsets: Range<i64>) {
        self.state_end = self.state_end.max(offsets.end);
        if commit.begins_snapshot {
            self.snapshot_start = offsets.start;
        }
        if let Some(Err(error)) =
            self.admin.filter(|_| commit.ends_snapshot).map(|admin| admin.delete_state_before(self.snapshot_start))
        {
            self.instance
                .logger
                .warn(format_args!("old state was not deleted, and stays until the next snapshot: {error}"));
        }
    }
}
