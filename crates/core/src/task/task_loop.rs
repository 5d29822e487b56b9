//! The one loop that drives a task: read, run, mark, commit. `run`, `--dry-run`, `replay`, a migration and the
//! simulation differ only in how they carry out its effects.

use super::{Commit, MarkerKind, Recall, Task};
use crate::data::{Nanos, Offset};

pub enum TaskEffect {
    /// Give the task whatever records and messages are at hand, without waiting, and then call `has_read`.
    Read,
    /// Make this visible, whole or not at all, and then call `committed`. The task works on meanwhile.
    Commit(Box<Commit>),
    /// Restore this same task from what it has stored, and then call `recalled`.
    Recall(Recall),
    /// There is nothing to do until more can be read, a commit is in, or a moment has passed.
    Sleep,
    /// The last checkpoint is in. `Task::check_memory` says whether the task has stopped for want of memory.
    Done,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum State {
    Reading,
    /// The driver has read, and has or has not found something.
    Running {
        has_found: bool,
    },
    /// The last round had nothing to read or to run.
    Idle,
    /// The marker has been sent whose entry says that the task goes back.
    Rewinding,
    /// The last marker has been sent.
    Closing,
}

pub struct TaskLoop {
    pub task: Task,
    /// How often to commit, in nanoseconds.
    interval: Nanos,
    state: State,
    is_finishing: bool,
    /// One commit is written at a time. Whatever happens meanwhile goes into the next.
    is_committing: bool,
}

impl TaskLoop {
    /// For a task that was restored from a state partition which ends here.
    pub fn restored(task: Task, interval: Nanos, state_end: Offset) -> Self {
        let mut task_loop = Self::new(task, interval);
        task_loop.committed(state_end);
        task_loop
    }

    pub fn new(task: Task, interval: Nanos) -> Self {
        Self { task, interval, state: State::Reading, is_finishing: false, is_committing: false }
    }

    pub fn has_read(&mut self, has_found: bool) {
        self.state = State::Running { has_found };
    }

    /// `state_end` is where the task's state partition now ends.
    pub fn committed(&mut self, state_end: Offset) {
        self.is_committing = false;
        self.task.checkpoints.state_end = state_end;
    }

    pub fn recalled(&mut self, restored: Task, now: Nanos) {
        self.task.go_back(restored, now);
        self.state = State::Reading;
    }

    /// Asks it to read no more, and to end with a last checkpoint. A task that has drained does so by itself.
    pub fn finish(&mut self) {
        self.is_finishing = true;
    }

    /// `now` is the wall clock, in nanoseconds.
    pub fn poll(&mut self, now: Nanos) -> TaskEffect {
        loop {
            if !self.is_committing
                && let Some(commit) = self.task.take_commit()
            {
                self.is_committing = true;
                return TaskEffect::Commit(Box::new(commit));
            }
            match self.state {
                State::Reading if self.is_finishing || self.task.is_drained() || self.task.is_memory_short() => {
                    self.task.mark_last(now);
                    self.state = State::Closing;
                }
                State::Reading if self.task.is_rewinding() => {
                    self.task.mark(MarkerKind::Routine, now);
                    self.state = State::Rewinding;
                }
                State::Reading => return TaskEffect::Read,
                State::Running { has_found } => {
                    self.task.advance(now);
                    if self.task.is_rewinding() {
                        self.state = State::Reading;
                        continue;
                    }
                    self.mark_if_due(now, self.interval);
                    let is_busy = has_found || self.task.wait() || self.task.is_drained();
                    self.state = if is_busy { State::Reading } else { State::Idle };
                }
                State::Idle => {
                    self.state = State::Reading;
                    return TaskEffect::Sleep;
                }
                State::Rewinding if self.is_all_committed() && self.is_finishing => return TaskEffect::Done,
                State::Rewinding if self.is_all_committed() => return TaskEffect::Recall(self.task.recall()),
                State::Rewinding => {
                    if !self.task.finish_oldest() && self.is_committing {
                        return TaskEffect::Sleep;
                    }
                }
                State::Closing if !self.task.is_checkpointing() && !self.is_committing => return TaskEffect::Done,
                State::Closing => {
                    // Only the rest of a snapshot or of a backlog makes a marker due at this interval.
                    self.mark_if_due(now, Nanos::MAX);
                    if !self.task.finish_oldest() && self.is_committing {
                        return TaskEffect::Sleep;
                    }
                }
            }
        }
    }

    fn is_all_committed(&self) -> bool {
        !self.task.checkpoints.has_marker() && !self.is_committing
    }

    fn mark_if_due(&mut self, now: Nanos, interval: Nanos) {
        if !self.is_committing && self.task.is_marker_due(now, interval) {
            self.task.mark(MarkerKind::Routine, now);
        }
    }
}
