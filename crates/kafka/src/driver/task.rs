//! The thread that has one task. It carries out the effects of the task's restore, and then of its loop.

use super::warnings::Warnings;
use super::{Inbox, drive};
use crate::clock;
use crate::context::Context;
use crate::fetch::{LogReader, Readers, Round};
use crossbeam_channel::Receiver;
use inphase_core::data::Offset;
use inphase_core::instance::{CancelToken, Event, RestoredTask, RunError, TaskEvent, TaskExit, TaskJob};
use inphase_core::task::{Commit, Recall, Report, Restored, Task, TaskEffect, TaskLoop, TaskQuery};
use std::sync::atomic::AtomicBool;
use std::time::{Duration, Instant};

const REPORT_EVERY: Duration = Duration::from_millis(250);
const MAX_WAITING_QUERIES: usize = 64;

/// Where a task's commits and reports go.
pub trait TaskOutput {
    fn hand_over(&mut self, commit: Box<Commit>) -> Result<(), RunError>;
    /// Where the state partition ends, if the commit that was last handed over is in. It says so only once.
    fn acknowledgement(&mut self) -> Option<Offset>;
    /// Restores the task from what it has committed.
    fn recall(&mut self, recall: Recall) -> Result<Task, RunError>;
    fn report(&self, report: Report);
}

/// The output of a task that has an owner, which commits for it.
struct ToInstance<'a> {
    job: &'a TaskJob,
    inbox: &'a Inbox,
    acknowledged: &'a Receiver<Offset>,
    log_reader: LogReader<'a>,
}

impl ToInstance<'_> {
    fn send(&self, event: TaskEvent) {
        self.inbox.send(Event::Task(self.job.id, event));
    }
}

impl TaskOutput for ToInstance<'_> {
    fn hand_over(&mut self, commit: Box<Commit>) -> Result<(), RunError> {
        self.send(TaskEvent::Commit(commit));
        Ok(())
    }

    fn acknowledgement(&mut self) -> Option<Offset> {
        self.acknowledged.try_recv().ok()
    }

    fn recall(&mut self, recall: Recall) -> Result<Task, RunError> {
        drive(self.job.recall(recall, Instant::now()), |effect| self.log_reader.carry_out(effect))
    }

    fn report(&self, report: Report) {
        self.send(TaskEvent::Report(report));
    }
}

pub fn run_job(
    context: &Context<'_>,
    job: &TaskJob,
    inbox: &Inbox,
    acknowledged: &Receiver<Offset>,
    has_warned_of_old_data: &AtomicBool,
) {
    let mut output = ToInstance { job, inbox, acknowledged, log_reader: LogReader::new(context, job.interrupted()) };
    let restored = drive(job.restore(Instant::now()), |effect| output.log_reader.carry_out(effect));
    let exit = restored.and_then(|restored| {
        let Some(RestoredTask { task_loop, from, state_end }) = restored else { return Ok(TaskExit::Superseded) };
        output.send(TaskEvent::Restored(state_end));
        let warnings = Warnings::new(&task_loop.task, Some(has_warned_of_old_data));
        let driver = TaskDriver::start(context, task_loop, from, warnings, &mut output);
        driver.run(&job.abandon, &job.finish).map(|_| TaskExit::Finished)
    });
    output.send(TaskEvent::Exited(exit));
}

/// Why `run_until` has returned.
#[derive(PartialEq, Eq)]
enum Pause {
    Done,
    NeedsReaders,
}

pub struct TaskDriver<'a> {
    context: &'a Context<'a>,
    task_loop: TaskLoop,
    output: &'a mut dyn TaskOutput,
    queries: Receiver<TaskQuery>,
    warnings: Warnings<'a>,
    reported_at: Instant,
}

impl<'a> TaskDriver<'a> {
    /// Reports that the task has started.
    pub fn start(
        context: &'a Context<'a>,
        task_loop: TaskLoop,
        from: Restored,
        warnings: Warnings<'a>,
        output: &'a mut dyn TaskOutput,
    ) -> Self {
        let (ask, queries) = crossbeam_channel::bounded(MAX_WAITING_QUERIES);
        output.report(Report::Started(task_loop.task.number(), from, ask));
        Self { context, task_loop, output, queries, warnings, reported_at: Instant::now() }
    }

    /// `abandon` stops it at once, and `finish` after a last checkpoint.
    pub fn run(mut self, abandon: &CancelToken, finish: &CancelToken) -> Result<Task, RunError> {
        let result = self.run_to_end(abandon, finish);
        self.report_counts();
        result.map(|()| self.task_loop.task)
    }

    fn run_to_end(&mut self, abandon: &CancelToken, finish: &CancelToken) -> Result<(), RunError> {
        // First without readers, which a task that is finishing does not need.
        while self.run_until(None, abandon, finish)? == Pause::NeedsReaders {
            if self.run_with_readers(abandon, finish)? == Pause::Done {
                break;
            }
        }
        Ok(())
    }

    fn run_with_readers(&mut self, abandon: &CancelToken, finish: &CancelToken) -> Result<Pause, RunError> {
        let task = &mut self.task_loop.task;
        let mut readers = Readers::start(self.context, task, &CancelToken::any_of(&[abandon, finish]))?;
        // So that a partition which has already reached the end of a drain is not read.
        task.advance(clock::now());
        self.warnings.forget_watermark_holder();
        self.run_until(Some(&mut readers), abandon, finish)
    }

    /// Carries out the loop's effects until it is done, or wants to read and `readers` will not do.
    fn run_until(
        &mut self,
        mut readers: Option<&mut Readers<'_>>,
        abandon: &CancelToken,
        finish: &CancelToken,
    ) -> Result<Pause, RunError> {
        loop {
            abandon.check()?;
            if finish.is_cancelled() {
                self.task_loop.finish();
            }
            if let Some(state_end) = self.output.acknowledgement() {
                self.task_loop.committed(state_end);
            }
            let now = clock::now();
            match self.task_loop.poll(now) {
                TaskEffect::Read => {
                    let Some(readers) = &mut readers else { return Ok(Pause::NeedsReaders) };
                    match readers.read(&mut self.task_loop.task, now)? {
                        Round::Outdated => return Ok(Pause::NeedsReaders),
                        round => self.task_loop.has_read(round == Round::Found),
                    }
                    self.attend(readers);
                }
                TaskEffect::Commit(commit) => {
                    self.warnings.of_old_data(self.context, &self.task_loop.task, now);
                    self.output.hand_over(commit)?;
                }
                TaskEffect::Recall(recall) => self.task_loop.recalled(self.output.recall(recall)?, clock::now()),
                TaskEffect::Sleep => self.sleep(),
                TaskEffect::Done => return Ok(self.task_loop.task.check_memory().map(|()| Pause::Done)?),
            }
        }
    }

    /// Answers queries, and tells operators how the task is doing.
    fn attend(&mut self, readers: &Readers<'_>) {
        for query in self.queries.try_iter() {
            query(&mut self.task_loop.task);
        }
        if self.reported_at.elapsed() >= REPORT_EVERY {
            self.warnings.of_watermark_holder(self.context, &self.task_loop.task, readers);
            self.report_counts();
        }
    }

    fn report_counts(&mut self) {
        let task = &self.task_loop.task;
        self.output.report(Report::Counts(task.number(), task.counts().into()));
        self.reported_at = Instant::now();
    }

    /// New records, schemas and acknowledgements unpark the thread.
    fn sleep(&self) {
        let quarter = self.context.settings.checkpoint_interval.to_duration() / 4;
        std::thread::park_timeout(quarter.clamp(Duration::from_millis(1), Duration::from_millis(25)));
    }
}
