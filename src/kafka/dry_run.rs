//! A trial on real topics: one task that stores nothing, and only reads.

use super::client::{CancelToken, RunError, retry};
use super::connection::Connection;
use super::readers::{self, Readers, Round};
use super::sources::{News, Sources};
use super::{Instance, POLL_EVERY, Settings};
use crate::clock;
use anyhow::Result;
use crossbeam_channel::Receiver;
use inphase_core::plan::Plan;
use inphase_core::plan::stages::PhysicalPlan;
use inphase_core::task::{Activity, Commit, MarkerKind, Report, Restored, Task, TaskOptions, TaskQuery};
use rdkafka::consumer::BaseConsumer;
use std::sync::Arc;

type Output<'a> = &'a mut dyn FnMut(Commit) -> Result<()>;

/// Runs until `stop` is cancelled or a drain is complete. `output` is given what would have been committed.
pub fn dry_run(
    settings: &Settings,
    plan: &Arc<Plan>,
    stop: &CancelToken,
    report: &(dyn Fn(Report) + Sync),
    output: Output<'_>,
) -> Result<()> {
    let result = trial(Instance::new(settings, plan, stop, report)?, output);
    report(Report::Ended(0));
    match result {
        Ok(()) | Err(RunError::Stopped) => Ok(()),
        Err(RunError::Failed(error)) => Err(error),
    }
}

fn trial(mut instance: Instance<'_>, output: Output<'_>) -> Result<(), RunError> {
    instance.find_sources()?;
    let (instance, Instance { settings, plan, stop, cluster, .. }) = (&instance, &instance);
    let physical = PhysicalPlan::new(plan, 1);
    let mut task = Task::new(&physical, 0, 0, TaskOptions { checkpoints: None, ..instance.task_options(stop) });
    let partitions = Sources::find(instance, &mut task, stop)?.partitions;
    let mut firsts = Vec::new();
    for start in plan.topology.sources.iter().map(|source| source.start.unwrap_or(settings.start)) {
        firsts.push(retry(stop, "find where to start reading", || cluster.first_offsets(&partitions, start))?);
    }
    for (index, (topic, number)) in partitions.iter().enumerate() {
        task.partition(topic, *number, |source| firsts[source][index]);
    }
    instance.drain_ends.iter().for_each(|ends| task.drain_to(ends.clone()));
    let (queries, task_queries) = crossbeam_channel::bounded(64);
    (instance.report)(Report::PhysicalPlan(physical));
    (instance.report)(Report::Started(0, Restored::default(), queries));
    (instance.report)(Report::Activity(Activity::Running));

    while !stop.is_cancelled() && !task.is_drained() {
        let sources = Sources::find(instance, &mut task, stop)?;
        let config = readers::config(settings, sources.partitions.len());
        let consumer: Connection<BaseConsumer<_>> =
            Connection::open(instance.settings, &config, instance.logger.clone())?;
        let mut readers = Readers::start(instance, &consumer, &sources.partitions, None, &mut task, stop)?;
        sources.watch_while(instance, |news| read(instance, &mut task, &mut readers, news, &task_queries, output))?;
    }
    task.mark(MarkerKind::Routine, clock::now());
    while task.finish_oldest() {}
    Ok(show(instance, &mut task, output)?)
}

fn read(
    instance: &Instance<'_>,
    task: &mut Task,
    readers: &mut Readers<'_>,
    news: &Receiver<News>,
    task_queries: &Receiver<TaskQuery>,
    output: Output<'_>,
) -> Result<(), RunError> {
    while !instance.stop.is_cancelled() && !task.is_drained() {
        let now = clock::now();
        let round = readers.read(task, news, now)?;
        if round == Round::Outgrown {
            break;
        }
        task_queries.try_iter().for_each(|task_query| task_query(task));
        task.advance(now);
        if task.is_marker_due(now, instance.settings.checkpoint_interval) {
            task.mark(MarkerKind::Routine, now);
        }
        show(instance, task, output)?;
        if round == Round::Empty && !task.wait() {
            std::thread::park_timeout(POLL_EVERY);
        }
    }
    Ok(())
}

fn show(instance: &Instance<'_>, task: &mut Task, output: Output<'_>) -> Result<()> {
    while let Some(commit) = task.take_commit() {
        (instance.report)(Report::Counts(0, task.counts().into()));
        (instance.report)(Report::Views(0, commit.views.clone()));
        output(commit)?;
    }
    Ok(())
}
