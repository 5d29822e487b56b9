//! A trial on real topics: one task that stores nothing, and only reads.

use super::stop_is_success;
use super::task::{TaskDriver, TaskOutput};
use super::warnings::Warnings;
use crate::client::retry;
use crate::context::Context;
use crate::fetch::Sources;
use crate::settings::Settings;
use anyhow::Result;
use inphase_core::data::Offset;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Activity, Commit, Recall, Report, Restored, Task, TaskLoop, TaskOptions};
use std::sync::Arc;

/// Takes each commit as in at once.
struct Preview<'a> {
    report: &'a dyn Fn(Report),
    show: &'a mut dyn FnMut(Commit) -> Result<()>,
    has_shown: bool,
}

impl TaskOutput for Preview<'_> {
    fn hand_over(&mut self, commit: Box<Commit>) -> Result<(), RunError> {
        self.report(Report::Views(0, commit.views.clone()));
        self.has_shown = true;
        Ok((self.show)(*commit)?)
    }

    fn acknowledgement(&mut self) -> Option<Offset> {
        std::mem::take(&mut self.has_shown).then_some(Offset::ZERO)
    }

    fn recall(&mut self, _: Recall) -> Result<Task, RunError> {
        unreachable!("a task that stores nothing makes no corrections")
    }

    fn report(&self, report: Report) {
        (self.report)(report);
    }
}

/// Runs until `stop` is cancelled or a drain is complete. `show` is given what would have been committed.
pub fn dry_run(
    settings: &Settings,
    plan: &Arc<Plan>,
    stop: &CancelToken,
    report: &dyn Fn(Report),
    show: &mut dyn FnMut(Commit) -> Result<()>,
) -> Result<()> {
    let result = run_task(&Context::new(settings, plan, stop)?, &mut Preview { report, show, has_shown: false });
    report(Report::Ended(0));
    stop_is_success(result)
}

fn run_task(context: &Context<'_>, output: &mut Preview<'_>) -> Result<(), RunError> {
    let config = context.config_for_reading()?;
    let physical = PhysicalPlan::new(context.plan, 1);
    let mut task = Task::new(&physical, 0, 0, TaskOptions { checkpoints: None, ..config.task_options(0) });
    set_first_offsets(context, &mut task)?;
    if let Some(ends) = config.drain_ends {
        task.drain_to(ends);
    }
    let report = output.report;
    report(Report::PhysicalPlan(physical));
    let warnings = Warnings::new(&task, None);
    let task_loop = TaskLoop::new(task, config.checkpoint_interval);
    let driver = TaskDriver::start(context, task_loop, Restored::default(), warnings, output);
    report(Report::Activity(Activity::Running));
    driver.run(&CancelToken::default(), context.stop).map(drop)
}

fn set_first_offsets(context: &Context<'_>, task: &mut Task) -> Result<(), RunError> {
    let Context { settings, plan, stop, cluster, .. } = context;
    let partitions = Sources::find(context, task, stop)?.partitions;
    let mut by_source = Vec::new();
    for start in plan.topology.sources.iter().map(|source| source.start.unwrap_or(settings.start)) {
        by_source.push(retry(stop, "find where to start reading", || cluster.first_offsets(&partitions, start))?);
    }
    for (index, (topic, number)) in partitions.iter().enumerate() {
        task.partition(topic, *number, |source| by_source[source][index]);
    }
    Ok(())
}
