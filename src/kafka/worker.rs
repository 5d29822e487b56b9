//! The thread that owns a task for one tenure: it restores, reads, runs the graph, and hands over commits.
//! It works on while the last commit is being written.

use super::client::{CancelToken, RunError};
use super::connection::Connection;
use super::group::Tenure;
use super::readers::{self, Readers, Round};
use super::sources::{News, Sources};
use super::stored::{self, Found, Gauge, Store};
use super::transaction::Share;
use super::{Duty, Instance};
use crate::clock;
use crossbeam_channel::{Receiver, Sender};
use inphase_core::data::Phase;
use inphase_core::data::duration::{MILLISECOND, SECOND};
use inphase_core::lang::expr::time;
use inphase_core::task::{MarkerKind, Report, Restored, Task, TaskQuery, WatermarkHolder};
use rdkafka::consumer::BaseConsumer;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// Longer than the default `idle_after`.
const HELD_BACK_FOR: Duration = Duration::from_secs(15);
const REPORT_EVERY: Duration = Duration::from_millis(250);

pub enum Note {
    Commit(Share),
    Report(Report),
}

/// The worker's side of its link to the thread that commits.
pub struct Link {
    pub task: usize,
    pub tenure: Tenure,
    pub notes: Sender<(Tenure, Note)>,
    pub committed: Receiver<()>,
    /// The task is lost: stop at once.
    pub abandon: CancelToken,
    /// Stop after a last checkpoint.
    pub finish: CancelToken,
}

pub enum Ending {
    /// A drain is complete or a stop was asked for, and everything is committed.
    Finished,
    /// The group has another layout by now.
    Superseded,
}

pub fn work(instance: &Instance<'_>, duty: &Duty, link: &Link) -> Result<Ending, RunError> {
    let interrupted = link.abandon.or(&link.finish);
    let Some((task, restored, state_end)) = restore(instance, duty, link, &interrupted)? else {
        return Ok(Ending::Superseded);
    };
    let (queries, task_queries) = crossbeam_channel::bounded(64);
    _ = link.notes.send((link.tenure, Note::Report(Report::Started(link.task, restored, queries))));
    let is_fresh = task.frontier() == Phase::MIN && task.emit_from() == Phase::MIN;
    let mut worker = Worker {
        instance,
        duty,
        link,
        task,
        task_queries,
        state_end,
        is_committing: false,
        is_fresh,
        watermark_holder: None,
    };
    let mut result = Ok(());
    while result.is_ok() && !interrupted.is_cancelled() && !worker.task.is_drained() {
        result = worker.read_sources(&interrupted);
    }
    let result = result.and_then(|()| worker.last_checkpoint());
    worker.report();
    result.map(|()| Ending::Finished)
}

/// Also gives the offset at which its state partition ends.
fn restore(
    instance: &Instance<'_>,
    duty: &Duty,
    link: &Link,
    stop: &CancelToken,
) -> Result<Option<(Task, Restored, i64)>, RunError> {
    let (began, store, settings) = (Instant::now(), Store::open(instance, stop)?, instance.settings);
    let (Found::State(state), state_end) = store.state(link.task, Some(duty.layout))? else { return Ok(None) };
    let mut gauge = Gauge::new(link.task);
    let on_entry = |done: usize, all: usize| {
        gauge.show("replaying its journal", done as u64, all as u64);
        !stop.is_cancelled()
    };
    let (mut task, restored) = Task::restore(&duty.physical, link.task, instance.task_options(stop), *state, on_entry)
        .map_err(stored::corrupt(&settings.state_topic(), link.task))?
        .ok_or(RunError::Stopped)?;
    store.warn_of_moved_offsets(&task)?;

    if link.task == 0 && settings.emit_from.is_some() && task.emit_from() != instance.task_options(stop).emit_from {
        tracing::info!("--emit-from is kept from the group's first start, so this one has no effect");
    }
    let Restored { snapshot_bytes, journal_entries, journal_bytes } = restored;
    let base = snapshot_bytes
        .map_or("the journal alone".into(), |bytes| format!("a snapshot of {bytes} bytes and the journal"));
    match (link.task, began.elapsed()) {
        (task, _) if restored.is_first_start() => tracing::info!("task {task} started"),
        (task, took) => tracing::info!(
            "task {task} restored from {base} ({journal_entries} entries, {journal_bytes} bytes) in {took:.2?}"
        ),
    }
    instance.drain_ends.iter().for_each(|ends| task.drain_to(ends.clone()));
    Ok(Some((task, restored, state_end)))
}

struct Worker<'a> {
    instance: &'a Instance<'a>,
    duty: &'a Duty,
    link: &'a Link,
    task: Task,
    task_queries: Receiver<TaskQuery>,
    state_end: i64,
    is_committing: bool,
    /// It has run no phase yet, and will write from its first on.
    is_fresh: bool,
    /// What holds time back, at which phase and offset, and since when all that has been so, unless it was told of.
    watermark_holder: Option<((WatermarkHolder, Phase, i64), Option<Instant>)>,
}

impl Worker<'_> {
    fn nap(&self) {
        let nanos = (self.instance.settings.checkpoint_interval / 4).clamp(MILLISECOND, 25 * MILLISECOND);
        std::thread::park_timeout(Duration::from_nanos(nanos as u64));
    }

    /// Until the work is over, or the topics are no longer as they were.
    fn read_sources(&mut self, interrupted: &CancelToken) -> Result<(), RunError> {
        let instance = self.instance;
        let sources = Sources::find(instance, &mut self.task, interrupted)?;
        let config = readers::config(instance.settings, sources.partitions.len());
        let consumer: Connection<BaseConsumer<_>> =
            Connection::open(instance.settings, &config, instance.logger.clone())?;
        let exchange =
            instance.settings.exchange_topic(self.duty.layout.tasks).map(|topic| (topic, self.link.task as i32));
        let mut readers =
            Readers::start(instance, &consumer, &sources.partitions, exchange.as_ref(), &mut self.task, interrupted)?;

        sources.watch_while(instance, |news| self.read(&mut readers, &sources, news, interrupted))
    }

    fn read(
        &mut self,
        readers: &mut Readers<'_>,
        sources: &Sources,
        news: &Receiver<News>,
        interrupted: &CancelToken,
    ) -> Result<(), RunError> {
        let mut reported_at = Instant::now();
        self.watermark_holder = None;
        self.task.advance(clock::now());
        while !interrupted.is_cancelled() && !self.task.is_drained() {
            let now = clock::now();
            let round = readers.read(&mut self.task, news, now)?;
            if round == Round::Outgrown {
                break;
            }
            self.task_queries.try_iter().for_each(|task_query| task_query(&mut self.task));
            self.task.advance(now);
            self.warn_of_old_data(now);
            self.checkpoint(now, self.instance.settings.checkpoint_interval);
            if reported_at.elapsed() >= REPORT_EVERY {
                self.warn_of_holder(readers, sources);
                self.report();
                reported_at = Instant::now();
            }
            if round == Round::Empty && !self.task.wait() {
                self.nap();
            }
        }
        Ok(())
    }

    fn last_checkpoint(&mut self) -> Result<(), RunError> {
        if !self.link.abandon.is_cancelled() {
            self.task.mark(MarkerKind::Snapshot, clock::now());
        }
        while !self.link.abandon.is_cancelled() {
            if self.task.is_checkpointing() || self.is_committing {
                self.checkpoint(clock::now(), i64::MAX);
            } else {
                return Ok(());
            }
            if !self.task.finish_oldest() && self.is_committing {
                self.nap();
            }
        }
        Err(RunError::Stopped)
    }

    /// One commit is written at a time. Whatever happens meanwhile goes into the next.
    fn checkpoint(&mut self, now: i64, interval: i64) {
        self.is_committing &= self.link.committed.try_recv().is_err();
        if self.is_committing {
            return;
        }
        if let Some(commit) = self.task.take_commit() {
            self.is_committing = true;
            self.tell(Note::Commit(Share { task: self.link.task, commit, state_end: self.state_end }));
        } else if self.task.is_marker_due(now, interval) {
            self.task.mark(MarkerKind::Routine, now);
        }
    }

    fn warn_of_old_data(&mut self, now: i64) {
        const OLD: i64 = 600 * SECOND;
        let length = self.instance.plan.topology.phase;
        if let Some(phase) = self.task.first_phase()
            && std::mem::take(&mut self.is_fresh)
            && length.start(phase + 1) < now - OLD
            && !self.instance.has_warned_of_old_data.swap(true, Ordering::Relaxed)
        {
            let since = time::show(length.start(phase));
            tracing::warn!(
                "this first start reads data from {since} on, and will write old alerts; \
                 a first start with `--emit-from now` would only build state from it"
            );
        }
    }

    fn warn_of_holder(&mut self, readers: &Readers<'_>, sources: &Sources) {
        let offset = |watermark_holder| {
            if let WatermarkHolder::Partition(id) = watermark_holder { self.task.position(id) } else { 0 }
        };
        let now = self
            .task
            .watermark_holder()
            .map(|watermark_holder| (watermark_holder, self.task.frontier(), offset(watermark_holder)));
        if now != self.watermark_holder.map(|(known, _)| known) {
            self.watermark_holder = now.map(|now| (now, Some(Instant::now())));
        }
        let Some(((watermark_holder, ..), since)) = &mut self.watermark_holder else { return };
        if since.take_if(|since| since.elapsed() >= HELD_BACK_FOR).is_none() {
            return;
        }
        match *watermark_holder {
            WatermarkHolder::Partition(id) => {
                for ((topic, number), _) in sources.partitions.iter().zip(&readers.ids).filter(|(_, known)| **known == id) {
                    tracing::warn!(
                        "partition {number} of `{topic}` has held all phases back for {HELD_BACK_FOR:?}: it gives no \
                         records, and is not idle. See its source's `idle_after`, or look for a producer's open transaction"
                    );
                }
            }
            // Each of this instance's tasks would say the same.
            WatermarkHolder::Task(task) => self.instance.logger.warn(format_args!(
                "task {task} has held all phases back for {HELD_BACK_FOR:?}; the log of the instance that has it says why"
            )),
            WatermarkHolder::DrainOf(task) => self.instance.logger.warn(format_args!(
                "waiting for task {task}, which is not running, or not with the same --drain and --until as this instance"
            )),
        }
    }

    fn tell(&self, note: Note) {
        _ = self.link.notes.send((self.link.tenure, note));
    }

    fn report(&self) {
        self.tell(Note::Report(Report::Counts(self.link.task, self.task.counts().into())));
    }
}
