//! How a task that this instance has been given comes to run.

use super::machine::Port;
use super::state_log::{Found, StateLog};
use super::warm_copy::CopyHandle;
use super::{CancelToken, Config, Machine, ReadEffect, RunError};
use crate::checkpoint::Layout;
use crate::data::Offset;
use crate::plan::stages::PhysicalPlan;
use crate::task::{Recall, Restored, Task, TaskLoop};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Instant;

/// Names one start of a task. After a failed commit a task starts again in the same epoch, while the thread that had it
/// before may still be sending events.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct JobId(pub(super) u64);

/// One start of a task. Its driver runs the machine of `restore`, and then the `TaskLoop` that results.
#[derive(Clone)]
pub struct TaskJob {
    pub id: JobId,
    pub task: usize,
    pub layout: Layout,
    /// The task is lost: stop at once.
    pub abandon: CancelToken,
    /// Stop after a last checkpoint.
    pub finish: CancelToken,
    pub(super) physical: Arc<PhysicalPlan>,
    pub(super) config: Arc<Config>,
    pub(super) incarnation: u64,
    pub(super) copy: Option<Arc<CopyHandle>>,
}

pub struct RestoredTask {
    pub task_loop: TaskLoop,
    pub from: Restored,
    /// Where its state partition ends.
    pub state_end: Offset,
}

impl TaskJob {
    /// Is cancelled when the task is to read no more, for either reason.
    pub fn interrupted(&self) -> CancelToken {
        CancelToken::any_of(&[&self.abandon, &self.finish])
    }

    /// Ends with `None` if the group has another layout by now.
    pub fn restore(&self, now: Instant) -> Machine<ReadEffect, Infallible, Result<Option<RestoredTask>, RunError>> {
        let job = self.clone();
        Machine::new(now, async move |port| job.read_and_rebuild(&port).await)
    }

    /// For `TaskEffect::Recall`.
    pub fn recall(&self, recall: Recall, now: Instant) -> Machine<ReadEffect, Infallible, Result<Task, RunError>> {
        let job = self.clone();
        Machine::new(now, async move |port| {
            let stop = job.interrupted();
            let options = job.config.task_options(job.incarnation);
            let log = StateLog::new(&port, &job.config.group, &stop);
            log.recall(&job.physical, (job.task, job.layout), options, recall).await
        })
    }

    async fn read_and_rebuild(&self, port: &Port<ReadEffect>) -> Result<Option<RestoredTask>, RunError> {
        let Self { task: number, config, .. } = self;
        let began = port.now();
        let stop = self.interrupted();
        let log = StateLog::new(port, &config.group, &stop);
        let mut copy = match &self.copy {
            Some(handle) => handle.take(port, &stop).await?,
            None => None,
        };
        let state_end = log.await_earlier_owners(*number).await?;
        if let Some(behind) = copy {
            copy = behind.catch_up(port, &log).await?;
        }
        let options = config.task_options(self.incarnation);
        let asked_emit_from = options.emit_from;
        let is_from_copy = copy.is_some();
        let (mut task, from) = match copy {
            Some(copy) => log.finish_rebuilding(*number, copy.replay).await?,
            None => {
                let Found::State(stored) = log.state(*number, Some(self.layout)).await? else { return Ok(None) };
                log.rebuild(&self.physical, *number, options, *stored).await?
            }
        };

        if *number == 0 && config.emit_from.is_some() && task.emit_from() != asked_emit_from {
            tracing::info!("--emit-from is kept from the group's first start, so this one has no effect");
        }
        if from.is_first_start() {
            tracing::info!("task {number} started");
        } else if is_from_copy {
            tracing::info!("task {number} restored from this standby's copy in {:.2?}", port.since(began));
        } else {
            tracing::info!("task {number} restored from {from} in {:.2?}", port.since(began));
        }
        if let Some(ends) = &config.drain_ends {
            task.drain_to(ends.clone());
        }
        Ok(Some(RestoredTask {
            task_loop: TaskLoop::restored(task, config.checkpoint_interval, state_end),
            from,
            state_end,
        }))
    }
}
