//! Reads the sources' history into a task that builds the state of an edit, and logs how far it has come.

use super::task::{TaskDriver, TaskOutput};
use super::warnings::Warnings;
use crate::context::Context;
use inphase_core::data::{Nanos, Offset};
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::task::{Commit, Recall, Report, Restored, Task, TaskLoop};
use std::cell::Cell;
use std::time::{Duration, Instant};

const LOG_EVERY: Duration = Duration::from_secs(1);

/// Drops each commit, and takes it as in.
struct Progress {
    has_commit: bool,
    /// How many offsets there were to read at the start.
    all: i64,
    logged_at: Cell<Instant>,
}

impl TaskOutput for Progress {
    fn hand_over(&mut self, _: Box<Commit>) -> Result<(), RunError> {
        self.has_commit = true;
        Ok(())
    }

    fn acknowledgement(&mut self) -> Option<Offset> {
        std::mem::take(&mut self.has_commit).then_some(Offset::ZERO)
    }

    fn recall(&mut self, _: Recall) -> Result<Task, RunError> {
        unreachable!("a task that stores nothing makes no corrections")
    }

    fn report(&self, report: Report) {
        if let Report::Counts(_, counts) = report
            && self.logged_at.get().elapsed() >= LOG_EVERY
        {
            let left: i64 = counts.gauges.partitions.iter().filter_map(|partition| partition.lag).sum();
            let percent = 100 * (self.all - left).max(0) / self.all.max(1);
            tracing::info!("warming the edit from the source topics: {percent}% of {} records", self.all);
            self.logged_at.set(Instant::now());
        }
    }
}

pub fn drain(context: &Context<'_>, task: Task, stop: &CancelToken) -> Result<Task, RunError> {
    let all = task.counts().gauges.partitions.iter().filter_map(|partition| partition.lag).sum();
    let mut progress = Progress { has_commit: false, all, logged_at: Cell::new(Instant::now()) };
    let warnings = Warnings::new(&task, None);
    let task_loop = TaskLoop::new(task, Nanos::from_secs(1));
    TaskDriver::start(context, task_loop, Restored::default(), warnings, &mut progress)
        .run(stop, &CancelToken::default())
}
